-- The C engine joined to its host. Internal: programs use `fanout`.
local core = require("fanout.core")
local host =
  require(core.nginx and "fanout.internal.host.nginx" or "fanout.internal.host.standalone")

-- Messages name the nearest line that is not in this folder.
local folder = debug.getinfo(1, "S").source:gsub("internal/engine%.lua$", "")

local finish = host.finish

--- Completes a waiting C function on LuaJIT, which cannot go on in C after a yield.
---@param start function
---@return function
local function wrap_waiting(start)
  return function(...)
    return finish(start(...))
  end
end

local table_iterators = { [pairs({})] = true, [ipairs({})] = true }
local engine = core.open(wrap_waiting, host.log, folder, table_iterators)

engine.detach = host.detacher(engine)

local receive = engine.channel_methods.receive

---@param channel fanout.Channel
---@return fun(): any
function engine.channel_methods.items(channel)
  if getmetatable(channel) ~= "fanout.channel" then
    engine.expected(channel, "channel:items", "self", "a fanout.channel")
  end
  return function()
    local value, err = receive(channel)
    if err ~= nil then
      error(err, 0)
    end
    return value
  end
end

--- Runs `fn` as `fanout.run` does, and returns its spans and then what pcall would.
---@param fn function
---@return table[] events, boolean ok, any ...
function engine.record(fn, ...)
  local recorder = engine.recorder()
  local function traced(...)
    recorder:attach()
    return fn(...)
  end
  local function with_events(...)
    return recorder:events(), ...
  end
  return with_events(pcall(engine.run, traced, ...))
end

return engine
