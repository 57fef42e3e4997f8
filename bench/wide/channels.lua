-- Wide cases: channels, context values and deadlines.

local fanout = require("fanout")
local kit = require("bench.wide.kit")

local cases = kit.cases()

local function produce(channel, count)
  for index = 1, count do
    channel:send(index)
  end
  channel:close()
end

for _, capacity in ipairs({ 0, 16, math.huge }) do
  cases.count("channel of capacity " .. capacity, 20000, function(count)
    local channel, received = fanout.channel(capacity), 0
    fanout.spawn(produce, channel, count)
    for _ in channel:items() do
      received = received + 1
    end
    return received
  end)
end

cases.count("each over a channel", 10000, function(count)
  local channel = fanout.channel()
  fanout.spawn(produce, channel, count)
  return fanout.each(channel, fanout.yield)
end)

cases.count("receivers of one channel", 1000, function(count)
  local channel = fanout.channel()
  local tasks = kit.crowd(count, function()
    return channel:receive()
  end)
  produce(channel, count)
  return kit.collect(tasks)
end)

cases.count("race over two receives", 5000, function(count)
  local busy, idle = fanout.channel(), fanout.channel()
  fanout.spawn(produce, busy, count)
  return kit.times(count, function()
    return fanout.race({ idle, busy }, function(channel)
      return channel:receive()
    end)
  end)
end)

cases.count("each over a list that grows", 10000, function(count)
  local queue = { 1 }
  return fanout.each(queue, function()
    queue[#queue + 1] = #queue < count and 1 or nil
  end)
end)

local key = fanout.context()

cases.count(
  "context:with, get and deadline",
  10000,
  kit.in_turn(function(index)
    return key:with(index, fanout.timeout, 5, function()
      return key:get() == index and fanout.deadline() <= 5
    end)
  end)
)

return cases
