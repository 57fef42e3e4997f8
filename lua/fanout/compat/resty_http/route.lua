-- A route is what the options of `connect` say: where requests go, and how.
local uri = require("fanout.compat.resty_http.uri")

---@class fanout.compat.ProxyOptions
---@field http_proxy? string
---@field https_proxy? string
---@field http_proxy_authorization? string
---@field https_proxy_authorization? string
---@field no_proxy? string

---@class fanout.compat.ConnectOptions
---@field scheme? "http"|"https"
---@field host? string or "unix:" and a path
---@field port? integer|string
---@field proxy_opts? fanout.compat.ProxyOptions
---@field ssl_verify? boolean
---@field ssl_server_name? string
---@field ssl_client_cert? any from `ngx.ssl.parse_pem_cert`, or PEM text
---@field ssl_client_priv_key? any

---@class fanout.compat.Route
---@field host string
---@field port? integer|string
---@field origin string how each URL starts
---@field authority? string the Host header; a Unix socket has none
---@field connect_to? string
---@field unix_socket? string
---@field server_name? string
---@field tls? fanout.http.Tls
---@field proxy? string
---@field proxy_authorization? string

local route = {}

---@type fanout.http.Tls
local default_tls = {}

local function copy(source)
  local made = {}
  for key, value in pairs(source) do
    made[key] = value
  end
  return made
end

route.copy = copy

---@param tls fanout.http.Tls
function route.set_default_tls(tls)
  default_tls = copy(tls)
end

---@param host string
---@param list string names that also stand for their subdomains, or "*"
---@return boolean
local function is_listed(host, list)
  for name in list:gmatch("%.?([^,%s]+)") do
    if name == "*" or host == name or host:sub(-#name - 1) == "." .. name then
      return true
    end
  end
  return false
end

---@param proxies? fanout.compat.ProxyOptions
---@param scheme string
---@param host string
---@return string? url
function route.proxy_for(proxies, scheme, host)
  if proxies and not is_listed(host, proxies.no_proxy or "") then
    return proxies[scheme .. "_proxy"]
  end
  return nil
end

---@param kind "cert"|"key"
---@param value any
---@return string
local function as_pem(kind, value)
  return type(value) == "cdata" and require("fanout.compat.resty_http.pem")[kind](value) or value
end

---@param options fanout.compat.ConnectOptions
---@return fanout.http.Tls
local function tls_of(options)
  local cert, key = options.ssl_client_cert, options.ssl_client_priv_key
  if options.ssl_verify ~= false and not (cert and key) then
    return default_tls
  end
  local tls = copy(default_tls)
  if options.ssl_verify == false then
    tls.verify = false
  end
  if cert and key then
    tls.cert_file, tls.key_file, tls.password = nil, nil, nil
    tls.cert, tls.key = as_pem("cert", cert), as_pem("key", key)
  end
  return tls
end

---Anything else, such as a "/" or an "@", would make a URL that leads to another host.
---@param host any
---@return boolean
local function is_host(host)
  return type(host) == "string"
    and (host:find("^[%w._\128-\255-]+$") or host:find("^%[[%x:.]+%]$")) ~= nil
end

---@param scheme string
---@param host string
---@param port integer|string
---@param options fanout.compat.ConnectOptions
---@param proxies? fanout.compat.ProxyOptions
---@return fanout.compat.Route? route
---@return string? err
local function by_tcp(scheme, host, port, options, proxies)
  local digits = uri.text(port)
  if not is_host(host) or not digits:find("^%d+$") then
    return nil, "failed to parse the host name or port"
  end
  local suffix = tonumber(digits) == uri.PORTS[scheme] and "" or ":" .. digits
  local name = scheme == "https" and options.ssl_server_name or host
  -- Callers often pass a Host header's value, port and all.
  name = name ~= host and name:gsub(":%d+$", "") or host
  if name ~= host and not is_host(name) then
    return nil, "bad ssl_server_name"
  end
  local proxy = route.proxy_for(proxies, scheme, host)
  return {
    host = host,
    port = digits,
    origin = scheme .. "://" .. name .. suffix,
    authority = host .. suffix,
    connect_to = name ~= host and host .. ":" .. digits or nil,
    server_name = name,
    tls = scheme == "https" and tls_of(options) or nil,
    proxy = proxy,
    proxy_authorization = proxy and proxies and proxies[scheme .. "_proxy_authorization"],
  }
end

---@param scheme? string
---@param host string
---@param port? integer|string
---@param options fanout.compat.ConnectOptions its own scheme, host and port are ignored
---@param proxies? fanout.compat.ProxyOptions
---@return fanout.compat.Route? route
---@return string? err
function route.new(scheme, host, port, options, proxies)
  if type(host) == "string" and host:sub(1, 5) == "unix:" then
    local name = is_host(options.ssl_server_name) and options.ssl_server_name or "localhost"
    return {
      host = host,
      origin = (scheme == "https" and "https://" or "http://") .. name,
      unix_socket = host:sub(6),
      tls = scheme == "https" and tls_of(options) or nil,
    }
  elseif not scheme or not uri.PORTS[scheme] then
    return nil, port and "'scheme' is required when providing a port" or "bad scheme"
  end
  return by_tcp(scheme, host, port or uri.PORTS[scheme], options, proxies)
end

return route
