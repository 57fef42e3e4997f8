-- Probes that never return. The clock is real here, so time is passed by sleeping on a virtual one.
local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local site = require("spec.support.resty.site")

local function skip(seconds)
  kit.run(fanout.sleep, seconds)
end

local function ready_to_probe()
  local breaker = fanout.breaker({ failures = 1, cooldown = 100 })
  breaker:run(kit.after(0, nil, "down"))
  skip(101)
  return breaker
end

it("a breaker whose probe died with its request does not stay half open", function()
  local breaker, tag = ready_to_probe(), site.tag()
  local client = site.open(function()
    breaker:run(http.get, site.url({ tag = tag, stall = "head" }))
  end)
  site.seen(tag, { requests = 1 })
  assert.equal("half_open", breaker:state())
  kit.fails("unavailable", breaker:run(error, "must not run"))

  client:close()
  site.seen(tag, { open = 0 })
  skip(101)
  assert.equal("open", breaker:state())
  assert.equal("up", breaker:run(kit.after(0, "up")))
  assert.equal("closed", breaker:state())
end)

it("a breaker whose probe was killed in a cosocket takes the next call at once", function()
  local breaker = ready_to_probe()
  kit.fails("timeout", fanout.timeout(0.02, breaker.run, breaker, site.stall, site.tag()))
  assert.equal("up", breaker:run(kit.after(0, "up")))
end)

it("a mirror whose probe died with its request is probed again", function()
  local mirrors, tag = fanout.mirrors({ "first", "second" }, { stagger = 60 }), site.tag()
  local function second_only(base)
    return base == "second" and base, "down"
  end
  assert.equal("second", mirrors:call(second_only))
  skip(31)

  local client = site.open(function()
    mirrors:call(function()
      return site.stall(tag)
    end)
  end)
  site.seen(tag, { requests = 1 })
  client:close()
  site.seen(tag, { open = 0 })
  assert.equal("second", mirrors:call(tostring))
  skip(31)
  assert.equal("first", mirrors:call(tostring))
end)
