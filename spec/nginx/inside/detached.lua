-- Detached tasks are kept apart, even when there are more of them than nginx has timers.
local fanout = require("fanout")
local kit = require("spec.support.kit")
local site = require("spec.support.resty.site")

-- As a module that was loaded before fanout holds it.
local exit = ngx.exit

--- Detaches `fn(index, pause)` that many times. `pause()` returns once all have called it.
local function crowd(count, fn)
  local gate, arrived, tasks = fanout.future(), 0, {}
  local function pause()
    arrived = arrived + 1
    if arrived == count then
      gate:resolve()
    end
    gate:wait()
  end
  for index = 1, count do
    tasks[index] = fanout.detach(fn, index, pause)
  end
  return tasks
end

for _, count in ipairs({ 200, 2000 }) do
  describe(("each of %d detached tasks"):format(count), function()
    it("has its own ngx.ctx, which starts empty", function()
      local tasks = crowd(count, function(index, pause)
        assert(next(ngx.ctx) == nil)
        if index % 2 == 0 then
          ngx.ctx = {}
        end
        ngx.ctx.index = index
        pause()
        return ngx.ctx.index
      end)
      assert.same(kit.range(count), assert(fanout.all(tasks)))
    end)

    it("ends only itself by ngx.exit, and runs its deferred functions", function()
      local cleaned = 0
      local tasks = crowd(count, function(index, pause)
        fanout.defer(function()
          cleaned = cleaned + 1
        end)
        pause()
        if index % 2 == 0 then
          exit(ngx.OK)
        end
        fanout.sleep(0.01)
        return index
      end)
      for index, task in ipairs(tasks) do
        if index % 2 == 0 then
          kit.fails("aborted", task:wait())
        else
          assert.equal(index, task:wait())
        end
      end
      assert.equal(count, cleaned)
    end)
  end)
end

describe("a detached task in a crowd", function()
  it("shares its ngx.ctx with its children, coroutines and light threads", function()
    local tasks = crowd(200, function(index, pause)
      ngx.ctx.index = index
      pause()
      local function read()
        ngx.sleep(0.001)
        return ngx.ctx.index
      end
      local nested = coroutine.wrap(read)
      local _, threaded = ngx.thread.wait(ngx.thread.spawn(read))
      return (fanout.run(read) + nested() + threaded) / 3
    end)
    assert.same(kit.range(200), assert(fanout.all(tasks)))
  end)

  it("leaves its ngx.ctx to a light thread that outlives it", function()
    local seen, count = {}, 0
    assert(fanout.all(crowd(200, function(index, pause)
      ngx.ctx.index = index
      pause()
      ngx.thread.spawn(function()
        ngx.sleep(0.02)
        seen[index], count = ngx.ctx.index, count + 1
      end)
    end)))
    site.await("the threads", function()
      return count == 200
    end)
    assert.same(kit.range(200), seen)
  end)

  it("has the directives of the location that started it", function()
    local gate = fanout.future()
    for _ = 1, 100 do
      fanout.detach(gate.wait, gate)
    end
    local url, task = site.url({ stall = "head", tag = site.tag() }), nil
    site.answer(site.open(function()
      task = fanout.detach(function()
        local socket = ngx.socket.tcp()
        assert(socket:connect("127.0.0.1", tonumber(url:match(":(%d+)"))))
        return (select(2, socket:receive()))
      end)
    end, "/impatient"))
    assert.equal("timeout", task:wait({ timeout = 10 }))
    gate:resolve()
    site.await_idle()
  end)

  it("changes nothing for a request or a plain timer", function()
    assert(fanout.all(crowd(100, function(_, pause)
      pause()
    end)))
    local body, status = site.call({
      access = function()
        ngx.ctx = { user = "ada" }
      end,
      content = function()
        ngx.status = 201
        ngx.print(ngx.ctx.user)
        ngx.exit(201)
        ngx.print(" went on")
      end,
    })
    assert.same({ "ada", 201 }, { body, status })
    local steps = {}
    assert(ngx.timer.at(0, function()
      steps[1] = next(ngx.ctx) == nil
      pcall(ngx.exit, ngx.OK)
      steps[2] = "went on"
    end))
    site.await("the timer", function()
      return steps[1]
    end)
    assert.same({ true }, steps)
  end)
end)
