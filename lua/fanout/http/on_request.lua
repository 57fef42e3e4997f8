--- Runs a client's `on_request` as a part of its call: under the call's timeout and signal.
local engine = require("fanout.internal.engine")
local errors = require("fanout.download.errors")
local fanout = require("fanout")

local native = engine.http

local DEFAULT_TIMEOUT = 30 -- as in csrc/http/lua/options.c

---@param hooked fanout.http.Hooked
---@return number? seconds none for a long transfer
local function default_timeout(hooked)
  local opts = hooked.opts
  local is_upload = opts.file or opts.multipart or engine.is_callable(opts.body)
  return not (hooked.is_download or opts.stream or is_upload) and DEFAULT_TIMEOUT or nil
end

---@param req fanout.http.Outgoing
---@param seconds number
---@return fanout.Error
local function timed_out(req, seconds)
  local text = "%s %s: on_request timed out after %g s"
  return fanout.error(
    "timeout",
    text:format(req.method, native.redact(req.url), seconds),
    { url = errors.without_credentials(req.url), retryable = true, timeout = seconds }
  )
end

---@param hook fun(req: fanout.http.Outgoing): nil, any?
---@param req fanout.http.Outgoing
---@param hooked fanout.http.Hooked
---@return number? timeout for the request
---@return any err
return function(hook, req, hooked)
  local default, signal = default_timeout(hooked), hooked.opts.signal
  local limits = { timeout = req.timeout, signal = signal }
  native.check(hooked.name, "GET", "", limits)
  limits.timeout = limits.timeout or default

  local began, failure = fanout.now(), nil
  local function run()
    hooked.announced = true
    local value, err = hook(req)
    if not value then
      failure = err
    end
    return true
  end
  local ok, finished, stopped = pcall(fanout.race, { run }, limits)
  -- `on_done` relies on what the hook puts in `req`, so a call that was stopped at once still runs
  -- it, as far as its first wait. A cancelled task has no time left; a thread whose task died with
  -- its nginx caller has no deadline, and no context to run the hook in.
  if not hooked.announced and ok then
    -- Entries start in order, so the second ends the race at the hook's first wait.
    local began_well, raised = pcall(fanout.race, { run, function() end })
    if not began_well then
      ok, finished = false, raised
    end
  end
  if not hooked.announced and fanout.deadline() == 0 then
    pcall(run)
  end

  if not ok then
    error(finished, 0)
  elseif not finished then
    local is_own = fanout.is_error(stopped, "timeout") and not (signal and signal.aborted)
    return nil, is_own and timed_out(req, math.max(assert(limits.timeout), 0)) or stopped
  elseif failure ~= nil then
    return nil, failure
  end
  -- In whole milliseconds, so that a hook which does not wait leaves the timeout as it was given.
  local spent, timeout =
    math.floor((fanout.now() - began) * 1000 + 0.5) / 1000, req.timeout or default
  return type(timeout) == "number" and timeout - spent or timeout
end
