-- fanout inside luv's loop. Attaching is for good, so each spec has a process of its own.
local isolated = require("spec.support.isolated")
local server = require("spec.support.server")

local PRELUDE = [[
  local uv = require("luv")
  require("fanout.luv").attach(uv)
  local function later(ms, fn)
    local timer = uv.new_timer()
    timer:start(ms, 0, function()
      timer:close()
      fn()
    end)
  end
]]

local upstream

setup(function()
  upstream = server.start()
end)

teardown(function()
  upstream:stop()
end)

local function attached(name, source)
  it(name, function()
    isolated.run(PRELUDE .. source, { origin = upstream.origin })
  end)
end

describe("once luv is attached, detach", function()
  attached(
    "returns at once, and its task runs as the loop turns",
    [[
      local steps = {}
      local task = fanout.detach(function(word)
        steps[#steps + 1] = word
        return assert(http.get(origin .. "/body=fetched")).body
      end, "task")
      steps[#steps + 1] = "caller"
      assert.is_false(task:done())
      uv.run()
      assert.same({ "caller", "task" }, steps)
      assert.is_true(task:done())
      assert.equal("fetched", task:wait())
    ]]
  )

  attached(
    "works in a luv callback, and in a task that ends first",
    [[
      local inner
      later(1, function()
        fanout.detach(function()
          inner = fanout.detach(kit.after(0.01, "inner"))
        end)
      end)
      uv.run()
      assert.is_true(inner:done())
    ]]
  )

  attached(
    "outlives a blocking call",
    [[
      local gate = fanout.future()
      local task = fanout.run(fanout.detach, gate.wait, gate)
      later(1, function() gate:resolve("opened") end)
      uv.run()
      assert.equal("opened", task:wait())
    ]]
  )

  attached(
    "reports a failure that nobody collects, and the rest go on",
    [[
      fanout.detach(kit.raise_after(0, "raised"))
      fanout.detach(kit.after(0.001, nil, "returned"))
      local survivor = fanout.detach(kit.after(0.01, "survived"))
      uv.run()
      assert.same({ "raised", "returned" }, kit.reported())
      assert.equal("survived", survivor:wait())
    ]]
  )
end)

describe("a task under luv", function()
  attached(
    "hands its stream to a waiter, and otherwise closes it as it ends",
    [[
      local url, size = origin .. "/size=1000000", 0
      local unclaimed = fanout.detach(http.get, url, { stream = true })
      fanout.detach(function()
        for chunk in fanout.detach(http.get, url, { stream = true }):wait():chunks() do
          size = size + #chunk
        end
      end)
      uv.run()
      assert.same({ 1000000, 0 }, { size, fanout.stats().transfers })
      assert.is_nil((unclaimed:wait():read()))
    ]]
  )

  attached(
    "may abort itself",
    [[
      local task
      task = fanout.detach(function()
        task:abort("enough")
        fanout.sleep(3600)
      end)
      uv.run()
      kit.fails("aborted", task:wait())
    ]]
  )

  attached(
    "is shown how to write a generator that waits",
    [[
      local task = fanout.detach(kit.raises, coroutine.wrap(kit.after(0)))
      uv.run()
      kit.contains(task:wait(), "for value in ch:items() do")
    ]]
  )
end)

describe("a luv callback may", function()
  for name, case in pairs({
    ["resolve a future"] = { "fanout.future()", "subject:wait()", "subject:resolve('done')" },
    ["abort a controller"] = {
      "fanout.controller()",
      "select(2, fanout.with(subject.signal, http.get, origin .. '/stall=head')).reason",
      "subject:abort('done')",
    },
    ["close a channel"] = {
      "fanout.channel()",
      "select(2, subject:receive())",
      "subject:close('done')",
    },
  }) do
    attached(
      name,
      ([[
        local subject = %s
        local task = fanout.detach(function() return (%s) end)
        later(20, function() %s end)
        uv.run()
        assert.is_true(task:done())
        assert.equal("done", task:wait())
      ]]):format(case[1], case[2], case[3])
    )
  end
end)

describe("uv.run", function()
  attached(
    "is not kept going by idle connections or a timeout signal",
    [[
      uv.run()
      local signal = fanout.signal.timeout(3600)
      fanout.detach(http.get, origin)
      uv.run()
      assert.is_false(uv.loop_alive() or signal.aborted)
    ]]
  )

  attached(
    "fires a timeout signal's listener while the program keeps it going",
    [[
      local timer = uv.new_timer()
      timer:start(3600000, 0, error)
      fanout.signal.timeout(0.005):on_abort(function() timer:close() end)
      uv.run()
    ]]
  )

  attached(
    "does not turn while tasks wait",
    [[
      local turns, check = 0, uv.new_check()
      check:start(function() turns = turns + 1 end)
      check:unref()
      fanout.detach(fanout.timeout, 0.3, http.get, origin .. "/stall=head")
      uv.run()
      kit.reported()
      assert.is_true(turns < 20, turns .. " turns")
    ]]
  )

  attached(
    "runs luv's callbacks beside a task that only yields",
    [[
      local stopped = false
      fanout.detach(function()
        repeat fanout.yield() until stopped
      end)
      later(5, function() stopped = true end)
      uv.run()
    ]]
  )

  attached(
    "may be called by a task, and the others go on afterwards",
    [[
      local other = fanout.detach(kit.after(0.001, "other"))
      local task = fanout.detach(function()
        local fired = false
        later(10, function() fired = true end)
        repeat uv.run("once") until fired
        return other:wait()
      end)
      assert.equal("other", task:wait())
      task = fanout.detach(kit.after(0.001, "next"))
      uv.run()
      assert.is_true(task:done())
    ]]
  )

  attached(
    "serves new tasks after the program has closed every handle",
    [[
      uv.walk(function(handle) handle:close() end)
      uv.run()
      local task = fanout.detach(fanout.sleep, 0.001)
      uv.run()
      assert.is_true(task:done())
    ]]
  )
end)

describe("a call outside any task", function()
  attached(
    "blocks, and detached tasks run meanwhile",
    [[
      local task = fanout.detach(http.get, origin .. "/body=beside")
      fanout.run(function()
        repeat fanout.yield() until task:done()
      end)
      assert.equal("beside", task:wait().body)
      uv.run()
    ]]
  )

  attached(
    "is a deadlock if only a luv callback could end it",
    [[
      local future = fanout.future()
      later(1, function() future:resolve() end)
      kit.is_kind("deadlock", kit.raises(future.wait, future))
      uv.run()
    ]]
  )
end)

describe("attach", function()
  it("keeps a stream that was open before", function()
    isolated.run([[
      local res = assert(http.get(origin .. "/size=1000000", { stream = true }))
    ]] .. PRELUDE .. [[
      local size = 0
      fanout.detach(function()
        for chunk in res.read, res do size = size + #chunk end
      end)
      uv.run()
      assert.equal(1000000, size)
    ]], { origin = upstream.origin })
  end)

  attached(
    "may be repeated, and refuses anything but the same loop",
    [[
      local attach = require("fanout.luv").attach
      attach(uv)
      kit.contains(kit.raises(attach), "luv's module")
      kit.contains(kit.raises(attach, { new_poll = print }), "another loop")
    ]]
  )

  it("lets the program end with tasks still running", function()
    local output, status = require("spec.support.script").run(([[
      local fanout, uv = require("fanout"), require("luv")
      require("fanout.luv").attach(uv)
      fanout.detach(require("fanout.http").get, %q)
      fanout.detach(function() fanout.sleep(0.02) uv.stop() fanout.sleep(3600) end)
      uv.run()
    ]]):format(upstream:url({ stall = "head" })))
    assert.same({ "", 0 }, { output, status })
  end)
end)
