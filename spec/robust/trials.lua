-- What is done to a scenario, in a state of its own. Each trial returns how much harm it did, and 0
-- once its `step` is past the scenario's end. Afterwards the scenario must pass undisturbed.
local trials = {}

local function pass(...)
  return ...
end

local function ignore() end

local function load_scenario(name)
  require("fanout").on_error(ignore)
  local scenario = assert(require("spec.robust.scenarios")[name], name)
  return function(show)
    return scenario(show or pass)
  end
end

local function check_sound(scenario)
  collectgarbage()
  collectgarbage()
  for name, count in pairs(require("fanout").stats()) do
    assert(count == 0, ("%d %s are left"):format(count, name))
  end
  scenario()
end

-- Runs the scenario, and calls `act` where it shows its step-th value.
local function at_step(scenario, step, act)
  local seen = 0
  local ok, err = pcall(scenario, function(...)
    seen = seen + 1
    if seen == step then
      act()
    end
    return ...
  end)
  return seen >= step and 1 or 0, ok, err
end

-- LuaJIT has these in assembly, where it does not keep the top of the stack. It would write its
-- out-of-memory message over a call frame, and crash.
local function feed_string_functions()
  local library = package.loaded.string
  for _, name in ipairs({ "char", "lower", "reverse", "sub", "upper" }) do
    local original = library[name]
    library[name] = function(...)
      return host.feed(original, ...)
    end
  end
end

local function starve(name, step, refusals)
  if jit then
    jit.off() -- its compiler does not survive a failed allocation
    feed_string_functions()
  end
  -- Lua 5.4 makes a metatable for its first long buffer, and a failure leaves that half made.
  assert(#("x"):rep(10000) > 0)
  -- Reading and compiling a module is the interpreter's work, in which LuaJIT leaks the file.
  local searchers = package.searchers or package.loaders
  local search = searchers[2]
  searchers[2] = function(module)
    return host.feed(search, module)
  end
  local function load_all()
    return load_scenario(name == "loading" and "get" or name)
  end
  local refused, ok, err =
    host.starve(step - 1, refusals, name == "loading" and load_all or load_all())
  assert(ok or refused, err)
  -- LuaJIT's `require` remembers a module that failed.
  for module, value in pairs(package.loaded) do
    package.loaded[module] = type(value) ~= "userdata" and type(value) ~= "number" and value or nil
  end
  check_sound(load_all())
  return refused and 1 or 0
end

-- Lua 5.4 collects and asks again before it gives up.
function trials.one_allocation(name, step)
  return starve(name, step, jit and 1 or 2)
end

function trials.all_allocations(name, step)
  return starve(name, step, 2 ^ 30)
end

function trials.descriptors(name, step)
  local scenario = load_scenario(name)
  local _ = require("fanout").trace and require("fanout").tcp
  local ok = host.hoard(step - 1, scenario)
  check_sound(scenario)
  return (ok or step > 40) and 0 or 1
end

-- The state closes from inside the scenario, which only a process that is about to end can do.
function trials.exit(name, step)
  local child = host.fork()
  if child == 0 then
    local scenario = load_scenario(name)
    at_step(scenario, step, function()
      os.exit(0, true)
    end)
    os.exit(3, true)
  end
  local status = host.reap(child)
  assert(status == 0 or status == 3 * 256, "the exit gave status " .. status)
  return status == 0 and 1 or 0
end

-- The child goes on with what it inherited, which may fail, and must then be as good as new.
function trials.fork(name, step)
  local scenario, child = load_scenario(name), nil
  local forks, ok, err = at_step(scenario, step, function()
    child = host.fork()
    if child > 0 then
      return
    elseif step % 2 == 0 then
      host.quit(0)
    end
    host.enter_folder()
  end)
  child = child or host.fork()
  if child == 0 then
    host.enter_folder()
    local sound, why = pcall(check_sound, scenario)
    io.stderr:write(sound and "" or tostring(why))
    host.quit(sound and 0 or 1)
  end
  local status = host.reap(child)
  assert(status == 0, "the child ended with status " .. status)
  assert(ok, err)
  check_sound(scenario)
  return forks
end

-- Leaves one of everything open for lua_close.
function trials.close(name)
  local scenario, http = load_scenario(name), require("fanout.http")
  local url = ("http://127.0.0.1:%d/size=1000,stall=body"):format(host.port)
  _G.kept = { assert(http.get(url, { stream = true })) }
  scenario(function(...)
    table.insert(_G.kept, (...) or false)
    return ...
  end)
  return 1
end

-- Finalizers run newest first: step 1 calls after the engine's own, and step 2 after the objects'.
function trials.last_calls(_, step)
  local make_calls
  local function guard()
    return require("spec.robust.surface").on_collect(function()
      make_calls()
    end)
  end
  _G.kept = step == 1 and guard()
  require("fanout").on_error(ignore)
  _G.kept = _G.kept or guard()
  make_calls = require("spec.robust.caller").prepare_last_calls()
  return 1
end

function trials.repeatedly(name, times)
  local scenario = load_scenario(name)
  for _ = 1, times do
    scenario()
  end
  return times
end

function trials.meddle(name, seed)
  local scenario = load_scenario(name)
  local count = require("spec.robust.meddler")(scenario, seed)
  check_sound(scenario)
  return count
end

function trials.calls(_, seed)
  local count = require("spec.robust.caller").call_wildly(seed)
  check_sound(load_scenario("tasks"))
  check_sound(load_scenario("download"))
  return count
end

return function(trial, name, step)
  return trials[trial](name, tonumber(step))
end
