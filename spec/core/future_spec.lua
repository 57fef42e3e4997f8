local fanout = require("fanout")
local kit = require("spec.support.kit")

local it_virtually = kit.on_virtual_time(it)

describe("a future", function()
  it("is userdata that can be settled outside a task", function()
    local future = fanout.future()
    assert.equal("userdata", type(future))
    future:resolve("a", nil, "c", nil)
    assert.same(kit.pack("a", nil, "c", nil), kit.pack(future:wait()))
  end)

  it_virtually("wakes its waiters in order, once the resolver waits", function()
    local future, log = fanout.future(), {}
    for index = 1, 3 do
      fanout.spawn(function()
        local value = future:wait()
        log[#log + 1] = value .. index
      end)
    end
    fanout.sleep(1)
    future:resolve("woke ")
    assert.same({}, log)
    fanout.sleep(1)
    assert.same({ "woke 1", "woke 2", "woke 3" }, log)
  end)

  it("returns nil and the error once rejected", function()
    local future, err = fanout.future(), {}
    future:reject(err)
    local value, got = future:wait()
    assert.is_nil(value)
    assert.equal(err, got)
  end)

  it("keeps its first settlement", function()
    local resolved, rejected = fanout.future(), fanout.future()
    resolved:resolve("first")
    rejected:reject("first")
    for _, future in ipairs({ resolved, rejected }) do
      future:resolve("second")
      future:reject("third")
    end
    assert.same({ "first" }, { resolved:wait() })
    assert.same({ nil, "first" }, { rejected:wait() })
  end)

  it_virtually("can still be settled after a wait timed out or was aborted", function()
    local future = fanout.future()
    kit.fails("timeout", future:wait({ timeout = 1 }))
    local err = kit.fails("aborted", future:wait({ signal = kit.abort_after(1, "bored") }))
    assert.same({ "bored", 2 }, { err.reason, kit.elapsed() })
    future:resolve("late")
    assert.equal("late", future:wait({ timeout = 0 }))
  end)

  it_virtually("fails nobody when it is rejected and never read", function()
    assert.equal(
      "fine",
      fanout.run(function()
        fanout.future():reject("unread")
        kit.memory()
        return "fine"
      end)
    )
  end)

  it("is collected along with a value that refers to it", function()
    local weak = setmetatable({}, { __mode = "v" })
    local function make()
      local future = fanout.future()
      weak[1] = { future }
      future:resolve(weak[1])
    end
    make()
    kit.memory()
    assert.is_nil(weak[1])
  end)
end)
