-- Calls every public function and method with arguments that are sound but for one or two, from
-- every kind of place. A call may do anything but crash, hang, or leave something behind.
local fanout = require("fanout")
local random = require("spec.support.stress.random")
local surface = require("spec.robust.surface")
local testing = require("fanout.testing")
local values = require("spec.robust.values")

local unpack = table.unpack or unpack

local CALLS_EACH = 25

local function ignore() end

local function directly(act)
  return act()
end

-- Inside a finalizer, a LuaJIT from before August 2023 can spin at the start of a compiled
-- `pairs` loop, whoever wrote it.
local drop_traces = jit and jit.flush or ignore

local PLACES = {
  function(act)
    coroutine.wrap(act)()
  end,
  function(act)
    fanout.signal.aborted():on_abort(act)
  end,
  function(act)
    drop_traces()
    surface.on_collect(act)
    collectgarbage()
  end,
  function(act)
    tostring(setmetatable({}, { __tostring = act }))
  end,
  function(act)
    fanout.each(act, ignore)
  end,
  function(act)
    fanout.defer(function()
      fanout.timeout(0.02, act)
    end)
  end,
  function(act)
    fanout.timeout(0, function()
      pcall(fanout.sleep, 1)
      act()
    end)
  end,
}

-- The limit is on virtual time, so it costs nothing unless real I/O is in flight.
local function contained(fn)
  return pcall(testing.run, fanout.timeout, 0.02, fn)
end

local function find_targets()
  local targets = surface.functions()
  for _, kind in ipairs(values.kinds) do
    fanout.run(function()
      for _, method in ipairs(surface.methods(values.objects[kind]())) do
        table.insert(targets, { name = kind .. method.name, call = method.call, self = kind })
      end
    end)
  end
  return targets
end

-- An address is only ever the server's own, and the only program is one that does nothing.
local function keep_local(target, arguments)
  if target.name == "fanout.process.run" and type(arguments[1]) == "table" then
    arguments[1] = { "/bin/true" }
  end
  local connects = target.name:find(":connect$") or target.name:find(":setpeername$")
  for index, own in pairs(connects and { [2] = "127.0.0.1", [3] = host.port } or {}) do
    if type(arguments[index]) == "string" or type(arguments[index]) == "number" then
      arguments[index] = own
    end
  end
  return arguments
end

local function arguments_for(target, shape, self)
  local arguments = values.shapes()[shape]
  if target.self then
    table.insert(arguments, 1, self)
  end
  return arguments
end

local function accepted_shapes(target)
  local accepted = {}
  for shape = 1, #values.shapes() do
    contained(function()
      local arguments = arguments_for(target, shape, target.self and values.objects[target.self]())
      accepted[#accepted + 1] = shape
      local ok, err = pcall(target.call, unpack(keep_local(target, arguments)))
      if not ok and type(err) == "string" then
        accepted[#accepted] = nil
      end
    end)
  end
  return #accepted > 0 and accepted or { 1 }
end

local caller = {}

-- Returns a function that makes sound calls, for a finalizer to run while the state closes. The
-- engine may be there still, or may have gone.
function caller.prepare_last_calls()
  local calls = {}
  for _, target in ipairs(find_targets()) do
    -- Outside a run, so that streams stay open. Only a task cannot be made there.
    local made, self = pcall(values.objects[target.self] or ignore)
    self = made and self or fanout.run(values.objects.task)
    for shape = 1, #values.shapes() do
      table.insert(
        calls,
        { target.call, unpack(keep_local(target, arguments_for(target, shape, self))) }
      )
    end
  end
  local function make_calls()
    local alive = pcall(fanout.now)
    for _, call in ipairs(calls) do
      local function act()
        pcall(unpack(call))
      end
      (alive and contained or directly)(act)
    end
  end
  -- Lua does not finalize what is made while it closes, so what these load must be there already.
  fanout.trace("file", values.objects.response)
  values.objects.response():json()
  drop_traces()
  return make_calls
end

function caller.call_wildly(seed)
  local pick, calls = random(seed), 0
  local targets = find_targets()

  local function call(target, shape)
    local arguments = arguments_for(target, shape, target.self and values.object(pick, target.self))
    local count = #arguments
    local function meddle()
      local victim = arguments[pick(count + 1)]
      local methods = surface.methods(victim)
      if #methods > 0 then
        pcall(pick(methods).call, victim)
      end
    end
    for _ = 1, pick(2) do
      local index = pick(count + 1)
      if
        type(arguments[count]) == "table"
        and not getmetatable(arguments[count])
        and pick(3) > 1
      then
        arguments[count][pick(values.OPTIONS)] = values.wild(pick, meddle)
      else
        arguments[index], count = values.wild(pick, meddle), math.max(count, index)
      end
    end
    count = ({ count - 1, 7000 })[pick(30)] or count
    keep_local(target, arguments)
    local place = pick(3) == 1 and pick(PLACES) or directly
    place(function()
      calls = calls + 1
      pcall(function()
        tostring((select(2, target.call(unpack(arguments, 1, count)))))
      end)
    end)
  end

  for _, target in ipairs(targets) do
    io.stdout:write("trial calls ", target.name, " ", seed, "\n")
    io.stdout:flush()
    fanout.on_error(ignore)
    local shapes = accepted_shapes(target)
    for _ = 1, CALLS_EACH do
      fanout.on_error(ignore)
      contained(function()
        call(target, pick(shapes))
      end)
    end
    collectgarbage()
    for name, count in pairs(fanout.stats()) do
      assert(count == 0, ("%d %s are left"):format(count, name))
    end
  end
  return calls
end

return caller
