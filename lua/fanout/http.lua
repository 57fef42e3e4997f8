--- The HTTP client. A request that needs no Lua on the way is one call into C.
local call = require("fanout.http.call")
local client = require("fanout.http.client")

local fetch, scripts, send = call.fetch, call.scripts, call.send

---@class fanout.http.Tls
---@field ca_file? string the authorities to trust, in place of the system's
---@field cert_file? string a client certificate
---@field key_file? string its key
---@field verify? boolean

---@class fanout.http.Options
---@field headers? table<string, string|number|false|(string|number)[]>
---@field query? table<string, any>|string
---@field body? string
---@field json? any
---@field form? table<string, any>
---@field accept? true|integer[]|fun(status: integer): any
---@field sha256? string
---@field verify? fun(res: fanout.http.Response): any, any?
---@field timeout? number
---@field connect_timeout? number
---@field idle_timeout? number
---@field signal? userdata|table
---@field max_body? number
---@field redirects? integer
---@field tls? fanout.http.Tls
---@field proxy? string|false
---@field unix_socket? string
---@field http_version? number 1.1 or 2
---@field stream? boolean
---@field on_progress? fun(bytes: integer, total: integer?)

---@class fanout.http.Request: fanout.http.Options
---@field url string
---@field method? string GET by default

---@alias fanout.http.Verb fun(url: string, opts?: fanout.http.Options): fanout.http.Response?, table?

local http = {}

--- A second argument that is not a table is ignored, so that these can be mappers.
---@return fun(url: string, opts?: fanout.http.Options|any): fanout.http.Response?, table?
local function reading(name, method)
  return function(url, opts)
    if type(opts) == "table" then
      return send(name, method, url, opts)
    elseif scripts.answer then
      return send(name, method, url)
    end
    return fetch(name, method, url)
  end
end

---@return fanout.http.Verb
local function writing(name, method)
  return function(url, opts)
    return send(name, method, url, opts)
  end
end

http.get = reading("http.get", "GET")
http.head = reading("http.head", "HEAD")
http.post = writing("http.post", "POST")
http.put = writing("http.put", "PUT")
http.patch = writing("http.patch", "PATCH")
http.delete = writing("http.delete", "DELETE")

--- Sends a request with any method.
---@param opts fanout.http.Request
---@return fanout.http.Response? res
---@return table? err
function http.request(opts)
  return send("http.request", call.split("http.request", opts))
end

--- Saves a body to `path`, which ends up whole or untouched.
---@param url string
---@param path string
---@param opts? fanout.http.Options
---@return fanout.http.Response? res
---@return table? err
function http.download(url, path, opts)
  return call.download("http.download", url, path, opts)
end

http.client = client.new

return http
