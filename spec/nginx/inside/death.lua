local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local site = require("spec.support.resty.site")

local tag, pool, controller, events

before_each(function()
  tag, pool, controller, events = site.tag(), fanout.pool(2), fanout.controller(), {}
end)

local function note(event)
  table.insert(events, event)
end

local function hang()
  return http.get(site.url({ tag = tag, stall = "head" }))
end

-- Holds one of everything: two transfers in slots, a place in the queue, a cosocket, a timer and a
-- listener. Whatever it runs after the upstream has had three requests shows in `events`.
local function hold_everything()
  local function guarded(fn, ...)
    fanout.spawn(function(...)
      fanout.defer(function()
        note("deferred")
      end)
      pcall(fn, ...)
      note("went on")
    end, ...)
  end
  controller.signal:on_abort(function()
    note("listener")
  end)
  for _ = 1, 3 do
    guarded(pool.run, pool, hang)
  end
  guarded(site.stall, tag)
  guarded(fanout.sleep, 3600)
  guarded(fanout.with, controller.signal, fanout.sleep, 3600)
end

-- Each of the six deferred functions runs once, and `also` counts any other events.
local function assert_released(also)
  site.seen(tag, { requests = 3, aborted = 3, open = 0 })
  site.await_idle()
  assert.same({ tasks = 0, timers = 0, transfers = 0, listeners = 0 }, fanout.stats())
  assert.same({ 0, 0 }, { pool:stats().active, pool:stats().queued })
  controller:abort()
  assert.equal("next", pool:run(kit.after(0.002, "next")))
  local counts, expected = {}, also or {}
  for _, event in ipairs(events) do
    counts[event] = (counts[event] or 0) + 1
  end
  expected.deferred = 6
  assert.same(expected, counts)
end

local function once_held(fn, ...)
  site.seen(tag, { requests = 3 })
  return fn(...)
end

local function uncaught()
  site.may_log("on purpose")
  error("on purpose")
end

describe("a request that dies releases everything and runs its deferred functions:", function()
  for _, phase in ipairs({ "rewrite", "access", "content" }) do
    it("a disconnect in " .. phase, function()
      local client = site.open({
        [phase] = function()
          fanout.run(hold_everything)
        end,
      })
      once_held(client.close, client)
      -- All unwind but the one in a cosocket.
      assert_released({ ["went on"] = 5 })
    end)

    it("ngx.exit from a task in " .. phase, function()
      local _, status = site.call({
        [phase] = function()
          fanout.run(function()
            hold_everything()
            once_held(ngx.exit, 403)
          end)
        end,
      })
      assert.equal(403, status)
      assert_released()
    end)
  end

  it("ngx.exit from a task in a timer", function()
    assert(ngx.timer.at(0, function()
      fanout.run(function()
        hold_everything()
        once_held(ngx.exit, ngx.OK)
      end)
    end))
    assert_released()
  end)

  it("ngx.exit from a task in a subrequest, whose parent goes on", function()
    local response = ngx.location.capture(site.path(function()
      fanout.run(function()
        hold_everything()
        once_held(ngx.exit, 403)
      end)
    end))
    assert.equal(403, response.status)
    assert_released()
  end)

  it("ngx.exit(ngx.OK) from a task, which ends only its phase", function()
    local body = site.call({
      access = function()
        fanout.run(function()
          hold_everything()
          once_held(ngx.exit, ngx.OK)
        end)
      end,
      content = function()
        ngx.print(fanout.timeout(10, pool.run, pool, kit.after(0.001, "content")))
      end,
    })
    assert.equal("content", body)
    assert_released()
  end)

  it("ngx.redirect from a task", function()
    local _, status = site.call(function()
      fanout.run(function()
        hold_everything()
        once_held(ngx.redirect, "/elsewhere")
      end)
    end)
    assert.equal(302, status)
    assert_released()
  end)

  it("ngx.exec from a task", function()
    local target = site.path(function()
      ngx.print(fanout.run(kit.after(0.002, "target")))
    end)
    local body = site.call(function()
      fanout.run(function()
        hold_everything()
        once_held(ngx.exec, target)
      end)
    end)
    assert.equal("target", body)
    assert_released()
  end)

  it("ngx.exec to a handler that needs the slots it held", function()
    local target = site.path(function()
      ngx.print(fanout.timeout(10, pool.run, pool, kit.after(0.001, "target")))
    end)
    local body = site.call(function()
      fanout.run(function()
        hold_everything()
        once_held(ngx.exec, target)
      end)
    end)
    assert.equal("target", body)
    assert_released()
  end)

  it("an uncaught error beside a light thread that waits", function()
    local _, status = site.call(function()
      ngx.thread.spawn(fanout.run, hold_everything)
      once_held(uncaught)
    end)
    assert.equal(500, status)
    assert_released()
  end)

  it("ngx.exit while a deferred function waits", function()
    site.call(function()
      ngx.thread.spawn(once_held, ngx.exit, 403)
      fanout.run(function()
        fanout.defer(function()
          note("earlier deferred")
        end)
        fanout.defer(function()
          fanout.run(hold_everything)
        end)
      end)
    end)
    assert_released({ ["earlier deferred"] = 1 })
  end)

  it("ngx.exit during shielded work", function()
    site.call(function()
      ngx.thread.spawn(once_held, ngx.exit, 403)
      fanout.run(fanout.shield, fanout.run, hold_everything)
    end)
    assert_released()
  end)
end)

describe("a dead request", function()
  it("has both upstreams of its fan-out see their sockets close", function()
    local other = site.tag()
    local client = site.open(function()
      local urls =
        { site.url({ tag = tag, stall = "head" }), site.url({ tag = other, stall = "body" }) }
      fanout.all(urls, http.get)
    end)
    site.seen(tag, { stalled = 1 })
    site.seen(other, { stalled = 1 })
    client:close()
    site.seen(tag, { aborted = 1, open = 0 })
    site.seen(other, { aborted = 1, open = 0 })
  end)

  it("passes its slot to the request that waits for it", function()
    pool:resize(1)
    local holder = site.open(function()
      pool:run(hang)
    end)
    site.seen(tag, { requests = 1 })
    local waiter = site.open(function()
      ngx.print(pool:run(kit.after(0, "got it")))
    end)
    site.await("the waiter to queue", function()
      return pool:stats().queued == 1
    end)
    holder:close()
    assert.equal("got it", (site.answer(waiter)))
  end)

  it("passes on a slot that it was given just before it died", function()
    pool:resize(1)
    local body = site.call(function()
      fanout.run(function()
        pool:run(function()
          ngx.thread.spawn(pool.run, pool, note, "started")
          site.await("the waiter to queue", function()
            return pool:stats().queued == 1
          end)
        end)
        ngx.print("exit")
        ngx.exit(200)
      end)
    end)
    assert.equal("exit", body)
    assert.equal("next", fanout.timeout(10, pool.run, pool, kit.after(0, "next")))
  end)

  it("fails another request's wait for one of its tasks", function()
    local task
    local client = site.open(function()
      fanout.run(function()
        task = fanout.spawn(hang)
      end)
    end)
    site.seen(tag, { requests = 1 })
    client:close()
    local value, err = task:wait({ timeout = 10 })
    assert.is_nil(value)
    assert.is_true(fanout.is_error(err) and err.kind ~= "timeout", tostring(err))
    assert.is_true(task:done())
  end)

  it("does not leave a breaker half open when it was the probe", function()
    local breaker = fanout.breaker({ failures = 1, cooldown = 0.01 })
    breaker:run(kit.after(0, nil, "down"))
    fanout.sleep(0.02)
    local client = site.open(function()
      breaker:run(hang)
    end)
    site.seen(tag, { requests = 1 })
    client:close()
    site.await("a new probe", function()
      return breaker:run(kit.after(0, "up"))
    end)
    assert.equal("closed", breaker:state())
  end)
end)

describe("what a handler makes outside any task", function()
  local function listen_and_stream()
    controller.signal:on_abort(note)
    local url = site.url({ tag = tag, size = 64, stall = "body" })
    -- Kept reachable, so that the collector cannot be what closes it.
    events.stream = assert(http.get(url, { stream = true }))
  end

  local function assert_gone()
    site.seen(tag, { aborted = 1, open = 0 })
    controller:abort("late")
    assert.is_nil(events[1])
  end

  it("is released when the request ends", function()
    site.call(listen_and_stream)
    assert_gone()
  end)

  it("is released when the client leaves", function()
    local client = site.open(function()
      listen_and_stream()
      ngx.sleep(3600)
    end)
    site.await("the stream", function()
      return events.stream
    end)
    client:close()
    assert_gone()
  end)

  it("is released when a timer ends", function()
    assert(ngx.timer.at(0, listen_and_stream))
    assert_gone()
  end)

  it("is released even if the request never waited", function()
    site.call(function()
      controller.signal:on_abort(note)
    end)
    controller:abort("late")
    assert.same({}, events)
  end)

  it("lasts while the request does, from one phase to the next", function()
    local body = site.call({
      access = listen_and_stream,
      content = function()
        controller:abort("in time")
        site.release(tag)
        local size = 0
        for chunk in events.stream.read, events.stream do
          size = size + #chunk
        end
        ngx.print(size)
      end,
    })
    assert.same({ "64", "in time" }, { body, events[1] })
  end)
end)

describe("a disconnect", function()
  it("runs deferred functions when ngx.on_abort aborts a controller", function()
    local client = site.open(function()
      assert(ngx.on_abort(function()
        controller:abort("client left")
      end))
      local _, err = fanout.with(controller.signal, function()
        fanout.defer(function()
          fanout.sleep(0.001)
          note("deferred")
        end)
        hang()
      end)
      note(err.reason)
    end)
    site.seen(tag, { requests = 1 })
    client:close()
    site.await("the handler to end", function()
      return events[2]
    end)
    assert.same({ "deferred", "client left" }, events)
    site.seen(tag, { aborted = 1, open = 0 })
  end)

  it("goes unseen without lua_check_client_abort", function()
    local client = site.open(function()
      note(assert(hang()).body)
    end, "/unwatched")
    site.seen(tag, { requests = 1 })
    client:close()
    ngx.sleep(0.02)
    site.release(tag)
    site.await("the handler to end", function()
      return events[1]
    end)
    assert.same({ "ok" }, events)
  end)
end)

describe("a caller that is a light thread and gets killed", function()
  local function kill_caller()
    local thread = ngx.thread.spawn(function()
      pool:map({ 1, 2, 3 }, hang)
      note("went on")
    end)
    site.seen(tag, { requests = 2 })
    assert(ngx.thread.kill(thread))
  end

  local function assert_freed()
    site.seen(tag, { requests = 2, aborted = 2, open = 0 })
    site.await_idle()
    assert.equal(0, pool:stats().active)
    assert.same({}, events)
  end

  it("lets the request end, which releases its work", function()
    local body = site.call(function()
      kill_caller()
      ngx.print("ended")
    end)
    assert.equal("ended", body)
    assert_freed()
  end)

  it("has its work released while the request goes on", function()
    kill_caller()
    assert_freed()
    assert.equal("next", pool:run(kit.after(0.001, "next")))
  end)

  it("lets the request end when it is killed just as its last task ends", function()
    local body = site.call(function()
      local ending = require("ngx.semaphore").new()
      local thread = ngx.thread.spawn(fanout.run, function()
        ngx.sleep(0.001)
        ending:post()
      end)
      assert(ending:wait(10))
      ngx.thread.kill(thread)
      ngx.print("ended")
    end)
    assert.equal("ended", body)
  end)

  -- Only a thread's parent may kill it, and the parent is gone.
  it(
    "gives its slots back at once, and lets the request end when a task's cosocket returns",
    function()
      local client = site.open(function()
        local thread = ngx.thread.spawn(pool.run, pool, site.stall, tag)
        site.seen(tag, { requests = 1 })
        assert(ngx.thread.kill(thread))
        ngx.print("ended")
      end)
      site.seen(tag, { requests = 1 })
      site.await_idle()
      assert.equal(0, pool:stats().active)
      site.release(tag)
      assert.equal("ended", (site.answer(client)))
    end
  )

  it("is not woken by a transfer that ends later", function()
    local body = site.call(function()
      local thread = ngx.thread.spawn(hang)
      site.seen(tag, { requests = 1 })
      assert(ngx.thread.kill(thread))
      site.release(tag)
      ngx.print(assert(http.get(site.url({ delay = 0.02 }))).body)
    end)
    assert.equal("ok", body)
    site.await_idle()
  end)
end)
