-- Runs a scenario while calling back into fanout from its callbacks and from finalizers, with a
-- collector that finishes a cycle at every chance. The calls go to what the scenario has shown, and
-- to its tasks' coroutines. The scenario may fail, but it must end.
local fanout = require("fanout")
local random = require("spec.support.stress.random")
local surface = require("spec.robust.surface")

local function set_eager(eager)
  if jit or _VERSION ~= "Lua 5.4" then
    local set = jit and collectgarbage
      or function(name, value)
        collectgarbage("param", name:sub(4), value)
      end
    set("setpause", eager and 0 or 200)
    set("setstepmul", eager and 0 or 200)
  else
    collectgarbage("incremental", eager and 1 or 200, eager and 1000 or 100, eager and 30 or 13)
  end
  collectgarbage() -- the pause counts from the end of a cycle
end

return function(scenario, seed)
  if jit then
    jit.off() -- a trace starts over whenever the collector has work, so it would never end
  end
  -- On Lua 5.5 a finalizer may close the running coroutine, and `require` would then leak its file.
  surface.functions()
  local pick = random(seed)
  local shown, calls, active = {}, 0, true
  local rarity, patience = 2 ^ pick(6), pick(150) * (seed % 3)

  local function poke(target)
    if type(target) == "thread" then
      return (pick(2) == 1 and coroutine.close or coroutine.resume)(target)
    elseif type(target) == "function" then
      return target()
    end
    local methods = surface.methods(target)
    local method = methods[pick(#methods)]
    -- A count suits `resize` and `receive`, but `connect` could take it for an address.
    local connects = method.name == ":connect" or method.name == ":setpeername"
    return method.call(target, not connects and pick(2) == 1 and 1 or nil)
  end

  local general = { fanout.dump, fanout.yield, fanout.signal.current, collectgarbage }
  for _, start in ipairs({ fanout.spawn, fanout.detach, fanout.defer, fanout.run, fanout.shield }) do
    general[#general + 1] = function()
      shown[#shown + 1] = start(fanout.yield)
    end
  end

  -- Looking at a process signal may abort it, from the middle of anything.
  local polled = seed % 5 == 0 and fanout.signal.os("SIGUSR2")

  local function meddle()
    if polled then
      calls = calls + 1
      assert(not polled.aborted)
    elseif pick(rarity) == 1 then
      local targets = #shown > 0 and pick(3) > 1 and shown or general
      calls = calls + 1
      pcall(poke, targets[pick(#targets)])
    end
  end

  local function haunt()
    surface.on_collect(function()
      if active then
        patience = patience - 1
        if patience < 0 then
          meddle()
        end
        haunt()
      end
    end)
  end

  local function show(value, ...)
    if type(value) == "function" or #surface.methods(value) > 0 then
      shown[#shown + 1] = value
    end
    shown[#shown + 1] = seed % 2 == 0 and coroutine.running() or nil
    meddle()
    return value, ...
  end

  pcall(fanout.timeout, 0.5, function()
    haunt()
    set_eager(true)
    pcall(scenario, show)
    active = false
  end)
  active = false
  set_eager(false)
  return calls
end
