-- Turns lua-resty-http's request parameters into a call of `fanout.http`.
local headers = require("fanout.compat.resty_http.headers")
local source = require("fanout.compat.resty_http.source")
local uri = require("fanout.compat.resty_http.uri")

---@class fanout.compat.Params: fanout.compat.ConnectOptions
---@field method? string
---@field path? string
---@field query? string|table
---@field headers? table
---@field body? any a string, a list of them, or a function that returns them in turn
---@field version? number
---@field keepalive? boolean

local request = {}

local text, lower = uri.text, string.lower

local NEEDS_BODY = { POST = true, PUT = true, PATCH = true }
local NO_BODY =
  'Request body is nil but %s method expects a body. Use an empty string "" if you want to send an empty body.'
local NO_LENGTH = "Request body is a function but a length or chunked encoding is not specified"
local NO_HOST =
  "Unable to generate a useful Host header for a unix domain socket. Please provide one."

---@param value any a string, or lists of them to any depth, as a cosocket's `send` takes
---@return string
local function joined(value)
  if type(value) ~= "table" then
    return text(value)
  end
  local parts = {}
  for index, part in ipairs(value) do
    parts[index] = joined(part)
  end
  return table.concat(parts)
end

---@param body any
---@return fun(): string?, string?
local function pieces_of(body)
  return function()
    local piece, err = body, nil
    if type(body) == "function" then
      piece, err = body()
    else
      body = nil
    end
    return piece and joined(piece), err
  end
end

local NO_HEADERS = {}

---The names under which the defaults are sent, by their lower case.
local DEFAULTS =
  { ["user-agent"] = "User-Agent", accept = "Accept", ["accept-encoding"] = "Accept-Encoding" }

---@param fields table<string, any> the defaults, to which the given headers are added
---@param given table
---@return table<string, any> by_name the given headers under lower-case names
local function add_headers(fields, given)
  local by_name = {}
  for key, value in pairs(given) do
    local name = text(key)
    if type(value) == "table" then
      local list = {}
      for _, item in pairs(value) do
        list[#list + 1] = text(item)
      end
      value = list
    elseif value then
      value = text(value)
    end
    local folded = lower(name)
    if value and not by_name[folded] then
      if DEFAULTS[folded] then
        fields[DEFAULTS[folded]] = nil
      end
      fields[name], by_name[folded] = value, value
    end
  end
  return by_name
end

---The client does its own framing, so a body that comes already chunked is undone first.
---@param opts fanout.http.Options
---@param method string
---@param body any
---@param given table<string, any>
---@return string? err
local function set_body(opts, method, body, given)
  local length = given["content-length"]
  if body == nil then
    return NEEDS_BODY[method]
        and not (length or given["transfer-encoding"])
        and NO_BODY:format(method)
      or nil
  elseif headers.mentions(given["transfer-encoding"], "chunked") then
    local read = source.read_chunked(source.of_pieces(pieces_of(body)))
    function opts.body()
      return read()
    end
  elseif type(body) ~= "function" then
    opts.body = joined(body)
  elseif type(length) == "string" and length:find("^%d+$") then
    opts.body, opts.length = pieces_of(body), tonumber(length) --[[@as integer]]
  else
    return NO_LENGTH
  end
end

---@param client fanout.compat.RestyClient
---@param to fanout.compat.Route
---@param params fanout.compat.Params
---@param agent string
---@return fanout.http.Options? opts
---@return string method or else the error
function request.options(client, to, params, agent)
  local method = params.method and params.method:upper() or "GET"
  -- LuaJIT grows a table even to store a nil, so absent headers are not assigned.
  local fields = { ["User-Agent"] = agent, Accept = false, ["Accept-Encoding"] = false }
  local given = params.headers and add_headers(fields, params.headers) or NO_HEADERS
  if not given.host then
    if not to.authority then
      return nil, NO_HOST
    elseif to.connect_to then
      fields.Host = to.authority
    end
  end
  if to.proxy_authorization and not given["proxy-authorization"] then
    fields["Proxy-Authorization"] = to.proxy_authorization
  end
  local traceparent = not given.traceparent and uri.request_variable("http_traceparent")
  if traceparent then
    fields.traceparent = traceparent
  end
  if params.keepalive == false and not given.connection then
    fields.Connection = "close"
  end

  ---@type fanout.http.Options
  local opts = {
    headers = fields,
    raw_headers = true,
    accept = true,
    redirects = 0,
    decode = false,
    http_version = 1.1,
    max_body = math.huge,
    timeout = math.huge,
    connect_timeout = client.connect_timeout,
    idle_timeout = client.read_timeout,
    proxy = to.proxy or false,
    tls = to.tls,
    connect_to = to.connect_to,
    unix_socket = to.unix_socket,
  }
  if params.body ~= nil then
    opts.idle_timeout = math.max(client.read_timeout, client.send_timeout)
  end
  local err = set_body(opts, method, params.body, given)
  return not err and opts or nil, err or method
end

---@param origin string
---@param path string
---@param query? string|table
---@return string
function request.url(origin, path, query)
  if path:byte() ~= 47 then
    -- After `connect_proxy`, callers give the whole URL. Nothing else may change the host.
    path = "/" .. path:gsub("^https?://[^/?]*/?", "")
  end
  return origin .. path .. uri.query_suffix(query)
end

---Whether `fanout.http` would resolve a "." or ".." in it, and so ask for another path.
---@param url string
---@return boolean
function request.has_dot_segment(url)
  if not (url:find("/.", 1, true) or url:find("/%2", 1, true)) then
    return false
  end
  local path = url:match("^[^?#]*"):gsub("%%2[eE]", ".") .. "/"
  return path:find("/%.%.?/") ~= nil
end

local SECRETS = { authorization = true, ["proxy-authorization"] = true, cookie = true }

---@param to fanout.compat.Route
---@param method string
---@param fields fanout.http.Headers
---@return string
function request.describe(to, method, fields)
  local lines = { method, not headers.get(fields, "Host") and "Host: " .. to.authority or nil }
  for name, value in pairs(fields) do
    lines[#lines + 1] = value and name .. ": " .. (SECRETS[lower(name)] and "..." or joined(value))
      or nil
  end
  return table.concat(lines, "\n")
end

return request
