-- An nginx handler that fans out to three URLs, beside lua-resty-http with light threads.
-- The figure is the worker's CPU time per request, under load from wrk on the server's core.

local compare = require("bench.harness.compare")
local hosts = require("bench.harness.hosts")
local origin = require("bench.harness.origin")
local process = require("bench.harness.process")
local work = require("bench.get.work")

local CONNECTIONS = 32
local COUNT, WARM_UP = 10000, 2000

-- `answers` is how many of the three upstream bodies the response holds.
local JOBS = {
  { title = "nginx handler, all of 3", name = "all", answers = 3 },
  { title = "nginx handler, any of 3", name = "any", answers = 1 },
}

---@param url string
---@param count integer
---@param length integer
local function load(url, count, length)
  -- stylua: ignore
  local output = process.run({
    "wrk", "-t", 1, "-c", CONNECTIONS, "-d", 30, "-s", "bench/handler/wrk.lua", url,
    "--", count, length,
  }, process.server_cpu)
  assert(output:find("complete\n"), "wrk did not get all its responses")
end

-- Each run has a new upstream port, so it does not inherit the last one's TIME_WAIT sockets.
---@param library string
---@param job { name: string, answers: integer }
---@param count integer
---@return number
local function run(library, job, count)
  local upstream = origin.start()
  local urls = work.urls(upstream.url, 3)
  local code = "require(%q).%s({ %q, %q, %q })"
  local gateway =
    hosts.serve(code:format("bench.handler." .. library, job.name, table.unpack(urls)))
  local length = job.answers * (#urls[1] + work.BODY_PADDING)
  gateway:get("/")
  load(gateway.url, WARM_UP, length)
  local before = gateway:get("/cpu")
  local requests = origin.count(upstream, function()
    load(gateway.url, count, length)
  end)
  local seconds = gateway:get("/cpu") - before
  assert(requests >= job.answers * count, "the upstream counted " .. requests .. " requests")
  return seconds * 1e6 / count
end

---@param settings bench.Settings
return function(settings)
  for _, job in ipairs(JOBS) do
    local function contestant(name, library, absent)
      return {
        name = name,
        absent = absent,
        run = function()
          return run(library, job, math.floor(COUNT * settings.scale))
        end,
      }
    end
    local ours = contestant("nginx", "fanout")
    local peer = contestant("lua-resty-http + threads", "resty", hosts.resty_http_absent)
    compare(settings, job.title, { { ours = ours, peer = peer, at_least = 1.2 } })
  end
end
