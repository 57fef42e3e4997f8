-- Thousands of connections at once: opening them over TLS, and keeping them busy.

local compare = require("bench.harness.compare")
local hosts = require("bench.harness.hosts")
local nginx = require("bench.harness.nginx")
local origin = require("bench.harness.origin")
local process = require("bench.harness.process")
local report = require("bench.harness.report")
local sample = require("bench.harness.sample")
local work = require("bench.get.work")

local WIDTH, COUNT, LONGEST_HOLD = 2000, 20000, 10
local SYSTEM_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"

local MODULES = [[
load_module /usr/lib/nginx/modules/ndk_http_module.so;
load_module /usr/lib/nginx/modules/ngx_http_lua_module.so;
]]

-- A path starts with the seconds that its answer takes.
local SLOW = [[
ssl_certificate cert.pem;
ssl_certificate_key key.pem;
server {
  listen 127.0.0.1:%d backlog=4096;
  listen 127.0.0.1:%d backlog=4096 ssl;
  location = /status { stub_status; }
  location / {
    content_by_lua_block {
      local var = ngx.var
      ngx.sleep(tonumber(var.uri:match("[%%d.]+")))
      local body = var.scheme .. "://" .. var.http_host .. var.request_uri .. ("."):rep(%d)
      ngx.header.content_length = #body
      ngx.print(body)
    }
  }
}
]]

---@return bench.Origin
local function start_slow_server()
  local port, https = nginx.free_port(), nginx.free_port()
  local config = SLOW:format(port, https, work.BODY_PADDING)
  local server =
    nginx.start({ port = port, cpu = process.server_cpu, main = MODULES, http = config })
  server.https = "https://127.0.0.1:" .. https
  return server
end

---@param settings bench.Settings
---@param title string
---@param base string
---@param ... string|number the CA file, and any timeout
local function cold_burst(settings, title, base, ...)
  local rest = { ... }
  local heading = ("a cold burst of %d HTTPS requests: longest hold of an nginx worker, in CPU time"):format(
    WIDTH
  )
  if not report.wanted(settings, heading, title) then
    return
  end
  local burst = {
    name = "nginx",
    run = function()
      return hosts.nginx.run("connections.burst", "hold", base, WIDTH, table.unpack(rest))
    end,
  }
  sample(title, { burst }, settings.rounds or 3)
  local verdict = not burst.median and "failed"
    or burst.median <= LONGEST_HOLD and "met"
    or "missed"
  local row = "%-44s %7s ms   <= %d ms   %s"
  report.row(
    heading,
    row:format(title, report.figure(burst.median), LONGEST_HOLD, verdict),
    verdict
  )
end

---@param settings bench.Settings
---@param server bench.Origin
local function busy_connections(settings, server)
  local count = math.floor(COUNT * settings.scale)
  local function contestant(name, host, module, absent)
    local function run()
      local requests, connections, figure = origin.count(server, function()
        return host.run(module, "get", server.url .. "/0.3", WIDTH, 2 * WIDTH, count, 1.1)
      end)
      assert(requests == 2 * WIDTH + count, "the server counted " .. requests .. " requests")
      assert(connections >= 0.9 * WIDTH, "only " .. connections .. " connections were busy")
      return figure
    end
    return { name = name, absent = absent, run = run }
  end
  local peer = contestant("lua-resty-http", hosts.nginx, "get.resty", hosts.resty_http_absent)
  local rows = {}
  for _, host in ipairs(hosts.all) do
    table.insert(rows, { ours = contestant(host.name, host, "get.fanout"), peer = peer })
  end
  compare(settings, ("slow GET, %d connections busy"):format(WIDTH), rows)
end

---@param settings bench.Settings
return function(settings)
  local quick = origin.start()
  local slow = start_slow_server()
  -- As large as the file that a default client parses.
  local ca_file = process.write("bundle.pem", process.run({ "cat", SYSTEM_BUNDLE, quick.ca_file }))
  cold_burst(settings, "answered at once", quick.https, ca_file)
  cold_burst(settings, "answered after 4 s, so each has a connection", slow.https .. "/4", ca_file)
  cold_burst(
    settings,
    "never answered, and all cancelled after 5 s",
    slow.https .. "/10",
    ca_file,
    5
  )
  busy_connections(settings, slow)
end
