-- Who will bring which of the bytes that a copy lacks, and when. Sources share a copy by work
-- stealing: an idle one takes the tail of the piece that would end last, in proportion to their speeds.
local fanout = require("fanout")
local history = require("fanout.download.history")
local speed = require("fanout.download.speed")

local shares = {}

---The size of a file that is split without waiting to see that it is slow.
shares.LARGE = 4 * 1024 * 1024

---Seconds still to go that are worth asking an untried source.
shares.SLOW = 1

local SMALLEST_PIECE = 32 * 1024
local LEAST_GAIN = 0.03 -- seconds that are worth a request
local SECOND_CHANCE = 2 -- seconds of rest for each request so far, before a slow helper is tried again

---Bytes that a copy lacks, and the transfer that will reach them, if any.
---@class fanout.download.Share: fanout.download.Span
---@field transfer? fanout.download.Transfer

---Whether it has to read past bytes that are there, because it cannot ask for a range.
---@param transfer fanout.download.Transfer
---@return boolean
function shares.is_behind(transfer)
  local copy = transfer.copy
  return not transfer.source.takes_ranges
    and copy ~= nil
    and copy.writers > 1
    and not (transfer:is_writing() and transfer.written.count > 0)
    and copy.have:gap(transfer.at, math.huge) ~= transfer.at
end

---@param job fanout.download.Job
---@param copy fanout.download.Copy
---@return fanout.download.Share[]
local function shares_of(job, copy)
  local size, starts, found = copy.size or math.huge, {}, {}
  for order, transfer in ipairs(job.running) do
    local at = transfer.copy == copy
      and not shares.is_behind(transfer)
      and copy.have:gap(transfer.at, size)
    if at and at < transfer.to then
      starts[#starts + 1] = { at = at, order = order, transfer = transfer }
    end
  end
  -- Of two at one place, the later was started to take over from the earlier.
  table.sort(starts, function(a, b)
    return a.at < b.at or (a.at == b.at and a.order < b.order)
  end)
  local index = 1
  for gap_start, to in copy.have:gaps(0, size) do
    local from = gap_start
    while from < to do
      local transfer
      while starts[index] and starts[index].at <= from do
        transfer, index = starts[index].transfer, index + 1
      end
      local next_start = starts[index] and starts[index].at or to
      local stop = math.min(to, next_start, transfer and transfer.to or to)
      found[#found + 1], from = { from = from, to = stop, transfer = transfer }, stop
    end
  end
  return found
end

---The file's size, or failing that a guess which is the same for every copy.
---@param job fanout.download.Job
---@param copy fanout.download.Copy?
---@return number
function shares.size(job, copy)
  local known, most = copy and copy.size, 512 * 1024
  for _, other in ipairs(job.store.copies) do
    known, most = known or other.size, math.max(most, other.have.count)
  end
  return known or (2 * most)
end

---Seconds until the transfers that are running have completed a copy.
---@param job fanout.download.Job
---@param copy fanout.download.Copy
---@return number
function shares.time_left(job, copy)
  local size, longest, unclaimed, claimed = shares.size(job, copy), 0, 0, 0
  for _, share in ipairs(shares_of(job, copy)) do
    local transfer, to = share.transfer, math.max(math.min(share.to, size), share.from + 1)
    if transfer then
      claimed, longest =
        claimed + to - transfer.at, math.max(longest, speed.time_for(transfer, to - transfer.at))
    else
      unclaimed = unclaimed + to - share.from
    end
  end
  if claimed == 0 then
    return unclaimed == 0 and 0 or math.huge
  end
  return longest * (1 + unclaimed / claimed)
end

---The span that an idle source should ask for, to end `copy` soonest; nil if none is worth it.
---@param job fanout.download.Job
---@param copy fanout.download.Copy
---@param source fanout.download.Source
---@return fanout.download.Span?
function shares.choose(job, copy, source)
  local victim, longest = nil, 0
  for _, share in ipairs(shares_of(job, copy)) do
    if not share.transfer then
      return share
    end
    local time = speed.time_for(share.transfer, share.to - share.from)
    if time > longest then
      victim, longest = share, time
    end
  end
  if not victim or victim.to == math.huge then
    return nil
  end
  local length = victim.to - victim.from
  local theirs = length / longest
  -- One bad moment must not keep a source out of a long download.
  local is_outdated = source.rate_at
    and fanout.now() - source.rate_at > SECOND_CHANCE * source.requests
  local known = not is_outdated and speed.expected(source) or nil
  local ours = known
    or (theirs > 0 and shares.size(job, copy) >= shares.LARGE and theirs or speed.GUESS)
  local latency = history.latency(source.history) or 0
  local taken = ours > 0 and math.floor((length - theirs * latency) * ours / (ours + theirs)) or 0
  if length - taken < SMALLEST_PIECE and ours >= theirs then
    taken = length
  elseif taken < SMALLEST_PIECE then
    return nil
  end
  local gain = longest - (latency + taken / ours)
  if
    taken > 0 and (gain > math.max(LEAST_GAIN, latency) or (not known and longest > shares.SLOW))
  then
    return { from = victim.to - taken, to = victim.to }
  end
  return nil
end

return shares
