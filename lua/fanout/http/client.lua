--- Clients: the calls of fanout.http with defaults. A client holds no connection of its own.
local bodies = require("fanout.http.body")
local call = require("fanout.http.call")
local check = require("fanout.check")
local encode = require("fanout.http.encode")
local engine = require("fanout.internal.engine")
local hooks = require("fanout.http.hooks")
local options = require("fanout.http.options")

local native, extend = engine.http, options.extend

---@class fanout.http.Defaults: fanout.download.Options, fanout.http.Hooks
---@field base_url? string what a URL without a scheme is appended to
---@field cookies? boolean whether the client keeps a jar of its own

---@class fanout.http.Client
---@field package base_url? string
---@field package defaults { same: table, upgraded: table, other: table } by a URL's kinship
---@field package download_defaults table what only a download takes
---@field package jar? userdata
---@field package hooks? fanout.http.Hooks
local Client = {}
local metatable = { __index = Client, __name = "fanout.http.client" }

local function merge(defaults, given)
  return extend(extend({}, defaults), given)
end

local function merge_headers(defaults, given)
  return options.merge_headers(defaults, options.flat_headers(given))
end

local function merge_tls(defaults, given)
  local merged = extend({}, defaults)
  for _, name in ipairs({ "ca", "cert", "key" }) do
    if given[name] ~= nil or given[name .. "_file"] ~= nil then
      merged[name], merged[name .. "_file"] = nil, nil
    end
  end
  return extend(merged, given)
end

local MERGED = { headers = merge_headers, query = merge, tls = merge_tls }

---@param defaults table
---@param own table from options.copy, which it fills in
local function apply_defaults(defaults, own)
  local has_body = false
  for _, kind in ipairs(bodies.KINDS) do
    has_body = has_body or own[kind] ~= nil
  end
  for key, default in next, defaults do
    local value = own[key]
    if value == nil then
      if not (has_body and bodies.OPTIONS[key]) then
        own[key] = default
      end
    elseif MERGED[key] and type(default) == "table" and type(value) == "table" then
      own[key] = MERGED[key](default, value)
    end
  end
  return own
end

--- What a redirect would take along from the base's origin to a URL of each kinship.
local function defaults_by_kinship(same)
  local upgraded = extend({}, same)
  upgraded.connect_to = nil
  local other = extend({}, upgraded)
  for key in pairs(bodies.OPTIONS) do
    other[key] = nil
  end
  other.query, other.headers = nil, {}
  for name, value in pairs(same.headers or {}) do
    if native.is_public_header(name) then
      other.headers[name] = value
    end
  end
  local tls = same.tls
  other.tls = tls and { ca = tls.ca, ca_file = tls.ca_file, verify = tls.verify }
  return { same = same, upgraded = upgraded, other = other }
end

--- The whole URL, and how it stands to the base; or `nil, "same", err`.
local function locate(self, name, url)
  if getmetatable(self) ~= metatable then
    engine.misuse(("%s: self must be a client, got %s"):format(name, type(self)))
  elseif type(url) ~= "string" then
    check.argument(name, "url", url, check.string)
  end
  local base = self.base_url
  if not base then
    return url, "same"
  end
  local kinship = native.kinship(base, url)
  if kinship == "other" then
    return url, kinship
  elseif kinship then
    return native.resolve(base, url), kinship -- which adds the base's credentials
  end
  local joined, err = native.join(base, url)
  return joined, "same", err
end

---@param self fanout.http.Client
---@param path? string for a download
local function send(self, name, method, url, opts, path)
  local whole, kinship, err = locate(self, name, url)
  local merged = self.defaults[kinship]
  if type(merged.query) == "table" and url:find("?", 1, true) then
    merged = merge(merged, { query = encode.absent_from(url, merged.query) })
  end
  if opts ~= nil or path or self.hooks then
    merged = apply_defaults(merged, options.copy(name, opts))
  end
  if path then
    apply_defaults(self.download_defaults, merged)
  end
  if self.hooks then
    return hooks.run(self.hooks, {
      name = name,
      method = method,
      url = whole or url,
      opts = merged,
      is_download = path ~= nil,
      trusted = kinship == "other" and (opts and opts.headers or {}) or nil,
      refusal = err,
      send = function(verb, target, given)
        if path then
          return call.download(name, target, path, given, self.jar)
        end
        return call.send(name, verb, target, given, self.jar)
      end,
    })
  elseif not whole then
    return nil, err
  elseif path then
    return call.download(name, whole, path, merged, self.jar)
  end
  return call.send(name, method, whole, merged, self.jar)
end

---@return fun(self: fanout.http.Client, url: string, opts?: fanout.http.Options|any): fanout.http.Response?, fanout.Error?
local function verb(method)
  local name = "client:" .. method:lower()
  local is_mapper = method == "GET" or method == "HEAD"
  return function(self, url, opts)
    if is_mapper and type(opts) ~= "table" then
      opts = nil
    end
    return send(self, name, method, url, opts)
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
---@return fanout.Error? err
function Client:request(request)
  return send(self, "client:request", call.split("client:request", request))
end

---@param url string
---@param path string
---@param opts? fanout.download.Options
---@return fanout.http.Response? res
---@return fanout.Error? err
function Client:download(url, path, opts)
  check.argument("client:download", "path", path, check.string)
  return send(self, "client:download", "GET", url, opts, path)
end

local client = {}

--- Makes a client whose calls start from `defaults`.
---@param defaults? fanout.http.Defaults
---@return fanout.http.Client
function client.new(defaults)
  local name = "http.client"
  if defaults ~= nil then
    check.argument(name, "defaults", defaults, check.table)
  end
  local own = options.copy(name, defaults)
  local self = {
    base_url = options.take(name, own, "base_url", check.string),
    jar = options.take(name, own, "cookies", check.boolean) and native.jar() or nil,
  }
  local set = {
    on_request = options.take(name, own, "on_request", check.callback),
    on_done = options.take(name, own, "on_done", check.callback),
  }
  self.hooks = next(set) and set
  self.download_defaults = call.check(name, own)
  for key, combine in pairs(MERGED) do
    if type(own[key]) == "table" then
      own[key] = combine({}, own[key])
    end
  end
  self.defaults = defaults_by_kinship(own)
  return setmetatable(self, metatable)
end

return client
