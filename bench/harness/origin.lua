-- The nginx that every HTTP job calls, on the server's core. It counts the requests it answers.

local nginx = require("bench.harness.nginx")
local process = require("bench.harness.process")
local work = require("bench.get.work")

local origin = {}

-- A body starts with its own URL, so that a client can tell that it got the right one.
local ITEM = ('location /item/ { return 200 "$scheme://$http_host$request_uri%s"; }'):format(
  ("."):rep(work.BODY_PADDING)
)

local SERVERS = [[
ssl_certificate cert.pem;
ssl_certificate_key key.pem;
server {
  listen 127.0.0.1:%d backlog=4096;
  listen 127.0.0.1:%d backlog=4096 ssl;
  listen 127.0.0.1:%d backlog=4096 ssl http2;
  location = /status { stub_status; }
  %s
  %s
}
]]

---@return string path
local function make_certificate()
  local path = process.scratch .. "/cert.pem"
  -- stylua: ignore
  process.run({
    "openssl", "req", "-x509", "-nodes", "-days", "1", "-subj", "/CN=127.0.0.1",
    "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1",
    "-addext", "subjectAltName=IP:127.0.0.1",
    "-keyout", process.scratch .. "/key.pem", "-out", path,
  })
  return path
end

---@class bench.Origin: bench.Nginx
---@field https string the base URL for HTTP/1.1 over TLS
---@field http2 string the base URL that offers HTTP/2
---@field ca_file string

---@param extra? fun(port: integer): string more directives for the server block
---@return bench.Origin
function origin.start(extra)
  local ca_file = make_certificate()
  local port, https, http2 = nginx.free_port(), nginx.free_port(), nginx.free_port()
  local server = nginx.start({
    port = port,
    cpu = process.server_cpu,
    http = SERVERS:format(port, https, http2, ITEM, extra and extra(port) or ""),
  })
  server.https, server.http2 = "https://127.0.0.1:" .. https, "https://127.0.0.1:" .. http2
  server.ca_file = ca_file
  return server
end

---Calls `fn`, and returns its result after what the server saw meanwhile.
---@generic T
---@param server bench.Origin
---@param fn fun(): T
---@return integer requests
---@return integer connections
---@return T
function origin.count(server, fn)
  local pattern = "(%d+) %d+ (%d+)"
  local connections_before, requests_before = server:get("/status"):match(pattern)
  local result = fn()
  local connections, requests = server:get("/status"):match(pattern)
  return requests - requests_before - 1, connections - connections_before - 1, result
end

return origin
