-- Counts the calls and failures of the last few seconds, in buckets that expire one at a time.
local fanout = require("fanout")

local BUCKETS = 10

---@class fanout.policy.Window
---@field private width number seconds that one bucket covers
---@field private buckets { began: number, calls: integer, failed: number }[] the oldest first
---@field calls integer
---@field failed number
local Window = {}
Window.__index = Window

---@param seconds number
---@return fanout.policy.Window
function Window.new(seconds)
  return setmetatable({ width = seconds / BUCKETS, buckets = {}, calls = 0, failed = 0 }, Window)
end

---@param failed number 0 for a success, and up to 1
function Window:add(failed)
  local buckets, now = self.buckets, fanout.now()
  while buckets[1] and now - buckets[1].began > self.width * BUCKETS do
    local expired = table.remove(buckets, 1)
    self.calls, self.failed = self.calls - expired.calls, self.failed - expired.failed
  end
  local latest = buckets[#buckets]
  if not latest or now - latest.began >= self.width then
    latest = { began = now, calls = 0, failed = 0 }
    buckets[#buckets + 1] = latest
  end
  latest.calls, latest.failed = latest.calls + 1, latest.failed + failed
  self.calls, self.failed = self.calls + 1, self.failed + failed
end

function Window:clear()
  self.buckets, self.calls, self.failed = {}, 0, 0
end

return Window
