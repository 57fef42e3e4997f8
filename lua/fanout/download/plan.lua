-- Decides, from the speeds seen so far, which transfers of a download to stop and which to start.
--
-- Sources that may add to one copy share it. Any other source can only race, from the first byte, so
-- it is tried only when the download is slow, and is stopped as soon as it is not winning.
local fanout = require("fanout")
local history = require("fanout.download.history")
local shares = require("fanout.download.shares")
local speed = require("fanout.download.speed")

local plan = {}

local MUCH = 4 -- as in "much slower"
local MOST_RACES = 3 -- for one source

-- In seconds.
local SLOW = shares.SLOW
local WORTH_A_RACE = 0.25 -- still to go, against a source that is known to be faster
local LONG_STALL = 2
local VERY_SLOW = 10 -- still to go, that is worth giving up a running one for it
local TRIAL_SHARE, LONGEST_TRIAL = 0.03, 10 -- of the time still to go, that a racer gets to show itself

---The copy that should be complete first, among those whose speed is known.
---@param job fanout.download.Job
---@return fanout.download.Copy? leader
---@return number seconds
local function leader_of(job)
  local leader, least = nil, math.huge
  for _, transfer in ipairs(job.running) do
    local copy = transfer.copy
    local time = copy and speed.proven(transfer) and shares.time_left(job, copy) or math.huge
    if time < least then
      leader, least = copy, time
    end
  end
  return leader, least
end

---Equal rate limits send equal bursts, and then the copy that began first is ahead.
---@param copy fanout.download.Copy
---@param other fanout.download.Copy
---@return boolean
local function is_ahead(copy, other)
  if copy.have.count ~= other.have.count then
    return copy.have.count > other.have.count
  end
  local first, second = copy.transfers[1], other.transfers[1]
  return first ~= nil and second ~= nil and first.started < second.started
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
  if (copy == leader and not shares.is_behind(transfer)) or not speed.proven(transfer) then
    return false
  end
  local since = transfer.source.cut and transfer.source.cut.since or transfer.started
  local tried = fanout.now() - since >= math.min(least * TRIAL_SHARE, LONGEST_TRIAL)
  if copy == leader then
    return tried and speed.time_for(transfer, shares.size(job, copy) - transfer.at) > least
  elseif copy and is_ahead(copy, leader) then
    return not speed.is_stalled(transfer) and shares.time_left(job, copy) > MUCH * least
  end
  return tried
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
  local span = shares.choose(job, copy, source)
  return span ~= nil, span
end

---Whether a source that is not helping yet should be brought in, with `seconds` still to go.
---@param job fanout.download.Job
---@param source fanout.download.Source
---@param seconds number
---@return boolean
local function is_promising(job, source, seconds)
  local rate = speed.expected(source)
  -- That it stalled in an earlier download is no reason to stay with one that is all but stalled now.
  local deserves_a_try = rate == 0 and not source.asked and seconds > VERY_SLOW
  if source.races >= MOST_RACES or not rate or deserves_a_try then
    return source.races == 0 and seconds > SLOW
  end
  local copy = job:copy_for(source)
  local kept = copy and source.takes_ranges and copy.have.count or 0
  local alone = (history.latency(source.history) or 0) + (shares.size(job, copy) - kept) / rate
  return seconds > WORTH_A_RACE and alone * 2 < seconds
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
  return source.asked
    or (source.healthy and (copy.size >= shares.LARGE or (seconds > SLOW and is_idle)))
end

---The transfer to give up, so that another source can be tried when `split` allows no more.
---@param job fanout.download.Job
---@param source fanout.download.Source
---@param seconds number
---@return fanout.download.Transfer?
local function weakest(job, source, seconds)
  local found, least = nil, math.huge
  for _, transfer in ipairs(job.running) do
    local rate = transfer:silence() > SLOW and 0 or speed.proven(transfer) or math.huge
    if rate < least then
      found, least = transfer, rate
    end
  end
  if not found then
    return nil
  end
  local rate, age = speed.expected(source), fanout.now() - found.started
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
    and speed.is_stalled(transfer)
    and transfer:silence() > LONG_STALL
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
    seconds = speed.proven(transfer) and seconds or 0 -- too soon to call it slow
  end
  for _, source in ipairs(job.sources) do
    if job:is_available(source) and (source.asked or not job.frugal) then
      local helps = source.cut or can_help(job, source, seconds)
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
