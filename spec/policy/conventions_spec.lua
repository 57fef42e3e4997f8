-- What holds for every policy alike.
local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local server = require("spec.support.server")
local testing = require("fanout.testing")

local virtually = kit.on_virtual_time(it)

local function callable(fn)
  return setmetatable({}, {
    __call = function(_, ...)
      return fn(...)
    end,
  })
end

local function inherited(opts)
  return setmetatable({}, { __index = setmetatable({}, { __index = opts }) })
end

-- Each runs `fn` under one policy.
local POLICIES = {
  retry = function(fn)
    return fanout.retry(fn)
  end,
  ["retry with every deadline"] = function(fn)
    local signal = fanout.controller().signal
    return fanout.retry(fn, { timeout = 60, attempt_timeout = 60, signal = signal })
  end,
  breaker = function(fn)
    return fanout.breaker():run(fn)
  end,
  mirrors = function(fn)
    return fanout.mirrors({ "only" }):call(fn)
  end,
  ["an adaptive pool"] = function(fn)
    return fanout.pool({ limit = 10, adaptive = true }):run(fn)
  end,
  singleflight = function(fn)
    return fanout.singleflight(fn)("key")
  end,
}

describe("a policy", function()
  for name, run in pairs(POLICIES) do
    it("takes a callable table: " .. name, function()
      assert.equal("done", run(callable(kit.after(0, "done"))))
    end)

    it("leaves open a stream that it returns outside a task #standalone: " .. name, function()
      local upstream = server.start()
      finally(function()
        upstream:stop()
      end)
      local res = assert(run(function()
        return http.get(upstream:url({ body = "whole" }), { stream = true })
      end))
      assert.equal("whole", assert(res:read()))
      res:close()
    end)
  end

  virtually("takes callable tables for its callbacks", function()
    local heard = {}
    local hear = callable(function(value)
      heard[#heard + 1] = value
      return true
    end)
    local fail = kit.after(0, nil, "down")
    fanout.retry(fail, { attempts = 2, when = hear, on_retry = hear })
    fanout.breaker({ failures = 1, when = hear, on_change = hear }):run(fail)
    assert.same({ "down", "down", "down", "open" }, heard)
  end)

  virtually("reads inherited options", function()
    local log = testing.http({ ["http://*"] = { body = "evil", delay = 1 } })
    local budget, attempts = fanout.budget(inherited({ ratio = 0, reserve = 4 })), 0
    fanout.retry(function(attempt)
      attempts = attempt
      return nil, "down"
    end, inherited({ attempts = 9, budget = budget }))
    assert.equal(5, attempts)

    local breaker = fanout.breaker(inherited({ failures = 1 }))
    breaker:run(kit.after(0, nil, "down"))
    assert.equal("open", breaker:state())

    local mirrors = fanout.mirrors({ "http://a.test", "http://b.test" }, inherited({ stagger = 9 }))
    local opts = inherited({ sha256 = ("0"):rep(64), headers = inherited({ accept = "x" }) })
    kit.is_kind("verify", kit.fails("aggregate", mirrors:get("/", opts)).errors[1])
    assert.same({ "x", 1 }, { log[1].headers.accept, math.floor(log[2].at - log[1].at + 0.5) })
    kit.fails("timeout", mirrors:call(kit.after(9), inherited({ timeout = 1 })))
    kit.fails("timeout", mirrors:get("/", inherited({ timeout = 0.5 })))

    local pool = fanout.pool(inherited({ limit = 2, adaptive = true }))
    assert.equal(2, pool:stats().limit)
    kit.fails("timeout", pool:map({ 9 }, fanout.sleep, inherited({ timeout = 1 })))
  end)

  it("raises for an inherited option that it does not know", function()
    local mirrors, opts = fanout.mirrors({ "http://a.test" }), inherited({ timeot = 1 })
    local pool = fanout.pool({ limit = 2, adaptive = true })
    for _, call in ipairs({
      { fanout.retry, tostring, opts },
      { fanout.budget, opts },
      { fanout.breaker, opts },
      { mirrors.get, mirrors, "/", opts },
      { mirrors.download, mirrors, "/", "file", opts },
      { pool.map, pool, {}, tostring, opts },
    }) do
      kit.misuse(function()
        call[1](kit.unpack(call, 2))
      end, "timeot")
    end
  end)
end)
