local kit = require("spec.support.kit")
local script = require("spec.support.script")

local PRELUDE = [[
local fanout = require("fanout")
io.stdout:setvbuf("line")
]]

-- Starts a script and returns once it has printed "ready".
local function start(source)
  local child = script.start(PRELUDE .. source)
  assert.equal("ready", child:line())
  return child
end

local function run(source)
  return script.run(PRELUDE .. source)
end

describe("Ctrl-C", function()
  for name, wait in pairs({
    ["a waiting script"] = "fanout.sleep(1000)",
    ["a script that only yields"] = "while true do fanout.yield() end",
  }) do
    it("ends " .. name .. " at once, and runs its deferred functions", function()
      local child = start(([[
        fanout.all({ "a", "b" }, function(name)
          fanout.defer(function()
            fanout.sleep(0.001)
            print("cleaned " .. name)
          end)
          if name == "b" then
            fanout.spawn(print, "ready")
          end
          %s
        end)
        print("went on")
      ]]):format(wait))
      child:kill("INT")
      local output, status = child:wait()
      kit.contains(output, "cleaned a")
      kit.contains(output, "cleaned b")
      kit.contains(output, "interrupted")
      assert.is_nil(output:find("went on"))
      assert.equal(1, status)
    end)
  end

  -- The interpreter delivers Ctrl-C through a debug hook, which LuaJIT runs in every coroutine.
  for _, wait in ipairs({ "yield()", "sleep(0)", "run(fanout.yield)", "all({})" }) do
    it("may surface at any instruction of " .. wait .. " #uninstrumented", function()
      local output, status = run(([[
        if jit then jit.off() end
        for count = 1, 60 do
          local cleaned = false
          local ok, err = pcall(fanout.run, function()
            fanout.defer(function() cleaned = true end)
            debug.sethook(function()
              debug.sethook()
              error("interrupted", 0)
            end, "", count)
            while true do fanout.%s end
          end)
          assert(not ok and err == "interrupted" and cleaned, "at instruction " .. count)
          assert(fanout.stats().tasks == 0 and fanout.stats().timers == 0)
        end
      ]]):format(wait))
      assert.same({ "", 0 }, { output, status })
    end)
  end

  it("leaves the engine usable for a script that catches it", function()
    local child = start([[
      pcall(fanout.run, function()
        fanout.spawn(print, "ready")
        fanout.sleep(1000)
      end)
      print(fanout.stats().tasks, fanout.stats().timers, fanout.sleep(0.001))
    ]])
    child:kill("INT")
    assert.same({ "0\t0\ttrue\n", 0 }, { child:wait() })
  end)
end)

describe("signal.os", function()
  for _, name in ipairs({ "INT", "TERM" }) do
    it("aborts on SIG" .. name .. " with that name, and such a wait is no deadlock", function()
      local child = start([[
        local signal = fanout.signal.os("SIGINT", "SIGTERM")
        fanout.run(function()
          fanout.spawn(print, "ready")
          local _, err = signal:wait()
          print(err.kind, err.reason, signal.reason)
        end)
      ]])
      child:kill(name)
      assert.same({ ("aborted\tSIG%s\tSIG%s\n"):format(name, name), 0 }, { child:wait() })
    end)
  end

  it("lets a second signal kill as usual", function()
    local child = start([[
      local signal = fanout.signal.os("SIGTERM")
      print("ready")
      signal:wait()
      print("draining")
      fanout.sleep(1000)
    ]])
    child:kill("TERM")
    assert.equal("draining", child:line())
    child:kill("TERM")
    assert.same({ "", 128 + 15 }, { child:wait() })
  end)

  it("aborts every signal made for it, even one held only by a derived signal", function()
    local child = start([[
      local first = fanout.signal.any({ fanout.signal.os("SIGTERM") })
      local second = fanout.signal.os("SIGTERM")
      collectgarbage()
      collectgarbage()
      print("ready")
      first:wait()
      second:wait()
      print(first.reason, second.reason)
    ]])
    child:kill("TERM")
    assert.same({ "SIGTERM\tSIGTERM\n", 0 }, { child:wait() })
  end)

  it("stops a batch gracefully", function()
    local child = start([[
      local stop = fanout.signal.os("SIGTERM")
      local _, err = fanout.each({ 1, 2 }, function(index)
        print("ready")
        stop:wait()
        fanout.sleep(0.001)
        print("finished " .. index)
      end, { limit = 1, stop = stop })
      print(err.reason)
    ]])
    child:kill("TERM")
    assert.same({ "finished 1\nSIGTERM\n", 0 }, { child:wait() })
  end)

  it("does not keep a script alive", function()
    assert.same({ "", 0 }, { run([[fanout.run(fanout.signal.os, "SIGTERM")]]) })
  end)

  it("refuses a name that it does not know or cannot catch", function()
    for _, name in ipairs({ "SIGNOPE", "SIGKILL" }) do
      kit.misuse(function()
        require("fanout").signal.os(name)
      end, name)
    end
  end)
end)

describe("a script", function()
  it("shows the message of an uncaught engine error", function()
    local output, status = run([[assert(fanout.timeout(0.001, fanout.sleep, 10))]])
    kit.contains(output, "0.001")
    assert.equal(1, status)
  end)

  it("writes a report to stderr by default, and goes on", function()
    local output, status = run([[
      io.stdout:close()
      fanout.any({ function() error("first mirror broke") end, function() return 1 end })
    ]])
    kit.contains(output, "first mirror broke")
    kit.contains(output, "traceback")
    assert.equal(0, status)
  end)

  it("loses neither error when the on_error handler raises", function()
    local output, status = run([[
      fanout.on_error(function() error("handler broke") end)
      print((fanout.any({ function() error("entry broke") end, function() return "won" end })))
    ]])
    for _, text in ipairs({ "handler broke", "entry broke", "won" }) do
      kit.contains(output, text)
    end
    assert.equal(0, status)
  end)

  it("can close its state from inside a task, with work in flight", function()
    assert.same({ "", 7 }, {
      run([[
      local pool = fanout.pool({ limit = 1, rate = 1 })
      fanout.run(function()
        fanout.signal.timeout(100):on_abort(print)
        fanout.spawn(pool.map, pool, { 100, 100 }, fanout.sleep, { timeout = 100 })
        fanout.sleep(0.001)
        os.exit(7, true)
      end)
    ]]),
    })
  end)

  it("survives a finalizer that calls in while the state closes", function()
    assert.same({ "finalized\n", 0 }, {
      script.run([[
      local fanout, pool, controller
      local function finalize()
        pcall(fanout.sleep, 0)
        pcall(pool.run, pool, tostring, 1)
        pcall(controller.abort, controller)
        pcall(fanout.stats)
        print("finalized")
      end
      guard = newproxy and newproxy(true) or setmetatable({}, { __gc = finalize })
      getmetatable(guard).__gc = finalize
      fanout = require("fanout")
      pool, controller = fanout.pool(1), fanout.controller()
      pool:run(fanout.sleep, 0.001)
    ]]),
    })
  end)
end)

describe("loading the module again", function()
  it("keeps old objects, errors and tasks working with the new copy", function()
    assert.same({ "true\ttrue\ttrue\t0\n", 0 }, {
      run([[
      local function reload()
        for name in pairs(package.loaded) do
          if name:find("^fanout") then
            package.loaded[name] = nil
          end
        end
        collectgarbage()
        return require("fanout")
      end
      local pool, controller, err = fanout.pool(1), fanout.controller(), fanout.error("io", "old")
      local fresh = reload()
      local results = fresh.all({ 0 }, fanout.sleep, { limit = pool, signal = controller.signal })
      local slept = fanout.run(function()
        local task = fanout.spawn(fanout.sleep, 0.001)
        return reload().race({ task })
      end)
      print(results[1], slept, fresh.is_error(err, "io"), fresh.stats().tasks)
    ]]),
    })
  end)
end)
