local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local site = require("spec.support.resty.site")

local scene = require("spec.support.resty.scene")(before_each)
local hang = scene.hang

describe("the requests of a worker", function()
  it("are bounded together by one pool", function()
    local pool, clients = fanout.pool(3), {}
    for index = 1, 10 do
      clients[index] = site.open(function()
        ngx.print(#assert(pool:map(kit.range(4), function()
          return http.get(site.url({ tag = scene.tag, after = 3, delay = 0.002 }))
        end)))
      end)
    end
    for _, client in ipairs(clients) do
      assert.equal("4", (site.answer(client)))
    end
    assert.equal(3, site.seen(scene.tag, { answered = 40 }).peak)
  end)

  it("fan out to Redis over no more connections than the pool has slots", function()
    local pool, connections = fanout.pool(4), {}
    local counts = assert(pool:map(kit.range(200), function()
      local client = site.redis()
      connections[assert(client:client("id"))] = true
      local count = assert(client:incr(scene.tag))
      assert(client:set_keepalive())
      return count
    end))
    table.sort(counts)
    assert.same(kit.range(200), counts)
    assert.equal(4, require("table.nkeys")(connections))
  end)

  for _, phase in ipairs({ "content", "log" }) do
    it("are cancelled by a signal that another aborts in " .. phase, function()
      local controller, clients = fanout.controller(), {}
      for index, work in ipairs({ hang, site.stall }) do
        clients[index] = site.open(function()
          local _, err = fanout.with(controller.signal, work, scene.tag)
          ngx.print(err.kind, " ", err.reason)
        end)
      end
      site.seen(scene.tag, { requests = 2 })
      site.call({
        [phase] = function()
          controller:abort("drain")
        end,
      })
      for _, client in ipairs(clients) do
        assert.equal("aborted drain", (site.answer(client)))
      end
      site.seen(scene.tag, { aborted = 2, open = 0 })
    end)
  end

  it("wait for a future that another resolves, which is no deadlock", function()
    local future = fanout.future()
    local client = site.open(function()
      ngx.print(fanout.run(future.wait, future))
    end)
    site.await("the request to wait", function()
      return fanout.stats().tasks > 0
    end)
    ngx.sleep(0.02)
    future:resolve("resolved")
    assert.equal("resolved", (site.answer(client)))
  end)

  it("pass values through a channel, and one that leaves takes none", function()
    local channel = fanout.channel()
    local leaver = site.open(function()
      fanout.all({ hang, channel.receive }, function(fn)
        return fn(channel)
      end)
    end)
    site.seen(scene.tag, { requests = 1 })
    local reader = site.open(function()
      for value in channel:items() do
        ngx.print(value)
      end
    end)
    leaver:close()
    site.seen(scene.tag, { aborted = 1 })
    for _, value in ipairs({ "a", "b", "c" }) do
      assert(channel:send(value))
    end
    channel:close()
    assert.equal("abc", (site.answer(reader)))
  end)

  it("get a deadlock error when each holds a slot and waits for another", function()
    local pool, clients, bodies = fanout.pool(2), {}, {}
    for index = 1, 2 do
      clients[index] = site.open(function()
        local ok, result = pcall(pool.run, pool, function()
          site.answer(site.connect({ tag = scene.tag, after = 2 }))
          return pool:run(kit.after(0, "ran"))
        end)
        ngx.print(ok and result or result.kind)
      end)
    end
    for index, client in ipairs(clients) do
      bodies[index] = site.answer(client)
    end
    table.sort(bodies)
    assert.same({ "deadlock", "ran" }, bodies)
  end)

  it("are served while 1,000 transfers hang", function()
    local client = site.open(function()
      fanout.each(kit.range(1000), function()
        return hang()
      end, { limit = 1000 })
    end)
    site.seen(scene.tag, { stalled = 1000 })
    for _ = 1, 50 do
      local body = site.call(function()
        ngx.print(assert(http.get(site.url({ body = "served" }))).body)
      end)
      assert.equal("served", body)
    end
    assert.equal(1000, fanout.stats().transfers)
    client:close()
    site.seen(scene.tag, { aborted = 1000, open = 0 })
  end)

  it("are served while one of them only ever yields", function()
    local spinning = true
    local client = site.open(function()
      fanout.each({ 1, 2 }, function()
        while spinning do
          fanout.yield()
        end
      end)
      ngx.print("stopped")
    end)
    site.await("the request to spin", function()
      return fanout.stats().tasks > 0
    end)
    site.call(function()
      spinning = false
    end)
    assert.equal("stopped", (site.answer(client)))
  end)

  it("do not wake the worker while they wait", function()
    local function wakes()
      local status = require("spec.support.process").read("/proc/self/status")
      return tonumber(status:match("\nvoluntary_ctxt_switches:%s*(%d+)"))
    end
    local client = site.open(function()
      fanout.all({ hang, kit.after(3600) })
    end)
    site.seen(scene.tag, { stalled = 1 })
    local before, cpu = wakes(), os.clock()
    ngx.sleep(0.3)
    assert.is_true(wakes() - before < 10)
    assert.is_true(os.clock() - cpu < 0.1)
    client:close()
    site.seen(scene.tag, { open = 0 })
  end)
end)

describe("detach", function()
  after_each(site.await_idle)

  it("runs in a timer, with its arguments", function()
    local task = fanout.detach(function(...)
      return ngx.get_phase(), ...
    end, 1, nil, 3)
    assert.same(kit.pack("timer", 1, nil, 3), kit.pack(task:wait()))
  end)

  it("outlives its request, and any number of others may wait for it", function()
    local task, clients = nil, {}
    site.call(function()
      fanout.run(function()
        task = fanout.detach(hang)
      end)
    end)
    for index = 1, 3 do
      clients[index] = site.open(function()
        ngx.print(assert(task:wait()).body)
      end)
    end
    site.seen(scene.tag, { requests = 1 })
    site.release(scene.tag)
    for _, client in ipairs(clients) do
      assert.equal("ok", (site.answer(client)))
    end
  end)

  it("survives the death of a request that waits for it", function()
    local task
    local client = site.open(function()
      task = fanout.detach(hang)
      fanout.all({ task, hang })
    end)
    site.seen(scene.tag, { requests = 2 })
    client:close()
    site.seen(scene.tag, { aborted = 1 })
    site.release(scene.tag)
    assert.equal("ok", assert(task:wait()).body)
  end)

  it("is aborted from another request, even in a cosocket", function()
    local cleaned
    local task = fanout.detach(function()
      fanout.defer(function()
        cleaned = true
      end)
      site.stall(scene.tag)
    end)
    site.seen(scene.tag, { requests = 1 })
    site.call(function()
      task:abort("enough")
    end)
    assert.equal("enough", kit.fails("aborted", task:wait()).reason)
    assert.is_true(cleaned)
    site.seen(scene.tag, { aborted = 1, open = 0 })
  end)

  it("never runs if it is aborted before its timer", function()
    local ran = false
    local task = fanout.detach(function()
      ran = true
    end)
    task:abort()
    kit.fails("aborted", task:wait())
    ngx.sleep(0.002)
    assert.is_false(ran)
  end)

  it("reports a failure that nobody collects", function()
    fanout.detach(kit.raise_after(0.001, "raised"))
    fanout.detach(kit.after(0.002, nil, "returned"))
    site.await_idle()
    local reported = kit.reported()
    table.sort(reported)
    assert.same({ "raised", "returned" }, reported)
  end)

  it("loses no task to nginx's limits on timers", function()
    local gate, tasks = fanout.future(), {}
    for index = 1, 1500 do
      tasks[index] = fanout.detach(function()
        gate:wait()
        return index
      end)
    end
    ngx.sleep(0.01)
    gate:resolve()
    assert.same(kit.range(1500), assert(fanout.all(tasks, { timeout = 10 })))
  end)

  it("is not ended by another detached task's ngx.exit", function()
    local survivor = fanout.detach(hang)
    local quitter = fanout.detach(function()
      site.seen(scene.tag, { requests = 1 })
      ngx.exit(ngx.OK)
    end)
    site.await("the exit", function()
      return quitter:done()
    end)
    site.release(scene.tag)
    assert.equal("ok", assert(survivor:wait()).body)
  end)
end)
