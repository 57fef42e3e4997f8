-- Decides, from the speeds seen so far, which transfers of a download to stop and which to start.
--
-- Sources that may add to one copy share it by work stealing: an idle one takes the tail of the piece
-- that would end last, in proportion to their speeds. Any other source can only race, from the first
-- byte, so it is tried only when the download is slow, and is stopped as soon as it is not winning.
local fanout = require("fanout")
local history = require("fanout.download.history")

local plan = {}

local LARGE = 4 * 1024 * 1024 -- a file that is split without waiting to see that it is slow
local SMALLEST_PIECE = 32 * 1024
local GUESSED_RATE = 10e6 -- bytes a second, for comparing pieces before any speed is known
local MUCH = 4 -- as in "much slower"
local MOST_RACES = 3 -- for one source

-- In seconds.
local FIRST_PATIENCE, LEAST_PATIENCE = 0.5, 0.25 -- with a source that has not answered
local SAMPLE = 0.1 -- of a body, before its rate is believed
local SLOW = 1 -- still to go, that is worth asking an untried source
local VERY_SLOW = 10 -- still to go, that is worth giving up a running one for it
local SECOND_CHANCE = 2 -- of rest for each request so far, before a slow helper is tried again
local LEAST_GAIN = 0.03 -- that is worth a request
local TRIAL_SHARE, LONGEST_TRIAL = 0.03, 10 -- of the time still to go, that a racer gets to show itself

---How long a source may take to answer before another is asked. It follows the source's own
---latency, so that a general slowdown does not double the requests.
---@param job fanout.download.Job
---@param source fanout.download.Source
---@return number
local function patience(job, source)
  local latency = history.latency(source.history)
  for _, other in ipairs(latency and {} or job.sources) do
    local known = history.latency(other.history)
    latency = known and math.max(known, latency or 0) or latency
  end
  return job.set.stagger or (latency and math.max(3 * latency, LEAST_PATIENCE) or FIRST_PATIENCE)
end

---A server that sends in bursts is given twice its longest pause.
---@param transfer fanout.download.Transfer
---@return boolean
local function is_stalled(transfer)
  local allowed = math.max(patience(transfer.job, transfer.source), 2 * transfer.longest_gap)
  return transfer:silence() >= allowed
end

---The rate of a transfer that has had time to show it.
---@param transfer fanout.download.Transfer
---@return number?
local function proven_rate(transfer)
  if is_stalled(transfer) then
    return 0
  end
  return transfer.answered and fanout.now() - transfer.answered >= SAMPLE and transfer:rate() or nil
end

---@param source fanout.download.Source
---@return number?
local function expected_rate(source)
  local rate = history.rate(source.history)
  return source.rate or (rate and rate / (history.load(source.history) + (source.busy and 0 or 1)))
end

---Seconds until a transfer has brought `bytes` more.
---@param transfer fanout.download.Transfer
---@param bytes number
---@return number
local function time_for(transfer, bytes)
  return bytes / (proven_rate(transfer) or expected_rate(transfer.source) or GUESSED_RATE)
end

---Remembers how fast a transfer is going, for this download and for later ones.
---@param transfer fanout.download.Transfer
---@param ended boolean
function plan.measure(transfer, ended)
  local source = transfer.source
  local rate = proven_rate(transfer) or (ended and transfer:rate())
  if rate then
    source.rate, source.rate_at = rate, fanout.now()
    history.measured(source.history, rate)
  end
end

---Bytes that a copy lacks, and the transfer that will reach them, if any.
---@class fanout.download.Share: fanout.download.Span
---@field transfer? fanout.download.Transfer

---Whether it has to read past bytes that are there, because it cannot ask for a range.
---@param transfer fanout.download.Transfer
---@return boolean
local function is_behind(transfer)
  local copy = transfer.copy
  return not transfer.source.takes_ranges
    and copy ~= nil
    and copy.writers > 1
    and copy.have:gap(transfer.at, math.huge) ~= transfer.at
end

---@param job fanout.download.Job
---@param copy fanout.download.Copy
---@return fanout.download.Share[]
local function shares_of(job, copy)
  local size, starts, shares = copy.size or math.huge, {}, {}
  for order, transfer in ipairs(job.running) do
    local at = transfer.copy == copy
      and not is_behind(transfer)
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
  for from, to in copy.have:gaps(0, size) do
    while from < to do
      local transfer
      while starts[index] and starts[index].at <= from do
        transfer, index = starts[index].transfer, index + 1
      end
      local next_start = starts[index] and starts[index].at or to
      local stop = math.min(to, next_start, transfer and transfer.to or to)
      shares[#shares + 1], from = { from = from, to = stop, transfer = transfer }, stop
    end
  end
  return shares
end

---The file's size, or failing that a guess which is the same for every copy.
---@param job fanout.download.Job
---@param copy fanout.download.Copy?
---@return number
local function size_of(job, copy)
  local known, most = copy and copy.size, 512 * 1024
  for _, other in ipairs(job.store.copies) do
    known, most = known or other.size, math.max(most, other.have.count)
  end
  return known or 2 * most
end

---Seconds until the transfers that are running have completed a copy.
---@param job fanout.download.Job
---@param copy fanout.download.Copy
---@return number
local function time_left(job, copy)
  local size, longest, unclaimed, claimed = size_of(job, copy), 0, 0, 0
  for _, share in ipairs(shares_of(job, copy)) do
    local transfer, to = share.transfer, math.max(math.min(share.to, size), share.from + 1)
    if transfer then
      claimed, longest =
        claimed + to - transfer.at, math.max(longest, time_for(transfer, to - transfer.at))
    else
      unclaimed = unclaimed + to - share.from
    end
  end
  if claimed == 0 then
    return unclaimed == 0 and 0 or math.huge
  end
  return longest * (1 + unclaimed / claimed)
end

---The copy that should be complete first, among those whose speed is known.
---@param job fanout.download.Job
---@return fanout.download.Copy? leader
---@return number seconds
local function leader_of(job)
  local leader, least = nil, math.huge
  for _, transfer in ipairs(job.running) do
    local copy = transfer.copy
    local time = copy and proven_rate(transfer) and time_left(job, copy) or math.huge
    if time < least then
      leader, least = copy, time
    end
  end
  return leader, least
end

---Whether a transfer that races the leader has lost. One that is ahead in bytes is kept unless it is
---much slower, since a rate limit often lets the first bytes through at full speed; and while it is
---stalled, since that costs nothing and may pass.
---@param job fanout.download.Job
---@param transfer fanout.download.Transfer
---@param leader fanout.download.Copy
---@param least number
---@return boolean
local function has_lost(job, transfer, leader, least)
  local copy = transfer.copy
  if (copy == leader and not is_behind(transfer)) or not proven_rate(transfer) then
    return false
  end
  local tried = fanout.now() - transfer.started >= math.min(least * TRIAL_SHARE, LONGEST_TRIAL)
  if copy == leader then
    return tried and time_for(transfer, size_of(job, copy) - transfer.at) > least
  elseif copy and copy.have.count > leader.have.count then
    return not is_stalled(transfer) and time_left(job, copy) > MUCH * least
  end
  return tried
end

---The span that an idle source should ask for, to end `copy` soonest; nil if none is worth it.
---@param job fanout.download.Job
---@param copy fanout.download.Copy
---@param source fanout.download.Source
---@return fanout.download.Span?
local function choose_span(job, copy, source)
  local victim, longest = nil, 0
  for _, share in ipairs(shares_of(job, copy)) do
    if not share.transfer then
      return share
    end
    local time = time_for(share.transfer, share.to - share.from)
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
  local known = not is_outdated and expected_rate(source) or nil
  local ours = known or (theirs > 0 and size_of(job, copy) >= LARGE and theirs or GUESSED_RATE)
  local latency = history.latency(source.history) or 0
  local taken = ours > 0 and math.floor((length - theirs * latency) * ours / (ours + theirs)) or 0
  if length - taken < SMALLEST_PIECE and ours >= theirs then
    taken = length
  elseif taken < SMALLEST_PIECE then
    return nil
  end
  local gain = longest - (latency + taken / ours)
  if taken > 0 and (gain > math.max(LEAST_GAIN, latency) or (not known and longest > SLOW)) then
    return { from = victim.to - taken, to = victim.to }
  end
  return nil
end

---What a source should ask for.
---@param job fanout.download.Job
---@param source fanout.download.Source
---@return boolean useful
---@return fanout.download.Span? span nil for the whole file
local function work_for(job, source)
  local copy = job:copy_for(source)
  if not (copy and source.takes_ranges) or (copy.have.count == 0 and copy.writers == 0) then
    return true, nil
  end
  local span = choose_span(job, copy, source)
  return span ~= nil, span
end

---Whether a source that is not helping yet should be brought in, with `seconds` still to go.
---@param job fanout.download.Job
---@param source fanout.download.Source
---@param seconds number
---@return boolean
local function is_promising(job, source, seconds)
  local rate = expected_rate(source)
  if source.races >= MOST_RACES or not rate then
    return source.races == 0 and seconds > SLOW
  end
  local copy = job:copy_for(source)
  local kept = copy and source.takes_ranges and copy.have.count or 0
  local alone = (history.latency(source.history) or 0) + (size_of(job, copy) - kept) / rate
  return seconds > LEAST_PATIENCE and alone * 2 < seconds
end

---Whether a source can add to a copy that others are adding to, and is wanted there.
---@param job fanout.download.Job
---@param source fanout.download.Source
---@param seconds number
---@return boolean
local function can_help(job, source, seconds)
  local copy = job:copy_for(source)
  if not (copy and copy == job.shared and copy.writers > 0 and source.takes_ranges) then
    return false
  end
  local is_idle = history.load(source.history) == 0
  return source.asked or (source.healthy and (copy.size >= LARGE or (seconds > SLOW and is_idle)))
end

---The transfer to give up, so that another source can be tried when `split` allows no more.
---@param job fanout.download.Job
---@param source fanout.download.Source
---@param seconds number
---@return fanout.download.Transfer?
local function weakest(job, source, seconds)
  local found, least = nil, math.huge
  for _, transfer in ipairs(job.running) do
    local rate = transfer:silence() > SLOW and 0 or proven_rate(transfer) or math.huge
    if rate < least then
      found, least = transfer, rate
    end
  end
  if not found then
    return nil
  end
  local rate, age = expected_rate(source), fanout.now() - found.started
  local can_resume = found.copy and found.copy.file and found.source.takes_ranges
  local affordable = can_resume or age < seconds / 10
  if rate then
    return affordable and rate > MUCH * least and seconds > SLOW and found or nil
  end
  -- Each untried source must wait longer than the last, so a long list is not run through.
  return affordable and seconds > VERY_SLOW and age >= SLOW * 2 ^ job.replaced / 2 and found or nil
end

---Whether a piece has stalled for so long that a new request is the better bet. The other sources
---would take it over only when they had done their own.
---@param transfer fanout.download.Transfer
---@return boolean
local function needs_new_request(transfer)
  return transfer.copy == transfer.job.shared
    and transfer.written.count > 0
    and transfer.copy.writers > 1
    and transfer.source.takes_ranges
    and is_stalled(transfer)
    and transfer:silence() > SECOND_CHANCE
end

---Stops the transfers that have nothing more to give.
---@param job fanout.download.Job
function plan.prune(job)
  local leader, least = leader_of(job)
  for index = #job.running, 1, -1 do
    local transfer = job.running[index]
    local waits_for_its_end = transfer.at == transfer.to
    if
      (transfer:is_overtaken() and not waits_for_its_end)
      or needs_new_request(transfer)
      or (leader and has_lost(job, transfer, leader, least))
    then
      job:stop(transfer)
    end
  end
  if leader then
    job:offer_to_share(leader)
  end
end

---Starts a source because nothing is running: the one with the most to build on, or else the next.
---@param job fanout.download.Job
---@return boolean started
function plan.begin(job)
  local best, best_score = nil, -math.huge
  for _, source in ipairs(job.sources) do
    local copy = job:copy_for(source)
    local kept = copy and source.takes_ranges and copy.have.count or 0
    local score = (source.rate == 0 or source.mismatch) and -1 or kept
    if job:is_available(source) and score > best_score and (source.asked or not job.refused) then
      best, best_score = source, score
    end
  end
  if not best then
    return false
  end
  return job:start(best, (select(2, work_for(job, best)))) or plan.begin(job)
end

---Starts the sources that would make a running download faster.
---@param job fanout.download.Job
function plan.reinforce(job)
  local _, seconds = leader_of(job)
  for _, transfer in ipairs(job.running) do
    seconds = proven_rate(transfer) and seconds or 0 -- too soon to call it slow
  end
  for _, source in ipairs(job.sources) do
    if job:is_available(source) and (source.asked or not job.frugal) then
      local helps = can_help(job, source, seconds)
      local races = not helps and is_promising(job, source, seconds)
      if (helps or races) and #job.running >= job.split then
        local replaced = source.races < MOST_RACES and weakest(job, source, seconds)
        if replaced and job:admit(source) then
          job.replaced, races = job.replaced + 1, true
          job:stop(replaced)
        end
      end
      if (helps or races) and #job.running < job.split then
        local useful, span = work_for(job, source)
        if useful and job:start(source, span) then
          source.races, seconds = source.races + (races and 1 or 0), 0
        end
      end
    end
  end
end

return plan
