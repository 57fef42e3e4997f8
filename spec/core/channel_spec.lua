local fanout = require("fanout")
local kit = require("spec.support.kit")

local it_virtually = kit.on_virtual_time(it)

local function filled(...)
  local channel = fanout.channel(math.huge)
  for _, value in ipairs({ ... }) do
    channel:send(value)
  end
  return channel
end

local function drain(channel)
  channel:close()
  local values = {}
  for value in channel:items() do
    values[#values + 1] = value
  end
  return values
end

describe("a channel", function()
  it_virtually("makes a sender wait for a receiver by default", function()
    local channel = fanout.channel()
    local receiver = fanout.spawn(function()
      fanout.sleep(2)
      return channel:receive()
    end)
    assert.is_true(channel:send("value"))
    assert.equal(2, kit.elapsed())
    assert.equal("value", receiver:wait())
  end)

  it_virtually("holds as many values as its capacity", function()
    local channel = fanout.channel(2)
    assert.is_true(channel:send(false))
    assert.is_true(channel:send(2))
    kit.fails("timeout", channel:send(3, { timeout = 1 }))
    assert.same({ false, 2 }, drain(channel))
  end)

  it_virtually("serves senders and receivers in order of arrival", function()
    local channel = fanout.channel()
    for index = 1, 3 do
      fanout.spawn(channel.send, channel, index)
    end
    fanout.yield()
    local function receive()
      return channel:receive()
    end
    local receivers = fanout.spawn(fanout.all, kit.copies(5, receive))
    fanout.sleep(1)
    channel:send(4)
    channel:send(5)
    assert.same({ 1, 2, 3, 4, 5 }, receivers:wait())
  end)

  it_virtually("gives what it holds after closing, and then the error", function()
    local channel = filled("last")
    assert.is_true(channel:close("broken"))
    assert.is_false(channel:close("again"))
    assert.equal("broken", kit.fails("closed", channel:send(1)).reason)
    assert.equal("last", channel:receive())
    assert.same({ nil, "broken" }, { channel:receive() })
    assert.equal("broken", kit.raises(channel:items()))
  end)

  it_virtually("wakes all who wait when it closes", function()
    local idle, full = fanout.channel(), fanout.channel()
    local receiver, sender = fanout.spawn(idle.receive, idle), fanout.spawn(full.send, full, 1)
    fanout.sleep(1)
    idle:close()
    full:close()
    assert.same({ n = 1 }, kit.pack(receiver:wait()))
    kit.fails("closed", sender:wait())
    assert.is_nil(full:receive())
  end)

  it_virtually("moves nothing for a wait that a timeout or a signal ends", function()
    local channel = fanout.channel()
    kit.fails("timeout", channel:receive({ timeout = 1 }))
    kit.fails("aborted", channel:send(1, { signal = kit.abort_after(1) }))
    local full = filled(1)
    kit.fails("aborted", full:receive({ signal = fanout.signal.aborted() }))
    kit.fails("aborted", full:send(2, { signal = fanout.signal.aborted() }))
    assert.same({ {}, { 1 } }, { drain(channel), drain(full) })
  end)

  it_virtually("can be polled with a timeout of 0", function()
    local channel = fanout.channel()
    kit.fails("timeout", channel:receive({ timeout = 0 }))
    assert.equal(1, filled(1):receive({ timeout = 0 }))
    fanout.spawn(channel.send, channel, 2)
    fanout.yield()
    assert.equal(2, channel:receive({ timeout = 0 }))
  end)

  it_virtually("leaves a value to the next receiver when the woken one is cancelled", function()
    local channel = fanout.channel()
    local first, second =
      fanout.spawn(channel.receive, channel), fanout.spawn(channel.receive, channel)
    fanout.yield()
    channel:send("value")
    channel:close()
    first:abort()
    assert.equal("value", second:wait())
  end)

  it_virtually("makes a select of race: only the winner takes a value", function()
    local left, right = fanout.channel(), fanout.channel()
    fanout.spawn(function()
      fanout.sleep(1)
      left:send("left")
      right:send("right")
    end)
    assert.equal(
      "left",
      fanout.race({ left, right }, function(channel)
        return channel:receive()
      end)
    )
    assert.equal("right", right:receive())
  end)

  it_virtually("keeps its order as it grows while values pass through", function()
    local channel, expected = fanout.channel(math.huge), 0
    for index = 1, 3000 do
      channel:send(index)
      if index % 3 == 0 then
        expected = expected + 1
        assert.equal(expected, channel:receive())
      end
    end
    for _, value in ipairs(drain(channel)) do
      expected = expected + 1
      assert.equal(expected, value)
    end
    assert.equal(3000, expected)
  end)

  it("lets a deadline reach a loop that never has to wait", function()
    local channel = filled(1)
    kit.fails(
      "timeout",
      fanout.timeout(0.01, function()
        for value in channel:items() do
          channel:send(value)
        end
      end)
    )
  end)

  it_virtually("does not release a sender for a receive that has aborted already", function()
    local channel = fanout.channel()
    local sender = fanout.spawn(channel.send, channel, 1, { timeout = 1 })
    fanout.yield()
    kit.fails("aborted", channel:receive({ signal = fanout.signal.aborted() }))
    kit.fails("timeout", sender:wait())
  end)

  it_virtually("shows in dump", function()
    local channel = fanout.channel()
    fanout.spawn(channel.receive, channel)
    fanout.yield()
    kit.contains(fanout.dump(), "waiting on channel:receive")
    channel:close()
  end)

  it_virtually("lets go of the values that have passed through it", function()
    local channel, weak = fanout.channel(1), setmetatable({ {} }, { __mode = "v" })
    channel:send(weak[1] or {})
    channel:receive()
    kit.memory()
    assert.is_nil(weak[1])
  end)

  it("raises for a wrong argument", function()
    local channel = fanout.channel()
    kit.misuse(function()
      channel:send(nil)
    end, "must not be nil")
    kit.misuse(function()
      fanout.channel(-1)
    end, "the capacity must be")
    kit.misuse(function()
      channel:receive({ timout = 1 })
    end, "unknown option")
    kit.misuse(function()
      channel.items()
    end, "self must be")
  end)
end)

describe("a channel as a combinator's items", function()
  it_virtually("feeds it until it is closed, no faster than there is room", function()
    local channel, sent = fanout.channel(), {}
    fanout.spawn(function()
      for index = 1, 4 do
        channel:send(index * 10)
        sent[index] = kit.elapsed()
      end
      channel:close()
    end)
    local values = fanout.all(channel, function(item, key)
      fanout.sleep(1)
      return item + key
    end, { limit = 2 })
    assert.same({ { 11, 22, 33, 44 }, { 0, 0, 1, 1 } }, { values, sent })
  end)

  it_virtually("fails the call with the error that closed it", function()
    local channel = filled(1)
    channel:close("broken")
    assert.same({ nil, "broken" }, { fanout.each(channel, tostring) })
  end)

  it_virtually("ends an idle wait at once on stop", function()
    local channel = filled(1)
    kit.fails("aborted", fanout.each(channel, tostring, { stop = kit.abort_after(3) }))
    assert.equal(3, kit.elapsed())
  end)

  it_virtually("starts no item after stop, though one was waiting for a slot", function()
    local channel, pool = filled(1), fanout.pool(1)
    fanout.spawn(pool.run, pool, kit.after(100))
    fanout.yield()
    kit.fails(
      "aborted",
      fanout.each(channel, kit.never, { limit = pool, stop = kit.abort_after(1) })
    )
    assert.same({ 1, { 1 } }, { kit.elapsed(), drain(channel) })
  end)

  it_virtually("leaves in it every item whose entry did not start", function()
    local channel, pool = filled(1, 2, 3), fanout.pool(1)
    kit.fails("timeout", fanout.each(channel, kit.after(10), { limit = pool, timeout = 1 }))
    assert.same({ 2, 3 }, drain(channel))
    channel = filled(1, 2, 3)
    assert.equal("1", fanout.any(channel, tostring))
    assert.same({ 2, 3 }, drain(channel))
  end)
end)
