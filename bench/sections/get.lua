-- Keep-alive GETs beside a bare libcurl loop, lua-resty-http and Node.

local compare = require("bench.harness.compare")
local hosts = require("bench.harness.hosts")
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

local NODE_CHECK =
  [[command -v npm && node -e 'process.exit(+(parseInt(process.versions.node) < 20))']]

local built = {}

---Runs a shell script that prepares a peer, the first time that peer is needed.
---@param script string
local function build_once(script)
  built[script] = built[script] or process.run({ "sh", "-ec", script }, nil, 300)
end

local function curl_loop(...)
  build_once(([[
    mkdir -p %s
    ${CC:-cc} -O2 -o %s/curl_loop bench/get/curl_loop.c $(pkg-config --cflags --libs libcurl)
  ]]):format(TOOLS, TOOLS))
  local command = { "prlimit", "--nofile=16384", TOOLS .. "/curl_loop", ... }
  return process.run(command, process.client_cpu)
end

local function node(client, base, in_flight, warm_up, count)
  build_once(([[
    mkdir -p %s
    cp bench/get/node.mjs bench/get/package.json %s
    cd %s
    npm ls >/dev/null 2>&1 || npm install --no-audit --no-fund --ignore-scripts
  ]]):format(TOOLS, TOOLS, TOOLS))
  local command = { "node", TOOLS .. "/node.mjs", client, base, in_flight, warm_up, count }
  return process.run(command, process.client_cpu)
end

---@param settings bench.Settings
return function(settings)
  local server = origin.start()
  local node_absent = not process.succeeds(NODE_CHECK) and "needs Node 20 and npm" or nil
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
      add(job.node[1], "Node fetch + p-map", node_absent, node, "fetch")
      add(job.node[2], "undici + p-map", node_absent, node, "undici")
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
