-- Deferred functions run once, however their request ends.
local fanout = require("fanout")
local kit = require("spec.support.kit")
local site = require("spec.support.resty.site")

local scene = require("spec.support.resty.scene")(before_each)
local hang, note = scene.hang, scene.note

local function await_events(expected)
  site.await(#expected .. " events", function()
    return scene.events[#expected]
  end)
  site.await_idle()
  assert.same(expected, scene.events)
end

local function leave(handler)
  local client = site.open(handler)
  site.seen(scene.tag, { requests = 1 })
  client:close()
end

-- Each runs the work in a request, and ends that once the upstream has heard from the work.
local endings = { ["a disconnect"] = leave }

local function end_beside(fn, argument)
  return function(work)
    site.call(function()
      fanout.all({
        work,
        function()
          site.seen(scene.tag, { requests = 1 })
          fn(argument)
        end,
      })
    end)
  end
end

endings["ngx.exit"] = end_beside(ngx.exit, 403)
endings["ngx.redirect"] = end_beside(ngx.redirect, "/elsewhere")
endings["ngx.exec to a location with no Lua"] = end_beside(ngx.exec, "/plain")

endings["an uncaught error"] = function(work)
  site.may_log("on purpose")
  site.call(function()
    ngx.thread.spawn(work)
    site.seen(scene.tag, { requests = 1 })
    error("on purpose")
  end)
end

endings["ngx.thread.kill"] = function(work)
  site.call(function()
    local thread = ngx.thread.spawn(work)
    site.seen(scene.tag, { requests = 1 })
    assert(ngx.thread.kill(thread))
  end)
end

for name, finish in pairs(endings) do
  describe("after " .. name .. ",", function()
    it("a Redis lock is released", function()
      finish(function()
        fanout.run(function()
          assert(site.redis():set(scene.tag, "held"))
          fanout.defer(function()
            note(site.redis():del(scene.tag))
          end)
          hang()
        end)
      end)
      await_events({ 1 })
      assert.equal(0, site.redis():exists(scene.tag))
    end)

    it("they run inner first and last first, as cancelled, with their context", function()
      local user = fanout.context()
      local function defer(label)
        fanout.defer(function(ok, err)
          fanout.sleep(0.001)
          note(("%s %s %s %s %s"):format(label, ok, err.kind, user:get(), ngx.ctx.tag))
        end)
      end
      finish(function()
        ngx.ctx.tag = "ctx"
        user:with("ada", function()
          defer("first")
          defer("second")
          fanout.run(function()
            defer("inner")
            hang()
          end)
        end)
      end)
      local rest = " false cancelled ada ctx"
      await_events({ "inner" .. rest, "second" .. rest, "first" .. rest })
    end)

    it("a call in a coroutine of the handler's or of a task's is released", function()
      -- A task thread that outlives its caller raises, and nothing catches that in coroutine.wrap.
      if name == "ngx.thread.kill" then
        site.may_log("lua user thread aborted")
        site.may_log("the thread that made the call was killed")
      end
      local function nested()
        fanout.defer(function()
          note("deferred")
        end)
        coroutine.wrap(kit.after(0.2))()
      end
      local function handler()
        fanout.all({ nested, hang })
      end
      finish(function()
        coroutine.wrap(handler)()
      end)
      await_events({ "deferred" })
      site.seen(scene.tag, { aborted = 1, open = 0 })
      -- A wait that was left pending would crash the worker when its semaphore is next posted.
      assert(fanout.all(kit.copies(8, kit.after(0.001))))
    end)

    it("a pool's slot is held until they have run", function()
      local pool, gate = fanout.pool(1), fanout.future()
      finish(function()
        pool:run(function()
          fanout.defer(function()
            note(pool:stats().active)
            gate:resolve()
          end)
          hang()
        end)
      end)
      gate:wait()
      assert.equal("next", pool:run(kit.after(0, "next")))
      await_events({ 1 })
    end)
  end)
end

describe("deferred functions", function()
  it("go on when one of them calls ngx.exit", function()
    site.call(function()
      fanout.run(function()
        for index = 1, 3 do
          fanout.defer(function()
            note(index)
            ngx.exit(204)
          end)
        end
      end)
    end)
    await_events({ 3, 2, 1 })
  end)

  it("report what they raise after their request has died", function()
    site.call(function()
      fanout.run(function()
        fanout.defer(kit.raise_after(0, "no unlock"))
        ngx.exit(204)
      end)
    end)
    site.await_idle()
    assert.same({ "no unlock" }, kit.reported())
  end)

  it("of 500 requests that die together all run, each with its own ngx.ctx", function()
    local gate, clients, started = fanout.future(), {}, 0
    for index = 1, 500 do
      clients[index] = site.open(function()
        ngx.ctx.index = index
        fanout.run(function()
          fanout.defer(function()
            started = started + 1
            gate:wait()
            scene.events[index] = ngx.ctx.index
          end, { timeout = 60 })
          ngx.exit(204)
        end)
      end)
    end
    for _, client in ipairs(clients) do
      site.answer(client)
    end
    site.await("all to start", function()
      return started == 500
    end)
    gate:resolve()
    await_events(kit.range(500))
  end)
end)

describe("a disconnect is an ordinary cancellation:", function()
  it(
    "tasks unwind in their request, with its cosockets, and the handler goes no further",
    function()
      leave({
        content = function()
          pcall(fanout.run, function()
            local redis = site.redis()
            fanout.defer(function()
              note(redis:ping() .. ngx.var.uri)
            end)
            note(select(2, pcall(hang)).reason)
          end)
          note("went on")
        end,
        log = function()
          note(ngx.status)
        end,
      })
      await_events({ "the client left", "PONG/site", 499 })
    end
  )

  it("shielded work finishes", function()
    leave(function()
      fanout.all({
        kit.hang(scene.events, "sibling"),
        function()
          note(fanout.shield(hang).body)
        end,
      })
    end)
    site.await("the sibling's cleanup", function()
      return scene.events[1]
    end)
    site.release(scene.tag)
    await_events({ "sibling", "ok" })
  end)

  it("a deferred function that has begun finishes", function()
    leave(function()
      ngx.thread.spawn(fanout.run, kit.hang(scene.events, "other call"))
      fanout.run(function()
        fanout.defer(function()
          note(hang().body)
        end)
      end)
    end)
    site.await("the other call's cleanup", function()
      return scene.events[1]
    end)
    site.release(scene.tag)
    await_events({ "other call", "ok" })
  end)

  it("also after the request's body has been read", function()
    leave(function()
      fanout.run(function()
        ngx.req.read_body()
        note(select(2, pcall(hang)).kind)
      end)
    end)
    await_events({ "cancelled" })
  end)
end)

describe("the program's own ngx.on_abort", function()
  it("may be registered after a call, and decides what a disconnect does", function()
    leave(function()
      fanout.run(fanout.yield)
      assert(ngx.on_abort(function()
        note("heard")
      end))
      note(fanout.run(hang).body)
    end)
    site.await("the callback", function()
      return scene.events[1]
    end)
    site.release(scene.tag)
    await_events({ "heard", "ok" })
  end)

  it("may end the request, and deferred functions still run", function()
    leave(function()
      assert(ngx.on_abort(function()
        note("heard")
        ngx.exit(499)
      end))
      fanout.all({ kit.hang(scene.events, "deferred"), hang })
    end)
    await_events({ "heard", "deferred" })
  end)
end)
