-- Moments on which pools agree without a word: multiples of a power of two of the wall clock.
local fanout = require("fanout")

local OFFSET = 0.000137 -- seconds, so that on the virtual clock no call ties with a tick

local ticks = {}

---@param spacing number the least seconds between two ticks
---@return number time of the next, as `fanout.now` will give it
function ticks.next(spacing)
  local period = 2 ^ math.ceil(math.log(spacing) / math.log(2))
  local epoch = fanout.epoch() + OFFSET
  return epoch + (math.floor((fanout.now() - epoch) / period) + 1) * period
end

return ticks
