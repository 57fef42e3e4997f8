-- A single-process nginx on a free loopback port, which stops with the scope that started it.

local process = require("bench.harness.process")
local uv = require("luv")

local nginx = {}

local CONFIG = [[
%s
daemon off;
master_process off;
pid nginx-%d.pid;
env BENCH_SCRATCH;
error_log stderr warn;
events { worker_connections 12000; }
http {
  access_log off;
  client_body_temp_path body;
  proxy_temp_path proxy;
  fastcgi_temp_path fastcgi;
  uwsgi_temp_path uwsgi;
  scgi_temp_path scgi;
  keepalive_requests 1000000000;
  keepalive_timeout 600s;
  %s
}
]]

---@return integer
function nginx.free_port()
  local socket = uv.new_tcp()
  assert(socket:bind("127.0.0.1", 0))
  local port = socket:getsockname().port
  socket:close()
  return port
end

---@class bench.Nginx
---@field url string
---@field private child bench.Child
local Server = {}
Server.__index = Server

---@param path string
---@return string body
function Server:get(path)
  local curl = process.start({ "curl", "-qfsS", self.url .. path }, process.server_cpu)
  local body, failure = curl:wait()
  return body or error(table.concat(self.child.errors) .. failure, 0)
end

---@param options { port: integer, cpu: string, http: string, main: string? }
---@return bench.Nginx
function nginx.start(options)
  local port = options.port
  local config = CONFIG:format(options.main or "", port, options.http)
  local path = process.write(("nginx-%d.conf"):format(port), config)
  local command = { "prlimit", "--nofile=16384", "nginx", "-p", process.scratch, "-c", path }
  -- nginx writes its pid file once it listens.
  local pid_file = ("%s/nginx-%d.pid"):format(process.scratch, port)
  os.remove(pid_file)
  local child = process.start(command, options.cpu)
  child:await(function()
    return uv.fs_stat(pid_file)
  end)
  return setmetatable({ url = "http://127.0.0.1:" .. port, child = child }, Server)
end

return nginx
