--- Clients: the calls of fanout.http with defaults. A client holds no connection of its own.
local call = require("fanout.http.call")
local check = require("fanout.check")
local encode = require("fanout.http.encode")
local engine = require("fanout.internal.engine")

---@class fanout.http.Defaults: fanout.http.Options
---@field base_url? string what a URL without a scheme is appended to

---@class fanout.http.Client
---@field package base_url? string
---@field package defaults table
---@field package download_defaults table what only a download takes
local Client = {}
local metatable = { __index = Client, __name = "fanout.http.client" }

local function copy(source)
  local result = {}
  for key, value in pairs(source) do
    result[key] = value
  end
  return result
end

local function merge(defaults, given)
  local result = copy(defaults)
  for key, value in pairs(given) do
    result[key] = value
  end
  return result
end

local function merge_headers(defaults, given)
  local result, replaced = copy(given), {}
  for name in pairs(given) do
    replaced[tostring(name):lower()] = true
  end
  for name, value in pairs(defaults) do
    if not replaced[tostring(name):lower()] then
      result[name] = value
    end
  end
  return result
end

local MERGED = { headers = merge_headers, query = merge, tls = merge }

local function options_for(self, name, opts)
  local defaults = self.defaults
  if opts == nil then
    return defaults
  end
  check.argument(name, "options", opts, check.table)
  local result = merge(defaults, opts)
  if opts.body ~= nil or opts.json ~= nil or opts.form ~= nil then
    result.body, result.json, result.form = opts.body, opts.json, opts.form
  end
  for key, combine in pairs(MERGED) do
    if type(defaults[key]) == "table" and type(opts[key]) == "table" then
      result[key] = combine(defaults[key], opts[key])
    end
  end
  return result
end

local function url_for(self, name, url)
  if getmetatable(self) ~= metatable then
    engine.misuse(("%s: self must be a client, got %s"):format(name, type(self)))
  end
  check.argument(name, "url", url, check.string)
  local base = self.base_url
  if not base or encode.has_scheme(url) then
    return url
  end
  return encode.join(base, url)
end

---@return fun(self: fanout.http.Client, url: string, opts?: fanout.http.Options|any): fanout.http.Response?, table?
local function verb(method)
  local name = "client:" .. method:lower()
  local is_mapper = method == "GET" or method == "HEAD"
  return function(self, url, opts)
    if is_mapper and type(opts) ~= "table" then
      opts = nil
    end
    return call.send(name, method, url_for(self, name, url), options_for(self, name, opts))
  end
end

Client.get = verb("GET")
Client.head = verb("HEAD")
Client.post = verb("POST")
Client.put = verb("PUT")
Client.patch = verb("PATCH")
Client.delete = verb("DELETE")

---@param request fanout.http.Request
---@return fanout.http.Response? res
---@return table? err
function Client:request(request)
  local name = "client:request"
  local method, url, opts = call.split(name, request)
  return call.send(name, method, url_for(self, name, url), options_for(self, name, opts))
end

---@param url string
---@param path string
---@param opts? fanout.http.Options
---@return fanout.http.Response? res
---@return table? err
function Client:download(url, path, opts)
  local name = "client:download"
  url = url_for(self, name, url)
  return call.download(
    name,
    url,
    path,
    merge(self.download_defaults, options_for(self, name, opts))
  )
end

local client = {}

--- Makes a client whose calls start from `defaults`.
---@param defaults? fanout.http.Defaults
---@return fanout.http.Client
function client.new(defaults)
  if defaults ~= nil then
    check.argument("http.client", "defaults", defaults, check.table)
  end
  local own = copy(defaults or {})
  local base_url = own.base_url
  own.base_url = nil
  if base_url ~= nil then
    check.argument("http.client", "base_url", base_url, check.string)
  end
  call.check("http.client", own)
  for key in pairs(MERGED) do
    if type(own[key]) == "table" then
      own[key] = copy(own[key])
    end
  end
  local download_defaults = { on_progress = own.on_progress }
  own.on_progress = nil
  return setmetatable(
    { base_url = base_url, defaults = own, download_defaults = download_defaults },
    metatable
  )
end

return client
