local fanout = require("fanout")
local kit = require("spec.support.kit")

local virtually = kit.on_virtual_time(it)

-- A shared function that takes a second, and the log of its starts and ends.
local function logged(finish)
  local log = {}
  local shared = fanout.singleflight(function(key, ...)
    log[#log + 1] = "start " .. tostring(key)
    fanout.defer(function(ok)
      fanout.sleep(ok and 0 or 0.5)
      log[#log + 1] = (ok and "end " or "stop ") .. tostring(key)
    end)
    fanout.sleep(1)
    return (finish or kit.pack)(key, ...)
  end)
  return shared, log
end

describe("fanout.singleflight", function()
  it("passes the key, the arguments and all the values through, outside a task too", function()
    local shared = fanout.singleflight(function(...)
      return ...
    end)
    assert.same({ n = 4, false, nil, 3 }, kit.pack(shared(false, nil, 3, nil)))
  end)

  virtually("shares one run among overlapping calls with one key", function()
    local shared, log = logged()
    local results = assert(fanout.all({ "a", "b", "a", "a" }, shared, { stagger = 0.1 }))
    assert.same({ "start a", "start b", "end a", "end b" }, log)
    assert.same({ n = 2, "a", 1 }, results[1])
    assert.equal(results[1], results[4])
  end)

  virtually("caches nothing, neither a value nor a failure", function()
    local runs = 0
    local shared = fanout.singleflight(function()
      runs = runs + 1
      return runs > 1 and runs or nil, runs == 1 and "down" or nil
    end)
    assert.same({ nil, "down" }, { shared("k") })
    assert.same({ 2, 3 }, { shared("k"), (shared("k")) })
  end)

  virtually("gives a failure to every caller as it came, and reports nothing", function()
    local err = {}
    for raises, finish in pairs({
      [true] = kit.raise_after(0, err),
      [false] = kit.after(0, nil, err),
    }) do
      local outcomes = fanout.all_settled({ "k", "k" }, (logged(finish)))
      for index = 1, 2 do
        assert.equal(err, outcomes[index].reason)
        assert.equal(raises, outcomes[index].traceback ~= nil)
      end
    end
  end)

  virtually("goes on for the others when its first caller leaves", function()
    local shared, log = logged()
    local first = fanout.spawn(fanout.timeout, 0.3, shared, "k")
    fanout.sleep(0.1)
    assert.equal("k", shared("k")[1])
    kit.fails("timeout", first:wait())
    assert.same({ 1, { "start k", "end k" } }, { kit.elapsed(), log })
  end)

  virtually("cancels the run when its last caller leaves, which waits for the cleanup", function()
    local shared, log = logged()
    kit.fails("timeout", fanout.all({ "k", "k" }, shared, { timeout = 0.2 }))
    assert.same({ 0.7, { "start k", "stop k" } }, { kit.elapsed(), log })
  end)

  virtually(
    "starts a new run for a call that comes while the old one is being cancelled",
    function()
      local shared, log = logged()
      local first = fanout.spawn(fanout.timeout, 0.2, shared, "k")
      fanout.sleep(0.3)
      local second = fanout.spawn(shared, "k")
      kit.fails("timeout", first:wait())
      assert.equal(shared("k"), second:wait())
      assert.same({ "start k", "start k", "stop k", "end k" }, log)
    end
  )

  virtually("runs with its first caller's context, and without its deadline", function()
    local user = fanout.context()
    local shared = fanout.singleflight(function()
      return user:get(), fanout.deadline()
    end)
    assert.same({ "ann", math.huge }, { user:with("ann", fanout.timeout, 5, shared, "k") })
  end)

  virtually("raises deadlock in a run that waits for its own key, and recovers", function()
    local shared
    shared = fanout.singleflight(function(key, ...)
      return ... == nil and key or shared(...)
    end)
    assert.equal("c", shared("a", "b", "c"))
    kit.is_kind("deadlock", kit.raises(fanout.timeout, 9, shared, "a", "b", "a"))
    assert.equal("a", shared("a"))
  end)

  virtually("raises deadlock in two runs that wait for each other", function()
    local shared
    shared = fanout.singleflight(function(key)
      fanout.sleep(1)
      return shared(key == "a" and "b" or "a")
    end)
    local outcomes = fanout.all({ "a", "b" }, function(key)
      return kit.raises(shared, key).kind
    end, { timeout = 9 })
    assert.same({ "deadlock", "deadlock" }, outcomes)
  end)

  it("keeps nothing of a key afterwards", function()
    local shared, keys = fanout.singleflight(type), setmetatable({}, { __mode = "k" })
    fanout.run(function()
      local key = {}
      keys[key] = shared(key)
    end)
    kit.memory()
    assert.is_nil(next(keys))
  end)

  it("raises at the caller's line for misuse", function()
    kit.misuse(function()
      fanout.singleflight("work")
    end, "fn must be a function")
    for _, key in ipairs({ {}, { 0 / 0 } }) do
      kit.misuse(function()
        fanout.singleflight(tostring)(key[1])
      end, "key must be")
    end
  end)
end)
