local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local site = require("spec.support.resty.site")

-- The handlers need the `assert` that applications have.
local plain_assert = _G.assert

describe("an uncaught engine error reaches the error log with its message:", function()
  local function assert_logged(message, handler)
    site.may_log("lua entry thread aborted")
    assert.equal(500, select(2, site.call(handler)))
    site.logged(message)
  end

  it("assert around a combinator at the top of a handler", function()
    assert_logged("timed out after 0.001 s", function()
      plain_assert(fanout.all({ kit.after(3600) }, { timeout = 0.001 }))
    end)
  end)

  it("assert around a combinator that also returns the key that failed", function()
    local url = site.url({ status = 503 })
    assert_logged(select(2, http.get(url)).message, function()
      plain_assert(fanout.all({ url }, http.get))
    end)
  end)

  it("assert around a transfer", function()
    local url = site.url({ status = 503 })
    assert_logged(select(2, http.get(url)).message, function()
      plain_assert(http.get(url))
    end)
  end)

  it("raised in a task", function()
    assert_logged("the ledger is closed", function()
      fanout.all({ kit.raise_after(0.001, fanout.error("invalid", "the ledger is closed")) })
    end)
  end)

  it("a pool's deadlock", function()
    local pool = fanout.pool(1)
    assert_logged("deadlock", function()
      pool:run(pool.run, pool, fanout.yield)
    end)
  end)

  it("raised in a timer", function()
    site.may_log("lua entry thread aborted")
    assert(ngx.timer.at(0, function()
      plain_assert(fanout.all({ kit.after(0, nil, fanout.error("invalid", "no such shard")) }))
    end))
    site.logged("no such shard")
  end)
end)

describe("the error log", function()
  it("gets a string that a task raised, after its siblings have cleaned up", function()
    local tag, cleaned = site.tag(), false
    local _, status = site.call(function()
      fanout.all({
        function()
          fanout.defer(function()
            cleaned = true
          end)
          http.get(site.url({ tag = tag, stall = "head" }))
        end,
        function()
          site.seen(tag, { requests = 1 })
          error("a plain bug")
        end,
      })
    end)
    assert.same({ 500, true }, { status, cleaned })
    site.logged("a plain bug")
    site.seen(tag, { aborted = 1, open = 0 })
  end)

  it("gets nothing for a failure that was handled, even with a 500", function()
    local _, status = site.call(function()
      kit.fails("status", http.get(site.url({ status = 503 })))
      kit.raises(fanout.run, kit.raise_after(0, fanout.error("invalid", "handled")))
      ngx.exit(500)
    end)
    assert.equal(500, status)
  end)
end)
