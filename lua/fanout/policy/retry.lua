-- fanout.retry: calls a function again after a failure, with exponential backoff.
local calls = require("fanout.policy.calls")
local check = require("fanout.check")
local failure = require("fanout.policy.failure")
local fanout = require("fanout")

---@class fanout.RetryOptions: fanout.KnownNames
---@field attempts? number in all (3)
---@field delay? number before the second attempt (0.1); it doubles each time
---@field max_delay? number (10, or `delay` if that is longer)
---@field jitter? boolean shorten each delay by up to half, at random (true)
---@field timeout? number for all attempts and delays together
---@field attempt_timeout? number
---@field signal? fanout.Signal
---@field when? fun(err: any): any whether to retry this failure
---@field budget? fanout.Budget
---@field on_retry? fun(err: any, attempt: integer, delay: number)

local check_options = check.options("fanout.retry", {
  attempts = check.count,
  delay = check.seconds,
  max_delay = check.seconds,
  jitter = check.boolean,
  timeout = check.seconds,
  attempt_timeout = check.seconds,
  signal = check.signal,
  when = check.callback,
  budget = check.budget,
  on_retry = check.callback,
})

---@param fn function
---@param attempt integer
---@param seconds number?
---@return any ...
local function run_attempt(fn, attempt, seconds)
  if not seconds then
    return fanout.run(fn, attempt)
  end
  -- Packing the results tells this deadline from a timeout that fn itself returns.
  local results = fanout.timeout(seconds, function()
    return calls.pack(fanout.run(fn, attempt))
  end)
  if results then
    return calls.unpack(results)
  end
  local message = ("attempt %d of fanout.retry timed out after %g s"):format(attempt, seconds)
  return nil, fanout.error("timeout", message, { retryable = true, timeout = seconds })
end

---@param err any
---@param raised boolean
---@param when function?
---@return any
local function worth_retrying(err, raised, when)
  if fanout.is_error(err, "deadlock") then
    return false
  elseif when then
    return when(err)
  elseif fanout.is_error(err) then
    return err.retryable
  end
  return not raised
end

---Why a retry that the options allow must not be made. With no objection, it has been paid for.
---@param err any
---@param max_delay number
---@param budget fanout.Budget?
---@return string?
local function objection(err, max_delay, budget)
  local asked = failure.retry_after(err)
  if asked > max_delay then
    return ("it was asked to wait %g s, and max_delay is %g s"):format(asked, max_delay)
  elseif budget and not budget:spend() then
    return "its budget is spent"
  end
end

---A copy, since one error may have been given to many callers.
---@param err any
---@param attempt integer
---@param why string?
---@return any
local function explained(err, attempt, why)
  if not (why and fanout.is_error(err)) then
    return err
  end
  local message = ("%s; fanout.retry gave up after attempt %d: %s"):format(
    err.message,
    attempt,
    why
  )
  local copy = fanout.error(err.kind, message, err)
  copy.message = message
  return copy
end

---@param fn function
---@param opts fanout.RetryOptions
---@param last { err: any, attempt: integer? } is kept up to date with the latest failure
---@return any ...
local function keep_trying(fn, opts, last)
  local budget = opts.budget
  local backoff = math.max(opts.delay or 0.1, 0)
  local max_delay = math.max(opts.max_delay or math.max(backoff, 10), 0)
  local attempt = 1

  while true do
    local results = calls.pack(fanout.pcall(run_attempt, fn, attempt, opts.attempt_timeout))
    if budget and attempt == 1 then
      budget:earn()
    end
    local raised = not results[1]
    if not raised and not failure.reported(results[2], results[3]) then
      return calls.unpack(results, 2)
    end

    local err = results[raised and 2 or 3]
    last.err, last.attempt = err, attempt
    local wanted = attempt < (opts.attempts or 3) and worth_retrying(err, raised, opts.when)
    local why = wanted and objection(err, max_delay, budget) or nil
    if why or not wanted then
      last.err = explained(err, attempt, why)
      if raised then
        error(last.err, 0)
      end
      results[3] = last.err
      return calls.unpack(results, 2)
    end

    backoff = math.min(backoff, max_delay)
    local delay = opts.jitter == false and backoff or backoff * (1 - fanout.random() / 2)
    delay = math.max(delay, failure.retry_after(err))
    if opts.on_retry then
      opts.on_retry(err, attempt, delay)
    end
    fanout.sleep(delay)
    attempt, backoff = attempt + 1, backoff * 2.0
  end
end

---@param fn function
---@param opts fanout.RetryOptions
---@return any ...
local function try_in_time(fn, opts)
  local last, seconds = {}, opts.timeout or math.huge
  local results = calls.pack(fanout.timeout(seconds, keep_trying, fn, opts, last))
  local err = results[2]
  if results[1] or not fanout.is_error(err, "timeout") or rawequal(err, last.err) then
    return calls.unpack(results)
  end
  local message = err.message:gsub("^fanout%.timeout", "fanout.retry")
  if last.attempt then
    message = ("%s; attempt %d failed with: %s"):format(message, last.attempt, tostring(last.err))
  end
  return nil, fanout.error("timeout", message, { reason = last.err, timeout = opts.timeout })
end

---Calls `fn(attempt)` until it succeeds, and returns its values or its last failure.
---@generic T
---@param fn fun(attempt: integer): T
---@param opts? fanout.RetryOptions
---@return T? value
---@return any ... the failure, or more values
return function(fn, opts)
  check.argument("fanout.retry", "fn", fn, check.callback)
  opts = check_options(opts)
  if opts.signal then
    return fanout.with(opts.signal, try_in_time, fn, opts)
  end
  return try_in_time(fn, opts)
end
