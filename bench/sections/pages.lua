-- The JSON pages of the handler section, made by a Lua 5.4 script, beside undici and JSON.parse.

local compare = require("bench.harness.compare")
local hosts = require("bench.harness.hosts")
local node = require("bench.harness.node")
local pages = require("bench.handler.pages")
local upstream = require("bench.handler.upstream")

local IN_FLIGHT = 32

local function on_lua(...)
  return hosts.lua54.run("handler.script", ...)
end

local function on_node(...)
  return node.run("bench/handler/node.mjs", ...)
end

---@param client fun(...: string|number): string
---@param page bench.Page
---@param count integer
---@return string figure
local function run(client, page, count)
  local _, prefix, variety = upstream.start(page)
  upstream.check(page, client("first", page.name, prefix, page.parts, variety))
  -- A warm-up as long as the run lets Node's compiler settle.
  return client("time", page.name, prefix, page.parts, variety, IN_FLIGHT, count, count)
end

---@param settings bench.Settings
return function(settings)
  local node_absent = node.absent()
  for _, page in ipairs(pages) do
    local function contestant(name, client, absent)
      return {
        name = name,
        absent = absent,
        run = function()
          return run(client, page, math.floor(page.count * settings.scale))
        end,
      }
    end
    if page.name == "merged" or page.name == "picked" then
      local ours = contestant(hosts.lua54.name, on_lua)
      local peer = contestant("undici + JSON.parse", on_node, node_absent)
      compare(settings, page.title, { { ours = ours, peer = peer, at_least = 1 } })
    end
  end
end
