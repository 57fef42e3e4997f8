-- Keep-alive GETs beside a bare libcurl loop, lua-resty-http and Node.

local compare = require("bench.harness.compare")
local hosts = require("bench.harness.hosts")
local node = require("bench.harness.node")
local origin = require("bench.harness.origin")
local process = require("bench.harness.process")

local TOOLS = "build/bench"
local COUNT = 20000
-- Opens the connections and lets each JIT compiler settle before the clock starts.
local WARM_UP = 5000

local JOBS = {
  { title = "GET, 16 in flight", in_flight = 16, resty = 1.4 },
  { title = "GET, 256 in flight", in_flight = 256, resty = 1.4, node = { 6, 2 } },
  { title = "GET, 2000 in flight", in_flight = 2000, resty = 2 },
  { title = "GET over HTTPS, 256 in flight", in_flight = 256, base = "https" },
  { title = "GET over HTTP/2, 256 in flight", in_flight = 256, base = "http2", version = 2 },
}

local function curl_loop(...)
  process.prepare(([[
    mkdir -p %s
    ${CC:-cc} -O2 -o %s/curl_loop bench/get/curl_loop.c $(pkg-config --cflags --libs libcurl)
  ]]):format(TOOLS, TOOLS))
  local command = { "prlimit", "--nofile=16384", TOOLS .. "/curl_loop", ... }
  return process.run(command, process.client_cpu)
end

local function on_node(...)
  return node.run("bench/get/node.mjs", ...)
end

---@param settings bench.Settings
return function(settings)
  local server = origin.start()
  local node_absent = node.absent()
  local count = math.floor(COUNT * settings.scale)

  for _, job in ipairs(JOBS) do
    local base, version = server[job.base or "url"], job.version or 1.1

    ---Every client takes the same arguments, after any of its own.
    local function contestant(name, absent, client, ...)
      local arguments = { ... }
      for _, argument in ipairs({ base, job.in_flight, WARM_UP, count, version, server.ca_file }) do
        table.insert(arguments, argument)
      end
      local function run()
        local requests, _, figure = origin.count(server, function()
          return client(table.unpack(arguments))
        end)
        assert(requests == WARM_UP + count, "the server counted " .. requests .. " requests")
        return figure
      end
      return { name = name, absent = absent, run = run }
    end

    local peers = { { peer = contestant("bare libcurl loop", nil, curl_loop), at_most = 1.15 } }
    local function add(target, ...)
      table.insert(peers, { peer = contestant(...), at_least = target })
    end
    if job.resty then
      add(job.resty, "lua-resty-http", hosts.resty_http_absent, hosts.nginx.run, "get.resty", "get")
    end
    if job.node then
      add(job.node[1], "Node fetch + p-map", node_absent, on_node, "fetch")
      add(job.node[2], "undici + p-map", node_absent, on_node, "undici")
    end

    local rows = {}
    for _, host in ipairs(hosts.all) do
      local ours = contestant(host.name, nil, host.run, "get.fanout", "get")
      for _, row in ipairs(peers) do
        table.insert(
          rows,
          { ours = ours, peer = row.peer, at_least = row.at_least, at_most = row.at_most }
        )
      end
    end
    compare(settings, job.title, rows)
  end
end
