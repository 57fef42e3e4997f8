-- lua-resty-http's API on `fanout.http`. A client holds a route rather than a connection: those
-- stay in fanout's pool.
local defaults = require("fanout.compat.resty_http.defaults")
local downstream = require("fanout.compat.resty_http.downstream")
local headers = require("fanout.compat.resty_http.headers")
local http = require("fanout.http")
local reach = require("fanout.compat.resty_http.reach")
local request = require("fanout.compat.resty_http.request")
local response = require("fanout.compat.resty_http.response")
local route = require("fanout.compat.resty_http.route")
local uri = require("fanout.compat.resty_http.uri")
local wait = require("fanout.compat.wait")

-- libcurl resumes TLS sessions by itself. Callers only hand this back.
local SESSION = require("fanout.json").null

local NO_PARAMS = {}

---@class fanout.compat.RestyClient
---@field connect_timeout number seconds, like the other two
---@field send_timeout number
---@field read_timeout number
---@field streams table<fanout.http.Response, true> those that are still open
---@field route? fanout.compat.Route while it is connected
---@field reused boolean
---@field keepalive boolean false once the server has said that it closes the connection
---@field proxy_opts? fanout.compat.ProxyOptions
local Client = {
  _VERSION = "0.17.2",
  _USER_AGENT = "lua-resty-http/0.17.2 (fanout)",
  transfer_encoding_is_chunked = headers.is_chunked,
  get_client_body_reader = downstream.get_client_body_reader,
  proxy_request = downstream.proxy_request,
  proxy_response = downstream.proxy_response,
}

local metatable = { __index = Client }

local is_debugging = false

---@return fanout.compat.RestyClient
function Client.new()
  return setmetatable({
    connect_timeout = defaults.timeout,
    send_timeout = defaults.timeout,
    read_timeout = defaults.timeout,
    streams = {},
    reused = false,
    keepalive = true,
  }, metatable)
end

---Logs each request's method and headers at nginx's debug level.
---@param on boolean
function Client.debug(on)
  is_debugging = on == true and ngx ~= nil
end

---@param milliseconds number
---@return number
local function seconds(milliseconds)
  return milliseconds > 0 and milliseconds / 1000 or defaults.timeout
end

---@param connect number milliseconds, like the others; 0 is the default
---@param send number
---@param read number
---@return nil, string?
function Client:set_timeouts(connect, send, read)
  if not self.streams then
    return nil, "not initialized"
  end
  self.connect_timeout = seconds(tonumber(connect) or 0)
  self.send_timeout = seconds(tonumber(send) or 0)
  self.read_timeout = seconds(tonumber(read) or 0)
end

---@param milliseconds number
---@return nil, string?
function Client:set_timeout(milliseconds)
  return self:set_timeouts(milliseconds, milliseconds, milliseconds)
end

---@param opts fanout.compat.ProxyOptions
function Client:set_proxy_options(opts)
  self.proxy_opts = opts and route.copy(opts)
end

---@param scheme string
---@param host string
---@return string?
function Client:get_proxy_uri(scheme, host)
  return route.proxy_for(self.proxy_opts, scheme, host)
end

---@param text string
---@param query_in_path? boolean true by default
---@return table? parts scheme, host, port, path and query
---@return string? err
function Client.parse_uri(_, text, query_in_path)
  local scheme, host, port, path, query = uri.split(text)
  if not scheme then
    return nil, host
  elseif query_in_path ~= false and query ~= "" then
    path, query = path .. "?" .. query, nil
  end
  return { [0] = text, scheme, host, port, path, query }
end

---@return 1?, string?
function Client:close()
  if not self.streams then
    return nil, "not initialized"
  elseif not self.route then
    return nil, "closed"
  end
  for res in pairs(self.streams) do
    self.streams[res] = nil
    res:close()
  end
  self.route = nil
  return 1
end

---@return integer?, string?
function Client:set_keepalive()
  local ok, err = self:close()
  if not ok then
    return nil, err
  elseif self.keepalive == false then
    return 2, "connection must be closed"
  end
  return 1
end

---@return integer? times 1 stands for any number
---@return string? err
function Client:get_reused_times()
  if not self.route then
    return nil, self.streams and "closed" or "not initialized"
  end
  return self.reused and 1 or 0
end

---@param client fanout.compat.RestyClient
---@param to? fanout.compat.Route
---@param err? string why there is no route
---@return 1?, string?
local function open(client, to, err)
  client:close()
  if not client.streams then
    return nil, "not initialized"
  elseif not to then
    return nil, err
  end
  local ok, failure = reach.check(to, client.connect_timeout)
  if not ok then
    return nil, failure
  end
  -- Callers of the old signature skip `ssl_handshake` on a reused connection, so they never see one.
  client.route, client.reused, client.keepalive = to, false, true
  return 1
end

---@param options fanout.compat.ConnectOptions|string or the host, in the old signature
---@param port? integer
---@return any ok
---@return string? err
---@return any session
function Client:connect(options, port)
  if type(options) ~= "table" then
    return open(self, route.new("http", options --[[@as string]], port, NO_PARAMS))
  end
  local proxies = options.proxy_opts or self.proxy_opts
  local ok, err =
    open(self, route.new(options.scheme, options.host, options.port, options, proxies))
  if not ok then
    return nil, err
  end
  self.reused = reach.is_pooled(self.route)
  return true, nil, self.route.tls and (options.ssl_reused_session == false or SESSION)
end

---@param proxy string
---@param scheme string
---@param host string
---@param port integer
---@param authorization? string
---@return 1?, string?
function Client:connect_proxy(proxy, scheme, host, port, authorization)
  local proxies =
    { [scheme .. "_proxy"] = proxy, [scheme .. "_proxy_authorization"] = authorization }
  return open(self, route.new(scheme, host, port, NO_PARAMS, proxies))
end

---@class fanout.compat.HandshakeOptions
---@field server_name? string
---@field verify? boolean false by default, as on a cosocket
---@field client_cert? string
---@field client_priv_key? string
---@field client_cert_path? string
---@field client_priv_key_path? string

---From api7-lua-resty-http, the fork that lua-resty-etcd asks for.
---@param opts? fanout.compat.HandshakeOptions
---@return true?, string?
function Client:tls_handshake(opts)
  local plain = self.route
  if not plain then
    return nil, self.streams and "closed" or "not initialized"
  end
  opts = opts or NO_PARAMS
  local options = {
    ssl_server_name = opts.server_name,
    ssl_verify = opts.verify or false,
    ssl_cert = opts.client_cert,
    ssl_key = opts.client_priv_key,
    ssl_cert_path = opts.client_cert_path,
    ssl_key_path = opts.client_priv_key_path,
  }
  local proxies =
    { https_proxy = plain.proxy, https_proxy_authorization = plain.proxy_authorization }
  local ok, err = open(self, route.new("https", plain.host, plain.port, options, proxies))
  return ok and true, err
end

---@param name? string
---@param verify? boolean
---@return true?, string?
function Client:ssl_handshake(_, name, verify)
  return self:tls_handshake({ server_name = name, verify = verify })
end

---@param client fanout.compat.RestyClient
---@param to fanout.compat.Route
---@param url string
---@param params fanout.compat.Params
---@param stream? true
---@return fanout.compat.RestyResponse? res
---@return string? err
local function send(client, to, url, params, stream)
  local opts, method = request.options(client, to, params, Client._USER_AGENT)
  if not opts then
    return nil, method
  elseif request.has_dot_segment(url) then
    return nil, "a path with a '.' or '..' segment cannot be sent as it is"
  elseif is_debugging then
    ngx.log(ngx.DEBUG, request.describe(to, method, opts.headers))
  end
  if stream then
    opts.stream = true
  end
  local res, err
  if method == "GET" then
    res, err = wait(http.get, url, opts)
  else
    ---@cast opts fanout.http.Request
    opts.method, opts.url = method, url
    res, err = wait(http.request, opts)
  end
  client.keepalive = res ~= nil and response.keeps_alive(res)
  reach.note(to, client.keepalive)
  if not res then
    return nil, response.message(err)
  end
  client.reused = res.reused
  return response.new(client, method, res)
end

---@param params fanout.compat.Params
---@return fanout.compat.RestyResponse? res
---@return string? err
function Client:request(params)
  local to = self.route
  if not to then
    return nil, self.streams and "closed" or "not initialized"
  end
  local origin = route.origin(to, params.headers and headers.get(params.headers, "Host"))
  return send(self, to, request.url(origin, params.path or "/", params.query), params, true)
end

---Each request goes once the one before has its headers. After a failure, the rest have no `status`.
---@param list fanout.compat.Params[]
---@return fanout.compat.RestyResponse[]? responses
---@return string? err if the first one failed
function Client:request_pipeline(list)
  local responses, err = {}, nil
  for index, params in ipairs(list) do
    if not err then
      responses[index], err = self:request(params)
    end
    if err and index == 1 then
      return nil, err
    end
    responses[index] = responses[index] or {}
  end
  if err and ngx then
    ngx.log(ngx.ERR, "a pipelined request failed: ", err)
  end
  return responses
end

---Whether the URI alone says where the request goes, and how.
---@param params fanout.compat.Params
---@return boolean
local function keeps_uri(params)
  return params.ssl_verify ~= false
    and not (params.path or params.query or params.proxy_opts or params.ssl_server_name)
    and not (params.ssl_client_cert or params.ssl_cert or params.ssl_cert_path)
end

---@param text string
---@param params? fanout.compat.Params
---@return fanout.compat.RestyResponse? res
---@return string? err
function Client:request_uri(text, params)
  if not self.streams then
    return nil, "not initialized"
  end
  self:close()
  params = params or NO_PARAMS
  local plain = not self.proxy_opts and keeps_uri(params) and route.of_plain_uri(text)
  if plain then
    return send(self, plain, text, params)
  end
  local scheme, host, port, path, query = uri.split(text)
  if not scheme then
    return nil, host
  end
  local to, err = route.new(scheme, host, port, params, self.proxy_opts or params.proxy_opts)
  if not to then
    return nil, err
  end
  return send(
    self,
    to,
    request.url(to.origin, params.path or path or "/", params.query or query),
    params
  )
end

return Client
