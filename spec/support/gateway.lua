-- nginx with TLS from a private CA, passing every request on to a scripted server without
-- buffering, so that the scripted server sees what a TLS or HTTP/2 client does.
--
--   local front = gateway.start(upstream)
--   http.get(front:url("h2", { tag = tag }), { tls = front.tls })
--   front:stop()
--
-- The listeners are "h2", "h1" (TLS without HTTP/2), "mutual" (wants front.cert_file and
-- front.key_file), "misnamed" (a certificate for another host) and "brief" (HTTP/2 that retires a
-- connection after five requests). Answers carry X-Connection, X-Protocol and X-Client.

local nginx = require("spec.support.nginx")
local process = require("spec.support.process")
local server = require("spec.support.server")

local gateway = {}

local CERTIFICATES = [[
set -e
make() {
  name=$1
  shift
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
    -subj "/CN=$name" -keyout "$name.key" -out "$name.pem" "$@"
}
issue() {
  make "$1" -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext "subjectAltName=$2"
}
make ca
make stranger
issue server IP:127.0.0.1
issue misnamed DNS:elsewhere.test
issue client DNS:client.test
]]

local SITE = [[
server {
  listen 127.0.0.1:%d ssl %s backlog=4096;
  ssl_certificate ${KEYS}/%s.pem;
  ssl_certificate_key ${KEYS}/%s.key;
  %s
  location / { proxy_pass ${UPSTREAM}; }
}
]]

local SHARED = [[
client_max_body_size 0;
proxy_http_version 1.1;
proxy_buffering off;
proxy_request_buffering off;
add_header X-Connection $connection always;
add_header X-Protocol $server_protocol always;
add_header X-Client $ssl_client_s_dn always;
]]

local LISTENERS = {
  h1 = {},
  h2 = { flags = "http2" },
  brief = { flags = "http2", extra = "keepalive_requests 5;" },
  misnamed = { name = "misnamed" },
  mutual = { extra = "ssl_client_certificate ${KEYS}/ca.pem; ssl_verify_client on;" },
}

local Gateway = {}
Gateway.__index = Gateway

-- A new folder with NAME.pem and NAME.key for two CAs, "ca" and "stranger", and for "server",
-- "misnamed" and "client", which the first has signed.
function gateway.certificates()
  local keys = process.tmpdir()
  process.check(CERTIFICATES, { cwd = keys })
  return keys
end

function gateway.start(upstream, options)
  local keys = gateway.certificates()
  local ports, sites = {}, { SHARED }
  for listener, site in pairs(LISTENERS) do
    local name = site.name or "server"
    ports[listener] = process.free_port()
    table.insert(
      sites,
      SITE:format(ports[listener], site.flags or "", name, name, site.extra or "")
    )
  end
  return setmetatable({
    keys = keys,
    ports = ports,
    tls = { ca_file = keys .. "/ca.pem" },
    other_ca_file = keys .. "/stranger.pem",
    cert_file = keys .. "/client.pem",
    key_file = keys .. "/client.key",
    nginx = nginx.start({
      lifetime = options and options.lifetime,
      http = table.concat(sites),
      vars = { KEYS = keys, UPSTREAM = upstream.origin },
    }),
  }, Gateway)
end

function Gateway:url(listener, script)
  return "https://127.0.0.1:" .. self.ports[listener] .. server.path(script)
end

function Gateway:stop()
  self.nginx:stop()
  process.remove(self.keys)
end

return gateway
