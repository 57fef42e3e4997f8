-- Random traffic through channels under random cancellation. Whatever was sent must be received
-- exactly once, and what was refused never.
local fanout = require("fanout")
local make_planner = require("spec.property.plan").planner
local testing = require("fanout.testing")

local CAPACITIES = { 0, 0, 1, 3, math.huge }

local Traffic = {}
Traffic.__index = Traffic

function Traffic:seconds(percent)
  local time = self.dice:maybe_time(percent)
  return time and time / 1000
end

function Traffic:signal(percent)
  local time = self:seconds(percent)
  return time and fanout.signal.timeout(time)
end

function Traffic:cutoff()
  return { timeout = self:seconds(30), signal = self:signal(20) }
end

function Traffic:send(channel)
  local value = { channel = channel, number = #self.values + 1, received = 0 }
  self.values[value.number] = value
  value.sent = channel:send(value, self:cutoff())
  if value.sent then
    self.sent = self.sent + 1
    value.position = self.sent
  end
  return value.sent
end

function Traffic:got(channel, value)
  value.received = value.received + 1
  self:check(value.channel == channel, "came out of the wrong channel", value)
  self:check(
    value.position and value.position > (self.latest[channel] or 0),
    "is out of order",
    value
  )
  self.latest[channel] = value.position
end

function Traffic:receive(channel)
  local value = channel:receive(self:cutoff())
  if value then
    self:got(channel, value)
  end
  return value
end

function Traffic:select(method)
  local moved = 0
  fanout.race(self.channels, function(channel)
    moved = moved + (method(self, channel) and 1 or 0)
  end, self:cutoff())
  self:check(moved <= 1, "a race moved more than one value")
end

function Traffic:consume(channel)
  local options = self:cutoff()
  options.limit = self.dice:chance(50) and self.pool or self.dice:roll(3)
  options.stop = self:signal(40)
  fanout[self.dice:pick({ "each", "any", "all_settled" })](channel, function(value)
    self:got(channel, value)
    return fanout.sleep(self:seconds(100))
  end, options)
end

function Traffic:act()
  local channel, choice = self.dice:pick(self.channels), self.dice:roll(100)
  if choice <= 35 then
    self:send(channel)
  elseif choice <= 55 then
    self:receive(channel)
  elseif choice <= 70 then
    self:select(choice <= 65 and self.receive or self.send)
  elseif choice <= 78 then
    self:consume(channel)
  elseif choice <= 84 then
    self.dice:pick(self.tasks):abort()
  elseif choice <= 85 then
    channel:close()
  elseif choice <= 93 then
    fanout.timeout(self:seconds(100), self.act, self)
  else
    fanout.sleep(self:seconds(100))
  end
end

function Traffic:check(holds, fault, value)
  if not holds then
    self.faults[#self.faults + 1] = value and ("value %d %s"):format(value.number, fault) or fault
  end
end

function Traffic:play()
  for index = 1, 2 + self.dice:roll(8) do
    self.tasks[index] = fanout.spawn(function()
      for _ = 1, 12 do
        self:act()
      end
    end)
  end
  fanout.sleep(1)
  for _, channel in ipairs(self.channels) do
    channel:close()
  end
  fanout.all_settled(self.tasks)
  for _, channel in ipairs(self.channels) do
    for value in channel:items() do
      self:got(channel, value)
    end
  end
end

--- Returns the faults as a list of lines, and how many values were sent.
return function(seed)
  local dice = make_planner(seed)
  local traffic = setmetatable({
    dice = dice,
    channels = { fanout.channel(dice:pick(CAPACITIES)), fanout.channel(dice:pick(CAPACITIES)) },
    pool = fanout.pool(dice:roll(2)),
    sent = 0,
    tasks = {},
    values = {},
    latest = {},
    faults = {},
  }, Traffic)
  local ok, err = pcall(testing.run, traffic.play, traffic)
  traffic:check(ok, "the channels' run raised " .. tostring(err))
  for _, value in ipairs(traffic.values) do
    local expected = value.sent and 1 or 0
    traffic:check(
      value.received == expected,
      ("was received %d times"):format(value.received),
      value
    )
  end
  return traffic.faults, traffic.sent
end
