local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local semaphore = require("ngx.semaphore")
local site = require("spec.support.resty.site")

local scene = require("spec.support.resty.scene")(before_each)
local hang, note = scene.hang, scene.note

local function note_deferred()
  fanout.defer(function(ok, err)
    note(("deferred %s %s"):format(ok, err and err.kind))
  end)
end

-- Races `loser` against an entry that wins once the upstream has the tag's request.
local function lose(loser)
  local winner = fanout.race({
    loser,
    function()
      site.seen(scene.tag, { requests = 1 })
      return "won"
    end,
  })
  assert.equal("won", winner)
end

-- Cancels `fn` once it has reached the upstream, and only later lets the upstream answer.
local function cancel_then_answer(fn)
  fanout.run(function()
    local task = fanout.spawn(fn)
    site.seen(scene.tag, { requests = 1 })
    task:abort()
    ngx.sleep(0.02)
    note("answered")
    site.release(scene.tag)
    kit.fails("aborted", task:wait())
  end)
end

describe("a task cancelled in a wait of fanout's", function()
  it("unwinds, so code after pcall runs", function()
    lose(function()
      note_deferred()
      note(select(2, pcall(hang)).kind)
    end)
    assert.same({ "cancelled", "deferred false cancelled" }, scene.events)
    site.seen(scene.tag, { aborted = 1, open = 0 })
  end)

  it("is killed if it swallows that and blocks in a cosocket", function()
    local later = site.tag()
    lose(function()
      note_deferred()
      local socket = site.connect({ tag = later, stall = "head" })
      site.seen(later, { requests = 1 })
      pcall(hang)
      note("swallowed")
      socket:receive()
      note("went on")
    end)
    assert.same({ "swallowed", "deferred false cancelled" }, scene.events)
    site.seen(later, { aborted = 1, open = 0 })
  end)
end)

describe("a task cancelled in nginx's own API", function()
  it("has its cosocket closed and its deferred functions run, but nothing after pcall", function()
    lose(function()
      note_deferred()
      pcall(site.stall, scene.tag)
      note("went on")
    end)
    assert.same({ "deferred false cancelled" }, scene.events)
    site.seen(scene.tag, { aborted = 1, open = 0 })
  end)

  for name, block in pairs({
    ["ngx.sleep"] = function()
      ngx.sleep(3600)
    end,
    ["ngx.semaphore"] = function()
      semaphore.new():wait(3600)
    end,
    ["lua-resty-redis"] = function()
      site.redis():blpop("never", 0)
    end,
  }) do
    it("is killed in " .. name, function()
      kit.fails(
        "timeout",
        fanout.timeout(0.02, function()
          note_deferred()
          pcall(block)
          note("went on")
        end)
      )
      assert.same({ "deferred false cancelled" }, scene.events)
    end)
  end

  it("leaves Redis with no blocked client", function()
    local observer = site.redis()
    local function await_blocked(count)
      return site.await(count .. " blocked clients", function()
        return assert(observer:info("clients")):find("blocked_clients:" .. count .. "\r")
      end)
    end
    assert(fanout.race({
      function()
        return fanout.all(kit.range(5), function()
          return site.redis():blpop("never", 0)
        end)
      end,
      function()
        return await_blocked(5)
      end,
    }))
    await_blocked(0)
  end)

  it("runs deferred functions last first, and lets them wait in either API", function()
    lose(function()
      fanout.defer(function()
        note(site.redis():ping())
      end)
      fanout.defer(function()
        note(assert(http.get(site.url({ body = "first" }))).body)
      end)
      site.stall(scene.tag)
    end)
    assert.same({ "first", "PONG" }, scene.events)
  end)

  it("has its children cancelled before its deferred functions run", function()
    lose(function()
      note_deferred()
      fanout.spawn(function()
        pcall(fanout.sleep, 3600)
        note("child")
      end)
      site.stall(scene.tag)
    end)
    assert.same({ "child", "deferred false cancelled" }, scene.events)
  end)

  it("gives back its pool slot", function()
    local pool = fanout.pool(1)
    lose(function()
      pool:run(site.stall, scene.tag)
    end)
    assert.equal(0, pool:stats().active)
    assert.equal("next", pool:run(kit.after(0, "next")))
  end)

  it("has its open stream closed", function()
    local streamed = site.tag()
    lose(function()
      local url = site.url({ tag = streamed, size = 64, stall = "body" })
      local response = assert(http.get(url, { stream = true }))
      site.stall(scene.tag)
      response:close()
    end)
    site.seen(streamed, { aborted = 1, open = 0 })
  end)

  it("is killed in an iterator that feeds a combinator", function()
    lose(function()
      fanout.each(function()
        return site.stall(scene.tag)
      end, note)
    end)
    assert.same({}, scene.events)
    site.seen(scene.tag, { aborted = 1, open = 0 })
  end)

  it("is killed along with 200 others", function()
    assert(fanout.race({
      function()
        fanout.each(kit.range(200), function()
          site.stall(scene.tag)
        end, { limit = 200 })
      end,
      function()
        return site.seen(scene.tag, { requests = 200 })
      end,
    }))
    site.seen(scene.tag, { aborted = 200, open = 0 })
  end)

  it("lets its request end when a sibling left a finished light thread unwaited", function()
    local body = site.call(function()
      fanout.race({
        function()
          site.stall(scene.tag)
        end,
        function()
          ngx.thread.spawn(note, "thread")
          site.seen(scene.tag, { requests = 1 })
        end,
      })
      ngx.print("ended")
    end)
    assert.same({ "ended", { "thread" } }, { body, scene.events })
  end)

  it("lets its request end when it left finished light threads unwaited itself", function()
    local body = site.call(function()
      lose(function()
        ngx.thread.wait(ngx.thread.spawn(note, "waited"))
        ngx.thread.spawn(note, "unwaited")
        ngx.thread.spawn(function()
          ngx.sleep(0.05)
          note("later")
        end)
        site.stall(scene.tag)
      end)
      ngx.print("ended")
    end)
    assert.same({ "ended", { "waited", "unwaited", "later" } }, { body, scene.events })
  end)

  it("fails with a timeout when a deferred function blocks there for too long", function()
    kit.fails(
      "timeout",
      fanout.run(function()
        fanout.defer(function()
          note("earlier")
        end)
        fanout.defer(function()
          site.stall(scene.tag)
        end, { timeout = 0.5 })
        return true
      end)
    )
    assert.same({ "earlier" }, scene.events)
    site.seen(scene.tag, { aborted = 1, open = 0 })
  end)
end)

describe("cancellation waits", function()
  it("for a shielded cosocket read", function()
    cancel_then_answer(function()
      note(fanout.shield(site.stall, scene.tag))
      ngx.sleep(3600)
    end)
    assert.same({ "answered", "ok" }, scene.events)
  end)

  it("for a subrequest", function()
    local path = site.path(function()
      note(site.stall(scene.tag))
    end)
    cancel_then_answer(function()
      note_deferred()
      ngx.location.capture(path)
      ngx.sleep(3600)
    end)
    assert.same({ "answered", "ok", "deferred false cancelled" }, scene.events)
  end)

  it("for a nested coroutine whose data arrives late, and then closes the socket", function()
    cancel_then_answer(function()
      note_deferred()
      local socket = site.connect({ tag = scene.tag, stall = "head", raw = "late\n", keep = true })
      note(coroutine.wrap(function()
        coroutine.yield(socket:receive())
      end)())
      socket:receive()
    end)
    assert.same({ "answered", "late", "deferred false cancelled" }, scene.events)
    site.seen(scene.tag, { open = 0 })
  end)
end)

describe("a task's own coroutine", function()
  it("may read a cosocket", function()
    assert.equal(
      "nested",
      fanout.run(function()
        return coroutine.wrap(site.answer)(site.connect({ body = "nested" }))
      end)
    )
  end)

  it("is part of the task: it has its context, its deadline and its cleanup", function()
    local user = fanout.context()
    local function nested()
      note_deferred()
      fanout.sleep(0.001)
      return user:get(), fanout.deadline() <= 60
    end
    local outcome = kit.pack(user:with("ada", fanout.timeout, 60, function()
      return coroutine.wrap(nested)()
    end))
    assert.same({ kit.pack("ada", true), { "deferred true nil" } }, { outcome, scene.events })
  end)

  for name, wait in pairs({
    ["a transfer"] = http.get,
    ["a combinator"] = function(url)
      return fanout.all({ url }, http.get)
    end,
  }) do
    it("is cancelled with the task while it waits in " .. name, function()
      lose(function()
        note_deferred()
        coroutine.wrap(function()
          coroutine.wrap(wait)(site.url({ tag = scene.tag, stall = "head" }))
        end)()
        note("went on")
      end)
      assert.same({ "deferred false cancelled" }, scene.events)
      site.seen(scene.tag, { aborted = 1, open = 0 })
    end)
  end

  it("may shield a wait", function()
    cancel_then_answer(function()
      coroutine.wrap(function()
        note(fanout.shield(http.get, site.url({ tag = scene.tag, stall = "head" })).body)
      end)()
    end)
    assert.same({ "answered", "ok" }, scene.events)
  end)

  it("survives a collection while it waits", function()
    local values = fanout.all({
      function()
        return select(2, coroutine.resume(coroutine.create(kit.after(0.01, "kept"))))
      end,
      kit.memory,
    })
    assert.equal("kept", values[1])
  end)

  it("takes part in the detection of pool deadlocks", function()
    local pool = fanout.pool(1)
    kit.is_kind(
      "deadlock",
      pool:run(function()
        return coroutine.wrap(function()
          return select(2, pcall(pool.run, pool, fanout.yield))
        end)()
      end)
    )
  end)

  it("fails the task when it raises inside coroutine.wrap", function()
    local err = kit.raises(fanout.all, {
      kit.after(3600),
      function()
        note_deferred()
        coroutine.wrap(function()
          ngx.sleep(0.001)
          error("from the wrap")
        end)()
      end,
    })
    kit.contains(err, "coroutine.wrap")
    site.logged("from the wrap")
    assert.equal(1, #scene.events)
  end)
end)
