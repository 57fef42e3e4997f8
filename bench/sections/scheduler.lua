-- The scheduler beside cqueues and hand-written luv, on both interpreters.

local compare = require("bench.harness.compare")
local hosts = require("bench.harness.hosts")

local CQUEUES = { name = "cqueues", module = "scheduler.cqueues" }
local LUV = { name = "luv", module = "scheduler.luv" }
local LUV_REUSED = { name = "luv, timers reused", module = "scheduler.luv", timers = "reused" }

-- After each peer come its targets, if it has any: on Lua 5.4, then on LuaJIT.
local JOBS = {
  {
    title = "map, limit 16",
    name = "map",
    count = 1000000,
    peers = { { CQUEUES }, { LUV } },
  },
  {
    title = "race of three",
    name = "race",
    count = 50000,
    peers = { { CQUEUES }, { LUV }, { LUV_REUSED } },
  },
  {
    title = "timeout that does not fire",
    name = "timeout",
    count = 100000,
    peers = { { CQUEUES }, { LUV }, { LUV_REUSED } },
  },
  {
    title = "a value through a channel",
    name = "channel",
    count = 200000,
    peers = { { CQUEUES, 2, 2 } },
  },
  {
    title = "spawn sleeping tasks",
    name = "spawn",
    count = 100000,
    peers = { { CQUEUES, 1.2, 1.2 }, { LUV } },
  },
  {
    title = "sleeping task, resident bytes",
    name = "bytes",
    count = 100000,
    peers = { { CQUEUES, 1, 1 }, { LUV } },
  },
}

---@param settings bench.Settings
return function(settings)
  for _, job in ipairs(JOBS) do
    local count = math.floor(job.count * settings.scale)
    for column, host in ipairs({ hosts.lua54, hosts.luajit }) do
      local function contestant(library)
        return {
          name = library.name,
          run = function()
            return host.run(library.module, job.name, count, library.timers)
          end,
        }
      end
      local ours = contestant({ name = host.name, module = "scheduler.fanout" })
      local rows = {}
      for index, peer in ipairs(job.peers) do
        rows[index] = { ours = ours, peer = contestant(peer[1]), at_least = peer[1 + column] }
      end
      compare(settings, job.title, rows)
    end
  end
end
