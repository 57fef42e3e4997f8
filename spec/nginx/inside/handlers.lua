-- What one handler or request must not do to the next.
local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local site = require("spec.support.resty.site")

describe("a task that leaves its handler before it ever waits", function()
  it("does not disturb the next handler", function()
    local slept
    local body = site.call({
      access = function()
        fanout.run(function()
          ngx.exit(ngx.OK)
        end)
      end,
      content = function()
        local start = fanout.now()
        ngx.sleep(0.05)
        slept = fanout.now() - start
        ngx.print(fanout.run(kit.after(0.001, "content")))
      end,
    })
    assert.equal("content", body)
    assert.is_true(slept > 0.02)
  end)

  it("gives its slot back before the next handler asks", function()
    local pool = fanout.pool({ limit = 1, max_queue = 0 })
    local target = site.path(function()
      ngx.print(tostring(pool:run(kit.after(0, "target"))))
    end)
    local body = site.call(function()
      pool:run(function()
        ngx.exec(target)
      end)
    end)
    assert.equal("target", body)
  end)
end)

describe("a listener", function()
  it("gets an error for a cosocket, and the worker goes on", function()
    local controller = fanout.controller()
    controller.signal:on_abort(function()
      site.connect({})
    end)
    controller:abort()
    assert.is_true(fanout.sleep(0.02))
    kit.contains(kit.reported()[1], "no request")
  end)

  it("may use coroutines, and detach a task", function()
    local controller, task = fanout.controller(), nil
    controller.signal:on_abort(function()
      task = fanout.detach(kit.after(0.001, coroutine.wrap(coroutine.yield)("value")))
    end)
    controller:abort()
    assert.equal("value", task:wait())
  end)

  it("may detach a task when a timeout calls it, and lends it no ngx.ctx", function()
    local task
    ngx.ctx.secret = true
    fanout.signal.timeout(0.001):on_abort(function()
      task = fanout.detach(function()
        return next(ngx.ctx) == nil
      end)
    end)
    site.await("the listener", function()
      return task
    end)
    assert.is_true(task:wait())
  end)

  it("cannot write to the client of the request that aborts", function()
    local controller = fanout.controller()
    controller.signal:on_abort(function()
      ngx.print("private")
    end)
    local body = site.call(function()
      controller:abort()
      ngx.print("own")
    end)
    assert.equal("own", body)
    assert.equal(1, #kit.reported())
  end)
end)

describe("a handler that only yields", function()
  it("lets the worker run its timers", function()
    local task, deadline = fanout.detach(fanout.yield), fanout.now() + 5
    while not task:done() and fanout.now() < deadline do
      fanout.yield()
    end
    assert.is_true(task:done())
  end)
end)

describe("a detached task", function()
  it("hands its stream to whoever waits for it", function()
    local res = assert(fanout.detach(http.get, site.url({ size = 1e6 }), { stream = true }):wait())
    ngx.sleep(0.01)
    local size = 0
    for chunk in res.read, res do
      size = size + #chunk
    end
    assert.equal(1e6, size)
  end)

  it("has its failure reported although the request that started it exits", function()
    site.call(function()
      fanout.run(function()
        local task = fanout.detach(kit.after(0, nil, "refused"))
        repeat
          fanout.sleep(0.001)
        until task:done()
        ngx.exit(204)
      end)
    end)
    assert.equal(
      "refused",
      site.await("the report", function()
        return kit.reported()[1]
      end)
    )
  end)
end)

describe("a pool deadlock", function()
  it("is found when a timer completes it", function()
    local pool = fanout.pool(2)
    local function nested()
      return pool:run(fanout.yield)
    end
    local options = { limit = pool, stagger = 0.02 }
    kit.is_kind("deadlock", kit.raises(pool.run, pool, fanout.all, { 1, 2 }, nested, options))
  end)
end)
