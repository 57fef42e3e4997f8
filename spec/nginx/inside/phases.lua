local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local site = require("spec.support.resty.site")

-- Waits on a timer, a transfer and a cosocket at once.
local function mixed_work()
  return table.concat(assert(fanout.all({
    kit.after(0.002, "a"),
    function()
      return assert(http.get(site.url({ body = "b" }))).body
    end,
    function()
      return (site.answer(site.connect({ body = "c" })))
    end,
  })))
end

describe("a phase that may yield", function()
  for _, phase in ipairs({ "rewrite", "access", "content" }) do
    it("runs mixed work in " .. phase, function()
      local result
      local _, status = site.call({
        [phase] = function()
          result = mixed_work()
        end,
      })
      assert.same({ "abc", 200 }, { result, status })
    end)
  end

  it("runs mixed work in a timer", function()
    local result
    assert(ngx.timer.at(0, function()
      result = mixed_work()
    end))
    site.await("the timer", function()
      return result
    end)
    assert.equal("abc", result)
  end)

  it("runs work in each phase of one request", function()
    local function step()
      ngx.ctx.text = (ngx.ctx.text or "") .. mixed_work()
    end
    local body = site.call({
      rewrite = step,
      access = step,
      content = function()
        step()
        ngx.print(ngx.ctx.text)
      end,
    })
    assert.equal("abcabcabc", body)
  end)

  it("runs work in a subrequest of a task", function()
    local path = site.path(function()
      ngx.print(mixed_work())
    end)
    local bodies = fanout.all({ path, path, path }, function(each)
      return ngx.location.capture(each).body
    end)
    assert.same({ "abc", "abc", "abc" }, bodies)
  end)

  it("runs work in several light threads of one request", function()
    local first, second = ngx.thread.spawn(mixed_work), ngx.thread.spawn(mixed_work)
    assert.equal("abc", mixed_work())
    assert.same({ true, "abc" }, { ngx.thread.wait(first) })
    assert.same({ true, "abc" }, { ngx.thread.wait(second) })
  end)

  it("runs work after the response has ended", function()
    local result
    site.answer(site.open(function()
      ngx.eof()
      result = mixed_work()
    end, "/unwatched"))
    site.await("the work", function()
      return result
    end)
    assert.equal("abc", result)
  end)

  it("serves one request after another on a kept-alive connection", function()
    local url = site.own_url(function()
      ngx.print(mixed_work(), ngx.var.connection_requests)
    end)
    local first = tonumber(assert(http.get(url)).body:match("^abc(%d+)$"))
    assert.equal("abc" .. first + 1, assert(http.get(url)).body)
  end)
end)

describe("a phase that cannot yield", function()
  local waits = {
    sleep = function()
      fanout.sleep(0.001)
    end,
    all = function()
      fanout.all({ kit.after(0.001) })
    end,
    ["http.get"] = function()
      http.get(site.url())
    end,
    ["pool:run"] = function()
      fanout.pool(1):run(kit.after(0.001))
    end,
  }

  local function run_in(phase, fn)
    local outcome
    site.call({
      [phase] = function()
        outcome = outcome or { pcall(fn) }
      end,
    })
    site.await(phase, function()
      return outcome
    end)
    assert(outcome[1], outcome[2])
    return outcome[2]
  end

  for _, phase in ipairs({ "set", "header_filter", "body_filter", "log" }) do
    it("points a waiting call in " .. phase .. " to detach", function()
      for _, wait in pairs(waits) do
        run_in(phase, function()
          kit.misuse(wait, "fanout.detach")
        end)
      end
    end)

    it("detaches work from " .. phase, function()
      local task = run_in(phase, function()
        return fanout.detach(mixed_work)
      end)
      assert.equal("abc", task:wait())
      site.await_idle()
    end)

    it("makes pools, signals and policies in " .. phase, function()
      local made = run_in(phase, function()
        return {
          pool = fanout.pool(1),
          signal = fanout.signal.any({ fanout.signal.timeout(0.005), fanout.controller().signal }),
          breaker = fanout.breaker({ failures = 1 }),
          mirrors = fanout.mirrors({ site.url({ body = "mirror" }) }),
        }
      end)
      assert.equal("abc", made.pool:run(mixed_work))
      kit.fails("timeout", made.signal:wait())
      assert.equal("abc", made.breaker:run(mixed_work))
      assert.equal("mirror", made.mirrors:get("/").body)
    end)
  end
end)

describe("a task", function()
  it("shares ngx.ctx and ngx.var with its request", function()
    local body = site.call(function()
      ngx.ctx.user = "ada"
      assert(fanout.all({
        function()
          fanout.sleep(0.001)
          ngx.var.note = ngx.ctx.user .. ngx.var.uri
          ngx.ctx.answer = 42
        end,
      }))
      ngx.print(ngx.var.note, " ", ngx.ctx.answer)
    end)
    assert.equal("ada/site 42", body)
  end)

  it("never sees the context of another request", function()
    local pool, clients = fanout.pool(2), {}
    for index = 1, 10 do
      clients[index] = site.open(function()
        ngx.ctx.index = index
        ngx.print(pool:map({ 1, 2 }, function()
          fanout.sleep(0.001)
          return ngx.ctx.index .. ";"
        end))
      end)
    end
    for index, client in ipairs(clients) do
      assert.equal((index .. ";"):rep(2), (site.answer(client)))
    end
  end)

  it("writes the response", function()
    local url = site.own_url(function()
      assert(fanout.each({ 1, 2, 3 }, function(number)
        ngx.sleep(0.001)
        ngx.print(number)
        return ngx.flush(true)
      end, { limit = 1 }))
    end)
    assert.equal("123", assert(http.get(url)).body)
  end)

  it("reads the request's body", function()
    local url = site.own_url(function()
      ngx.print(fanout.timeout(20, function()
        ngx.req.read_body()
        return ngx.req.get_body_data()
      end))
    end)
    assert.equal("posted", assert(http.post(url, { body = "posted" })).body)
  end)

  it("spawns and waits for light threads of its own", function()
    local outcome = fanout.run(function()
      return { ngx.thread.wait(ngx.thread.spawn(mixed_work)) }
    end)
    assert.same({ true, "abc" }, outcome)
  end)

  it("reuses light threads, so a long request does not grow", function()
    local function batch(count)
      assert.equal(count, fanout.each(kit.range(count), fanout.yield, { limit = 8 }))
    end
    local function growth(step)
      local before = kit.memory()
      for _ = 1, 5000 do
        step()
      end
      return kit.memory() - before
    end
    local function in_one_run()
      batch(4)
      return growth(function()
        batch(4)
      end)
    end
    assert.is_true(fanout.run(in_one_run) < 256)
    local threads = {}
    assert(fanout.each(kit.range(20000), function()
      threads[coroutine.running()] = true
      fanout.yield()
    end, { limit = 8 }))
    assert.is_true(require("table.nkeys")(threads) <= 16)
  end)

  it("leaves nothing in nginx's pool for each call of a long request", function()
    local function resident()
      kit.memory()
      return require("spec.support.stress.gauge").allocated()
    end
    local function calls(count)
      for _ = 1, count do
        fanout.yield()
      end
    end
    calls(1000)
    local before = resident()
    calls(20000)
    local grown = resident() - before
    assert.is_true(grown < 256, grown .. " KB")
  end)
end)

it("refuses to listen for process signals", function()
  kit.misuse(function()
    fanout.signal.os("SIGTERM")
  end, "nginx")
end)
