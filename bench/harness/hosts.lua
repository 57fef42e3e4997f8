-- The three places where Lua runs. Each runs one job in a new process on the client's core.

local nginx = require("bench.harness.nginx")
local process = require("bench.harness.process")

local hosts = {}

---@class bench.Host
---@field name string
---@field run fun(module: string, job: string, ...: string|number): string the job's figure

local LUA_PATH = "lua/?.lua;lua/?/init.lua;./?.lua;"

---@param program string
---@param variant string
---@param ... string|number
---@return (string|number)[]
local function lua_command(program, variant, ...)
  local cpath = ("LUA_CPATH=build/%s-release/?.so;;"):format(variant)
  return { "env", "LUA_PATH=" .. LUA_PATH .. ";", cpath, "prlimit", "--nofile=16384", program, ... }
end

local function interpreter(name, program, variant)
  return {
    name = name,
    command = function(...)
      return lua_command(program, variant, ...)
    end,
    run = function(...)
      return process.run(lua_command(program, variant, "bench/job.lua", ...), process.client_cpu)
    end,
  }
end

hosts.lua54 = interpreter("Lua 5.4", "lua5.4", "lua54")
hosts.luajit = interpreter("LuaJIT", "luajit", "luajit")

local resty_http = os.getenv("RESTY_HTTP")
hosts.resty_http_absent = not resty_http and "RESTY_HTTP is not set" or nil

local MODULES = [[
load_module /usr/lib/nginx/modules/ndk_http_module.so;
load_module /usr/lib/nginx/modules/ngx_http_lua_module.so;
]]

local LUA_SERVER = [[
lua_package_path "%s;";
lua_package_cpath "build/luajit-release/?.so;;";
lua_socket_pool_size 4096;
lua_max_pending_timers 200000;
lua_max_running_timers 4096;
init_by_lua_block {
  package.loaded.served = { count = 0 }
  -- lua-resty-http needs lua-resty-string, which Debian installs under another name.
  package.preload["resty.string"] = function() return require("nginx.string") end
}
server {
  %s
  listen 127.0.0.1:%d;
  location = /cpu { content_by_lua_block { ngx.print(os.clock(), " ", package.loaded.served.count) } }
  location / {
    content_by_lua_block {
      %s
      package.loaded.served.count = package.loaded.served.count + 1
    }
  }
}
]]

---Starts an nginx on the client's core that answers every request with `code`. Its /cpu gives the
---CPU seconds and the requests so far.
---@param code string
---@param ca_file string? what its cosockets trust
---@return bench.Nginx
function hosts.serve(code, ca_file)
  local trust = ca_file and ("lua_ssl_trusted_certificate %s;"):format(ca_file) or ""
  local port = nginx.free_port()
  local path = LUA_PATH .. (resty_http and resty_http .. "/lib/?.lua;" or "")
  return nginx.start({
    port = port,
    cpu = process.client_cpu,
    main = MODULES,
    http = LUA_SERVER:format(path, trust, port, code),
  })
end

hosts.nginx = {
  name = "nginx",
  run = function(...)
    local arguments = string.rep("%q", select("#", ...), ", "):format(...)
    local code = ('ngx.print(require("bench.measure").job(%s))'):format(arguments)
    return hosts.serve(code):get("/")
  end,
}

hosts.all = { hosts.lua54, hosts.luajit, hosts.nginx }

return hosts
