-- JSON that keeps every value as it was: long integers, empty arrays and nulls.
local native = require("fanout.internal.engine").json

---A whole number that the interpreter cannot hold exactly. `tostring` and `..` give its digits.
---@class fanout.json.Big
---@operator concat(string): string
---@operator add(number): number
---@operator sub(number): number
---@operator mul(number): number
---@operator div(number): number
---@operator unm: number

---A checked text that `encode` writes as it is.
---@class fanout.json.Raw

---@class fanout.json
local json = {}

---Returns the value, or with `picks` only the values that those JSON Pointers lead to, by key.
---@type fun(text: string, picks: table<any, string>?): any, fanout.Error?
json.decode = native.decode

---Raises an `invalid` error that names the path of a value that JSON cannot hold.
---@type fun(value: any): string
json.encode = native.encode

---The same value as `cjson.null` and `ngx.null`.
---@type lightuserdata
json.null = native.null

---Marks a table as an array, even when it is empty, and returns it.
---@type fun(list: any[]?): any[]
json.array = native.array

---@type fun(text: string): fanout.json.Raw?, fanout.Error?
json.raw = native.raw

---@type fun(value: any): boolean
json.is_big = native.is_big

return json
