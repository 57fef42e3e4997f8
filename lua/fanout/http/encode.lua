--- Query strings and forms.
local check = require("fanout.check")
local engine = require("fanout.internal.engine")

local join, number_text = engine.http.join, engine.http.number_text

local encode = {}

local ESCAPES = {}
for byte = 0, 255 do
  ESCAPES[string.char(byte)] = ("%%%02X"):format(byte)
end

--- The text of a string, a boolean, a number or a big number; otherwise nil.
---@param value any
---@return string?
function encode.text(value)
  local kind = type(value)
  return (kind == "string" or kind == "boolean") and tostring(value) or number_text(value) or nil
end

local function escape(name, what, value)
  local text = encode.text(value)
  if not text then
    local message = "%s: %s can hold strings, numbers, booleans and lists of them, got %s"
    return engine.misuse(message:format(name, what, type(value)))
  end
  return (text:gsub("[^A-Za-z0-9._~-]", ESCAPES))
end

local SEGMENT = check.rule('a number, or a string other than "", "." and ".."', function(value)
  return type(value) ~= "boolean" and (encode.text(value) or ""):find("^%.?%.?$") == nil
end)

--- No escape keeps those three from naming another path.
---@param name string
---@param value any
---@return string
function encode.segment(name, value)
  check.argument(name, "value", value, SEGMENT)
  return escape(name, "value", value)
end

--- Names are sorted, so that the same table always gives the same text.
---@param name string
---@param what string
---@param fields any
---@return string
function encode.fields(name, what, fields)
  check.argument(name, what, fields, check.table)
  fields = engine.flatten(fields)
  local keys, parts = {}, {}
  for key in pairs(fields) do
    check.argument(name, "a name in " .. what, key, check.string)
    keys[#keys + 1] = key
  end
  table.sort(keys)
  for _, key in ipairs(keys) do
    local prefix, values = escape(name, what, key) .. "=", fields[key]
    if type(values) ~= "table" or (values[1] == nil and next(values) ~= nil) then
      values = { values }
    end
    for _, value in ipairs(values) do
      parts[#parts + 1] = prefix .. escape(name, what, value)
    end
  end
  return table.concat(parts, "&")
end

--- The fields whose names are not in the URL's own query.
---@param url string
---@param fields table<string, any>
---@return table<string, any>
function encode.absent_from(url, fields)
  local query, absent = "&" .. (url:match("%?([^#]*)") or ""), {}
  for key, value in pairs(fields) do
    if
      not (
        query:find("&" .. escape("", "", key) .. "=", 1, true)
        or query:find("&" .. key .. "=", 1, true)
      )
    then
      absent[key] = value
    end
  end
  return absent
end

--- Adds to the URL's own query. A string is taken as encoded already.
---@param name string
---@param url string
---@param query? table<string, any>|string
---@return string
function encode.query(name, url, query)
  if query == nil then
    return url
  end
  check.argument(name, "url", url, check.string)
  local text = type(query) == "string" and query:gsub("#", "%%23")
    or encode.fields(name, "query", query)
  return text == "" and url or (join(url, "", text))
end

return encode
