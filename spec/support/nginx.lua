-- A real nginx in a temporary prefix, on a free loopback port.
--
--   local web = nginx.start({
--     server = "location / { return 200 hello; }",  -- inside a server block on web.port
--     http = "...", main = "...",                   -- inside the http block; at the top level
--     lua = true,                -- load ngx_lua; lua = { path = ..., cpath = ... } sets its paths
--     modules = { "ngx_stream_module" },            -- more dynamic modules
--     workers = 1, log_level = "warn",
--     vars = { TLS_PORT = port },                   -- ${TLS_PORT}, beside ${PORT} and ${PREFIX}
--     env = { NAME = "value" }, sanitize = true,    -- as for process.start
--   })
--   web.port, web.prefix, web.process, web:url("/path")
--   local body, status = web:get("/path", { "-H", "Name: value" })  -- by the curl command
--   web:error_log(), web:workers()
--   web:reload([changed options])   -- returns once the old workers have stopped accepting
--   web:quit()                      -- graceful; returns the exit code
--   web:stop()                      -- also removes the prefix; the error log stays readable

local process = require("spec.support.process")

local nginx = {}

local MODULES = "/usr/lib/nginx/modules"

local TEMPLATE = [[
${MODULES}
daemon off;
pid nginx.pid;
error_log error.log ${LOG_LEVEL};
worker_processes ${WORKERS};
events { worker_connections 8192; }
${MAIN}
http {
  access_log off;
  client_body_temp_path body;
  proxy_temp_path proxy;
  fastcgi_temp_path fastcgi;
  uwsgi_temp_path uwsgi;
  scgi_temp_path scgi;
  ${LUA_PATHS}
  ${HTTP}
  server {
    listen 127.0.0.1:${PORT} backlog=4096;
    ${SERVER}
  }
}
]]

local Web = {}
Web.__index = Web

local function expand(text, values)
  return (text:gsub("%${([%u%d_]+)}", values))
end

local function configure(web)
  local opts = web.opts
  local modules, paths = {}, {}
  local function load_module(name)
    table.insert(modules, ("load_module %s/%s.so;"):format(MODULES, name))
  end
  if opts.lua then
    load_module("ndk_http_module")
    load_module("ngx_http_lua_module")
  end
  for _, name in ipairs(opts.modules or {}) do
    load_module(name)
  end
  for kind, path in pairs(type(opts.lua) == "table" and opts.lua or {}) do
    table.insert(paths, ('lua_package_%s "%s;;";'):format(kind, path))
  end
  -- Workers of a root master would otherwise be unable to read a checkout in root's home.
  local user = process.check({ "id", "-u" }) == "0\n" and "user root;\n" or ""
  local config = expand(TEMPLATE, {
    MODULES = table.concat(modules, "\n"),
    LOG_LEVEL = opts.log_level or "warn",
    WORKERS = opts.workers or 1,
    MAIN = user .. (opts.main or ""),
    LUA_PATHS = table.concat(paths, "\n"),
    HTTP = opts.http or "",
    SERVER = opts.server or "",
  })
  config = expand(expand(config, opts.vars or {}), { PORT = web.port, PREFIX = web.prefix })
  process.write(web.prefix .. "/nginx.conf", config)
end

function nginx.start(opts)
  local web = { opts = opts, port = opts.port or process.free_port(), prefix = process.tmpdir() }
  setmetatable(web, Web)
  configure(web)
  local command = { "nginx", "-p", web.prefix .. "/", "-c", "nginx.conf", "-e", "error.log" }
  web.process = process.start(command, opts)
  local started, err = pcall(web.process.wait_for, web.process, "nginx's workers", function()
    return #web:workers() >= (opts.workers or 1)
  end)
  if not started then
    web:stop()
    error(err .. web:error_log(), 2)
  end
  return web
end

function Web:url(path)
  return ("http://127.0.0.1:%d%s"):format(self.port, path or "")
end

-- The status is 0 when no answer came.
function Web:get(path, arguments)
  local command = { "curl", "-qsg", "--noproxy", "*", "-m", 60, "-w", "%{http_code}" }
  for _, argument in ipairs(arguments or {}) do
    table.insert(command, argument)
  end
  table.insert(command, self:url(path))
  local output = process.run(command)
  return output:sub(1, -4), tonumber(output:sub(-3))
end

function Web:error_log()
  return self.last_log or process.read(self.prefix .. "/error.log") or ""
end

-- The process ids of the workers that accept connections.
function Web:workers()
  local pids = {}
  local children =
    process.read(("/proc/%d/task/%d/children"):format(self.process.pid, self.process.pid))
  for pid in (children or ""):gmatch("%d+") do
    local title = process.read("/proc/" .. pid .. "/cmdline") or ""
    if title:find("worker process", 1, true) and not title:find("shutting down", 1, true) then
      table.insert(pids, tonumber(pid))
    end
  end
  return pids
end

function Web:reload(changes)
  for name, value in pairs(changes or {}) do
    self.opts[name] = value
  end
  configure(self)
  local old = {}
  for _, pid in ipairs(self:workers()) do
    old[pid] = true
  end
  self.process:signal("HUP")
  self.process:wait_for("nginx to reload", function()
    local workers = self:workers()
    for _, pid in ipairs(workers) do
      if old[pid] then
        return false
      end
    end
    return #workers > 0
  end)
end

function Web:quit(timeout)
  self.process:signal("QUIT")
  return self.process:wait(timeout)
end

function Web:stop()
  self.process:stop()
  self.last_log = self:error_log()
  process.remove(self.prefix)
end

return nginx
