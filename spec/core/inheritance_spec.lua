-- One rule for every call: what a table inherits counts, and any callable is a function.
local check = require("fanout.check")
local fanout = require("fanout")
local kit = require("spec.support.kit")

local it_virtually = kit.on_virtual_time(it)

local function inheriting(base, own)
  return setmetatable(own or {}, { __index = base })
end

describe("options that are inherited", function()
  it_virtually("count as a table's own, which override them", function()
    local defaults = inheriting({ timeout = 1, limit = 1 })
    kit.fails("timeout", fanout.all({ kit.after(5) }, inheriting(defaults)))
    assert.truthy(fanout.all({ kit.after(5) }, inheriting(defaults, { timeout = 9 })))
    kit.fails("timeout", fanout.future():wait(inheriting({ timeout = 1 })))
    assert.equal(3, fanout.pool(inheriting({ limit = 3 })):stats().limit)
    assert.equal(7, fanout.error("mine", "text", inheriting({ code = 7 })).code)
  end)

  it_virtually("may come from a class or from a function", function()
    local Defaults = { timeout = 1 }
    Defaults.__index = Defaults
    kit.fails("timeout", fanout.all({ kit.after(5) }, setmetatable({}, Defaults)))
    local asked = inheriting(function(_, name)
      return name == "timeout" and 1 or nil
    end)
    kit.fails("timeout", fanout.all({ kit.after(5) }, asked))
  end)

  it("are checked", function()
    kit.misuse(function()
      fanout.all({}, inheriting({ timout = 1 }))
    end, "unknown option 'timout'")
    local circle = {}
    kit.misuse(function()
      fanout.all({}, inheriting(circle, circle))
    end, "more than 100")
  end)
end)

describe("fanout.check", function()
  local read = check.options("mine", { size = check.count, done = check.callback })

  it("returns a plain copy of the options", function()
    local callable = setmetatable({}, { __call = print })
    assert.same({ size = 2, done = callable }, read(inheriting({ size = 2 }, { done = callable })))
    assert.same({}, read(nil))
  end)

  it("raises as the calls in C do", function()
    kit.misuse(function()
      read({ size = "2" })
    end, "mine: size must be a whole number of 1 or more, got a string")
    kit.misuse(function()
      read(inheriting({ sise = 2 }))
    end, "mine: unknown option 'sise' (the options are done, size)")
  end)
end)
