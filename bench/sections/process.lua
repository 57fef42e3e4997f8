-- Short commands beside xargs: the time on the clock, with each contestant's own start-up.

local compare = require("bench.harness.compare")
local hosts = require("bench.harness.hosts")
local process = require("bench.harness.process")
local uv = require("luv")

local COUNT, LIMIT = 1000, 8

local SCRIPT = [[
local fanout, process = require("fanout"), require("fanout.process")
local commands = {}
for line in io.lines(arg[1]) do
  commands[#commands + 1] = { "true", line }
end
assert(fanout.each(commands, process.run, { limit = tonumber(arg[2]) }) == #commands)
]]

---@param name string
---@param command (string|number)[]
---@param count integer
---@return bench.Contestant
local function timed(name, command, count)
  return {
    name = name,
    run = function()
      local began = uv.hrtime()
      process.run(command)
      return (uv.hrtime() - began) / 1000 / count
    end,
  }
end

---@param settings bench.Settings
return function(settings)
  local count = math.floor(COUNT * settings.scale)
  local items = process.write("items.txt", ("item\n"):rep(count))
  local script = process.write("commands.lua", SCRIPT)
  local xargs = { "xargs", "-a", items, "-n", 1, "-P", LIMIT, "true" }
  local peer, rows = timed("xargs -P" .. LIMIT, xargs, count), {}
  for index, host in ipairs({ hosts.lua54, hosts.luajit }) do
    local command = host.command(script)
    table.move({ items, LIMIT }, 1, 2, #command + 1, command)
    rows[index] = { ours = timed(host.name, command, count), peer = peer, at_least = 1 }
  end
  compare(settings, "short commands, elapsed us each", rows)
end
