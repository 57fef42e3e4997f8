-- Downloads: `http.download`, `client:download` and `mirrors:download`, which have checked their
-- arguments. It is all built on the public API. docs/downloads.md has the rules.
--
--   job       runs one download
--   transfer  is one of its requests, with the options from `request`
--   plan      says which transfers to start and stop, from `speed`, `shares` and `history`
--   store     holds the bytes, and `part` keeps them for `resume`
--   checks    judges the result
local Job = require("fanout.download.job")
local errors = require("fanout.download.errors")
local fanout = require("fanout")

local download = {}

---@class fanout.download.Options: fanout.http.Options
---@field resume? boolean keeps what has arrived in `path .. ".part"`, and goes on from there
---@field split? integer for mirrors: the most that send pieces of the file at once; 3 by default
---@field on_progress? fun(bytes: integer, total: integer?, attempts: fanout.Attempt[]?)

---@param job fanout.download.Job
---@return { res: fanout.http.Response?, copy: fanout.download.Copy? }
local function fetch(job)
  local outcome = {}
  fanout.defer(function()
    if not outcome.res then
      job.store:suspend()
    end
  end)
  outcome.res, outcome.copy = job:fetch()
  return outcome
end

---The commit is outside the timeout and the signal: a call that fails has left the path alone.
---@param job fanout.download.Job
---@return { res: fanout.http.Response?, stopped: fanout.Error? }
local function fetch_and_commit(job)
  fanout.defer(function()
    job:close()
  end)
  local limits = { timeout = job.opts.timeout, signal = job.opts.signal }
  local jobs = { job } ---@type fanout.download.Job[]
  local outcome, stopped = fanout.race(jobs, fetch, limits)
  if not (outcome and outcome.res) then
    return { stopped = stopped }
  end
  if outcome.copy or outcome.res.status == 304 then
    job.store:commit(outcome.copy)
  else
    job.store:suspend()
  end
  return { res = not job.store.error and outcome.res or nil }
end

---@param job fanout.download.Job
---@param stopped fanout.Error?
---@return boolean
local function ran_out_of_time(job, stopped)
  return fanout.is_error(stopped, "timeout") and not (job.opts.signal and job.opts.signal.aborted)
end

---@param job fanout.download.Job
---@return string
local function timed_out(job)
  return ("timed out after %g s"):format(math.max(job.opts.timeout, 0))
end

---Why a source gave no file. Wrong bytes say more than whatever its last try ran into.
---@param source fanout.download.Source
---@return fanout.Error?
local function error_of(source)
  return source.error and (source.mismatch or source.error)
end

local function ignore() end

---Downloads one URL.
---@param get fun(url: string, opts: fanout.http.Options): fanout.http.Response?, fanout.Error?
---@param url string
---@param path string
---@param opts fanout.download.Options
---@return fanout.http.Response?
---@return fanout.Error?
function download.single(get, url, path, opts)
  local source = { url = url, healthy = true, history = {} }
  local set =
    { sources = { source }, asked = ignore, failed = ignore, beaten = ignore, won = ignore }
  local job = Job.new(get, set, path, opts)
  local outcome = fanout.run(fetch_and_commit, job)
  local disk, first = job.store.error, job.transfers[1]
  if outcome.res then
    return outcome.res
  end
  url = first and first.res and first.res.url or url
  if ran_out_of_time(job, outcome.stopped) then
    return nil, errors.new("timeout", url, timed_out(job))
  elseif disk and not outcome.stopped then
    return nil, errors.new("io", url, disk.message, { code = disk.code })
  end
  return nil, outcome.stopped or error_of(source)
end

---@param job fanout.download.Job
---@return fanout.Error
local function all_failed(job)
  local failed = {}
  for _, source in ipairs(job.sources) do
    failed[#failed + 1] = source.error and source or nil
  end
  -- `any` words an aggregate, and works out whether and when it can be retried.
  local _, err = fanout.any(failed, function(source)
    return nil, error_of(source)
  end)
  local summary = ("%s: %d of %d mirrors failed"):format(job.set.label, #failed, #job.sources)
  local refusal = job.refused and ", and the budget refused another attempt" or ""
  err.message, err.errors = summary .. refusal .. (err.message:match(";.*") or ""), {}
  for _, source in ipairs(failed) do
    err.errors[source.index] = error_of(source)
  end
  return err
end

---Downloads a file that several mirrors have.
---@param set fanout.download.Set
---@param path string
---@param opts fanout.download.Options
---@return fanout.http.Response? res with `mirror` and `attempts`
---@return fanout.Error? err with `attempts`
function download.mirrored(set, path, opts)
  local job = Job.new(require("fanout.http").get, set, path, opts)
  local outcome = fanout.run(fetch_and_commit, job)
  local res, first = outcome.res, job.transfers[1]
  if res then
    res.mirror, res.attempts = job.winner.name, job.attempts
    return res
  end
  -- A copy, since a signal gives the same reason to every call that it stops.
  local cause = outcome.stopped or job.store.error or job.fatal or all_failed(job)
  local err = fanout.error(cause.kind, cause.message, cause)
  err.attempts = job.attempts
  if ran_out_of_time(job, outcome.stopped) then
    err.message, err.retryable = set.label .. " " .. timed_out(job), first ~= nil
    if first then
      set.beaten(first.source)
    end
  end
  return nil, err
end

return download
