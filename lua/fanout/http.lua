--- The HTTP client. A request that needs no Lua on the way is one call into C.
local call = require("fanout.http.call")
local check = require("fanout.check")
local client = require("fanout.http.client")
local encode = require("fanout.http.encode")
local engine = require("fanout.internal.engine")
local options = require("fanout.http.options")
local response = require("fanout.http.response")

local fetch, network, send = call.fetch, call.network, call.send

---@class fanout.http.Tls
---@field ca_file? string the authorities to trust, in place of the system's
---@field ca? string the same, as PEM text
---@field cert_file? string a client certificate
---@field cert? string the same, as PEM text
---@field key_file? string its key
---@field key? string the same, as PEM text
---@field password? string the key's passphrase
---@field verify? boolean

---@alias fanout.http.Value string|number|fanout.json.Big
---@alias fanout.http.Headers table<string, fanout.http.Value|false|fanout.http.Value[]>

--- Returns a piece of the body, nil at its end, or `nil, err`. It may wait.
---@alias fanout.http.Reader fun(): string?, any?

---@class fanout.http.Options
---@field headers? fanout.http.Headers
---@field query? table<string, any>|string
---@field body? string|fanout.http.Reader
---@field length? integer of what a reader will give
---@field json? any
---@field form? table<string, any>
---@field file? string a path
---@field multipart? fanout.http.Part[]
---@field accept? true|integer[]|fun(status: integer): any
---@field sha256? string
---@field verify? fun(res: fanout.http.Response): any, any?
---@field timeout? number
---@field connect_timeout? number
---@field idle_timeout? number
---@field signal? userdata|table
---@field max_body? number
---@field redirects? integer
---@field decode? boolean
---@field raw_headers? boolean
---@field tls? fanout.http.Tls
---@field proxy? string|false
---@field connect_to? string "address:port"
---@field unix_socket? string
---@field http_version? number 1.1 or 2
---@field stream? boolean

---@class fanout.http.Request: fanout.http.Options
---@field url string
---@field method? string GET by default

---@alias fanout.http.Verb fun(url: string, opts?: fanout.http.Options): fanout.http.Response?, fanout.Error?

---@class fanout.http
local http = {}

--- A second argument that is not a table is ignored, so that these can be mappers.
---@return fun(url: string, opts?: fanout.http.Options|any): fanout.http.Response?, fanout.Error?
local function reading(name, method)
  return function(url, opts)
    if type(opts) == "table" then
      return send(name, method, url, opts)
    elseif network.open then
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
engine.direct_mappers[http.get], engine.direct_mappers[http.head] = true, true
http.post = writing("http.post", "POST")
http.put = writing("http.put", "PUT")
http.patch = writing("http.patch", "PATCH")
http.delete = writing("http.delete", "DELETE")

--- Sends a request with any method.
---@param opts fanout.http.Request
---@return fanout.http.Response? res
---@return fanout.Error? err
function http.request(opts)
  return send("http.request", call.split("http.request", opts))
end

--- Saves a body to `path`, which ends up whole or untouched.
---@param url string
---@param path string
---@param opts? fanout.download.Options
---@return fanout.http.Response? res
---@return fanout.Error? err
function http.download(url, path, opts)
  return call.download("http.download", url, path, opts)
end

http.client = client.new

--- The URL that a link or a Location leads to from `base`.
---@type fun(base: string, reference: string): string?, fanout.Error?
http.resolve = engine.http.resolve

--- What a client does with its `base_url`: appends a path, which cannot lead out of the base.
---@param base string
---@param path string
---@return string? url
---@return fanout.Error? err
function http.join(base, path)
  return engine.http.join(base, path)
end

--- A name or an id as one segment of a URL's path. A number keeps all its digits.
---@param value fanout.http.Value
---@return string
function http.escape(value)
  return encode.segment("http.escape", value)
end

--- A URL as messages show it: without credentials, and with the values of its query hidden.
---@type fun(url: string): string
http.redact = engine.http.redact

http.is_response = response.is

--- Raises now, under the name of the caller's own function, for options that a request would raise
--- for. With `more`, they are those of a download, and may also have the names in that list.
---@param name string
---@param opts? fanout.download.Options
---@param more? string[]
function http.check(name, opts, more)
  check.argument("http.check", "name", name, check.string)
  check.argument("http.check", "the further names", more or {}, check.table)
  local copy = options.copy(name, opts)
  for _, key in ipairs(more or {}) do
    copy[key] = nil
  end
  local key = next(call.check(name, copy))
  if key and not more then
    engine.misuse(("%s: %s is only for downloads"):format(name, key))
  elseif more and copy.stream then
    engine.misuse(name .. ": a download cannot be a stream")
  end
end

return http
