-- A route is what the options of `connect` say: where requests go, and how.
local defaults = require("fanout.compat.resty_http.defaults")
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
---@field ssl_reused_session? any
---@field ssl_server_name? string
---@field ssl_client_cert? any from `ngx.ssl.parse_pem_cert`, or PEM text
---@field ssl_client_priv_key? any
---@field ssl_cert? string PEM text; this and the next three are from api7-lua-resty-http
---@field ssl_key? string
---@field ssl_cert_path? string
---@field ssl_key_path? string

---@class fanout.compat.Route
---@field host string
---@field port? integer|string
---@field origin string how each URL starts; for a Unix socket, the scheme alone
---@field authority? string the Host header; a Unix socket has none
---@field connect_to? string
---@field unix_socket? string
---@field server_name? string
---@field tls? fanout.http.Tls
---@field proxy? string
---@field proxy_authorization? string

local route = {}

---@generic T: table
---@param source T
---@return T
function route.copy(source)
  local made = {}
  for key, value in pairs(source) do
    made[key] = value
  end
  return made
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
---@param name "ssl_client_cert"|"ssl_client_priv_key"
---@return string? err
local function check_credential(options, name)
  local kind = type(options[name])
  if
    kind == "nil"
    or kind == "cdata"
    or (kind == "string" and options[name]:find("-----BEGIN", 1, true))
  then
    return nil
  end
  return ("bad %s: cdata expected, got %s"):format(name, kind)
end

---@param options fanout.compat.ConnectOptions
---@return fanout.http.Tls
local function tls_of(options)
  local cert = options.ssl_client_cert or options.ssl_cert
  local key = options.ssl_client_priv_key or options.ssl_key
  local has_identity = (cert or options.ssl_cert_path) and (key or options.ssl_key_path)
  if options.ssl_verify ~= false and not has_identity then
    return defaults.tls
  end
  local tls = route.copy(defaults.tls)
  if options.ssl_verify == false then
    tls.verify = false
  end
  if has_identity then
    tls.cert_file, tls.key_file, tls.password = options.ssl_cert_path, options.ssl_key_path, nil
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
  local err = scheme == "https"
    and (
      check_credential(options, "ssl_client_cert")
      or check_credential(options, "ssl_client_priv_key")
    )
  if err then
    return nil, err
  elseif type(host) == "string" and host:sub(1, 5) == "unix:" then
    return {
      host = host,
      origin = scheme == "https" and "https://" or "http://",
      server_name = is_host(options.ssl_server_name) and options.ssl_server_name or nil,
      unix_socket = host:sub(6),
      tls = scheme == "https" and tls_of(options) or nil,
    }
  elseif not scheme or not uri.PORTS[scheme] then
    return nil, port and "'scheme' is required when providing a port" or "bad scheme"
  end
  return by_tcp(scheme, host, port or uri.PORTS[scheme], options, proxies)
end

-- Most requests go to a few origins with no options, and LuaJIT cannot compile a pattern match.
local MOST_ORIGINS = 200
local plain_routes, count = {}, 0

---The route of a URI with no option that changes it, if it needs no more than a look-up.
---@param text string
---@return fanout.compat.Route?
function route.of_plain_uri(text)
  local slash = text:find("/", #"https://" + 1, true)
  local origin = slash and text:sub(1, slash - 1) or text
  local to = plain_routes[origin]
  if to and (to.tls or defaults.tls) == defaults.tls then
    return to
  end
  local scheme, host, port = uri.split(origin)
  to = scheme and route.new(scheme, host, port, {})
  if not to or to.origin ~= origin then
    return nil
  elseif count == MOST_ORIGINS then
    plain_routes, count = {}, 0
  end
  plain_routes[origin], count = to, count + 1
  return to
end

---@param to fanout.compat.Route
---@param host_header any which names the server behind a Unix socket
---@return string
function route.origin(to, host_header)
  if not to.unix_socket then
    return to.origin
  end
  local name = to.server_name or tostring(host_header):gsub(":%d+$", "")
  return to.origin .. (is_host(name) and name or "localhost")
end

return route
