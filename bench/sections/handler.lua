-- A gateway's pages in nginx, beside lua-resty-http with light threads and lua-cjson.
-- The figure is the worker's CPU time per request, under load from wrk on the server's core.

local compare = require("bench.harness.compare")
local hosts = require("bench.harness.hosts")
local origin = require("bench.harness.origin")
local pages = require("bench.handler.pages")
local process = require("bench.harness.process")
local redis = require("bench.harness.redis")
local upstream = require("bench.handler.upstream")

local CONNECTIONS = 32
local HANDLER =
  'ngx.print(require("bench.handler.%s").%s(require("bench.handler.work").next_urls(%q, %d, %d)))'

---@param url string
---@param count integer
---@param least_length integer
local function load(url, count, least_length)
  -- stylua: ignore
  local output = process.run({
    "wrk", "-t", 1, "-c", CONNECTIONS, "-d", 30, "--timeout", 30, "-s", "bench/handler/wrk.lua", url,
    "--", count, least_length,
  }, process.server_cpu)
  assert(output:find("complete\n"), "wrk did not get all its responses")
end

---@return string prefix
---@return integer variety
local function start_redis()
  local port, command = redis.start(), { "mset" }
  for key = 1, 600 do
    table.insert(command, key)
    table.insert(command, ("x"):rep(100) .. key)
  end
  process.run({ "redis-cli", "-p", port, table.unpack(command) })
  return port .. "/", 600
end

-- Each run has a new upstream port, so it does not inherit the last one's TIME_WAIT sockets.
---@param library string
---@param page bench.Page
---@param count integer
---@return number
local function run(library, page, count)
  local server, prefix, variety = upstream.start(page)
  local answers = page.name == "any" and 1 or page.parts
  if page.name == "redis" then
    prefix, variety = start_redis()
  end
  local code = HANDLER:format(library, page.name, prefix, page.parts, variety)
  local gateway = hosts.serve(code, server.ca_file)
  local first = gateway:get("/")
  if page.kilobytes then
    upstream.check(page, first)
  else
    assert(#first >= 100 * answers, "wrong page")
  end

  local least_length = math.floor(#first * 0.7)
  load(gateway.url, math.max(math.floor(count / 5), 2 * CONNECTIONS), least_length)
  -- wrk leaves some requests under way, so the pages are counted where they are made.
  local seconds_before, pages_before = gateway:get("/cpu"):match("(%S+) (%d+)")
  local requests = origin.count(server, function()
    load(gateway.url, count, least_length)
  end)
  local seconds, made = gateway:get("/cpu"):match("(%S+) (%d+)")
  assert(made - pages_before >= count, "the gateway made too few pages")
  assert(page.name == "redis" or requests >= answers * count, "the upstream got too few requests")
  return (seconds - seconds_before) * 1e6 / (made - pages_before)
end

---@param settings bench.Settings
return function(settings)
  for _, page in ipairs(pages) do
    local function contestant(name, library, absent)
      return {
        name = name,
        absent = absent,
        run = function()
          return run(library, page, math.floor(page.count * settings.scale))
        end,
      }
    end
    local peer = page.name == "redis" and contestant("ngx.thread", "resty")
      or contestant("lua-resty-http + threads", "resty", hosts.resty_http_absent)
    local rows = { { ours = contestant("nginx", "fanout"), peer = peer, at_least = page.at_least } }
    if page.adapter then
      rows[2] = { ours = contestant("adapter", "adapter"), peer = peer, at_least = 1 }
    end
    compare(settings, page.title, rows)
  end
end
