-- One call to a set of mirrors: a staggered `fanout.any` over them, and what is learned from it.
local Health = require("fanout.policy.mirrors.health")
local Plan = require("fanout.policy.mirrors.plan")
local calls = require("fanout.policy.calls")
local failure = require("fanout.policy.failure")
local fanout = require("fanout")
local http = require("fanout.http")

---@class fanout.Attempt
---@field mirror string its base URL, without secrets
---@field outcome "won" | "failed" | "cancelled"
---@field elapsed number
---@field error any
---@field bytes? integer of a download

---@class fanout.MirrorCall
---@field label string names the call in messages
---@field fn fun(base: string): ...
---@field plan fanout.MirrorPlan
---@field learns_delay boolean
---@field attempts fanout.Attempt[] `attempts[i]` went to `plan.order[i]`
---@field chosen integer mirrors, from the front of the order, whose load counts this call
---@field failures integer
---@field refused? boolean the budget has denied an attempt

---@param call fanout.MirrorCall
---@return fanout.Mirror
local function choose_next(call)
  call.chosen = call.chosen + 1
  local mirror = call.plan.order[call.chosen]
  mirror.load = mirror.load + 1
  return mirror
end

---`fanout.any` pulls this when it is time for another attempt.
---@param call fanout.MirrorCall
---@return fun(): fanout.Mirror?
local function affordable_mirrors(call)
  local plan = call.plan
  local first = choose_next(call) ---@type fanout.Mirror?
  return function()
    local mirror = first
    first = nil
    if mirror or not plan.order[call.chosen + 1] then
      return mirror
    elseif not plan:admit() then
      call.refused = true
      return nil
    elseif call.learns_delay and call.failures < call.chosen and not plan.probing then
      plan.health:hedged()
    end
    mirror = choose_next(call)
    plan.health:chosen(mirror)
    return mirror
  end
end

---@param call fanout.MirrorCall
---@param position integer
---@return fanout.Attempt? attempt in front of the answer, which tells the caller who won
---@return any ...
local function ask(call, position)
  local health, mirror, started = call.plan.health, call.plan.order[position], fanout.now()
  local attempt = { mirror = mirror.shown, outcome = "cancelled", elapsed = 0 }
  call.attempts[position] = attempt
  health:asked(mirror)
  local wins = mirror.won

  fanout.defer(function(ok, err)
    attempt.elapsed = fanout.now() - started
    local seconds = attempt.elapsed - fanout.queued()
    if ok then
      return
    elseif not failure.interrupted(err) then
      attempt.outcome, attempt.error, call.failures = "failed", err, call.failures + 1
      health:failed(mirror, err, seconds)
    elseif position == 1 and mirror.won == wins then
      -- One that has answered others meanwhile is only busy, and its capacity is needed.
      Health.beaten(mirror, failure.weight(err, seconds, health.latencies))
    end
  end)
  local results = calls.pack(call.fn(mirror.base))
  if failure.reported(results[1], results[2]) then
    return nil, results[2]
  elseif results[1] == nil then
    return nil, fanout.error("empty", "the function returned nil, which is no answer")
  end
  return attempt, calls.unpack(results)
end

---@param call fanout.MirrorCall
---@param winner fanout.Attempt
---@return fanout.Mirror?
local function learn_from_win(call, winner)
  local health, order = call.plan.health, call.plan.order
  winner.outcome = "won"
  for position, attempt in ipairs(call.attempts) do
    if attempt == winner then
      -- A stall that could not be hedged would teach it to hedge later still.
      health:won(order[position], not call.refused and attempt.elapsed or nil)
      return order[position]
    elseif not fanout.is_error(attempt.error, "overloaded") then
      Health.beaten(order[position])
    end
  end
end

---@param call fanout.MirrorCall
---@return string
local function summarize(call)
  local summary = ("%s: %d of %d mirrors failed"):format(
    call.label,
    #call.attempts,
    #call.plan.order
  )
  return call.refused and summary .. ", and the budget refused another attempt" or summary
end

---@param call fanout.MirrorCall
---@param err fanout.Error
---@param signal fanout.Signal?
---@return fanout.Error err with `attempts`
local function describe(call, err, signal)
  -- A copy, since a signal gives the same reason to every call that it stops.
  local described = fanout.error(err.kind, err.message, err)
  described.attempts = call.attempts
  if err.kind == "aggregate" and err.errors then
    described.message = summarize(call) .. (err.message:match(";.*") or "")
    described.errors = {}
    for position, member in pairs(err.errors) do
      described.errors[call.plan.indexes[call.plan.order[position]]] = member
    end
    failure.share_status(described)
  elseif err.kind == "timeout" and not (signal and signal.aborted) then
    described.message = call.label .. err.message:gsub("^fanout%.any", "")
    described.retryable = call.attempts[1] and true
  end
  return described
end

---@param set fanout.Mirrors
---@param label string
---@param fn fun(base: string): ...
---@param opts fanout.WaitOptions
---@return any ...
local function hedge(set, label, fn, opts)
  ---@type fanout.MirrorCall
  local call = {
    label = label,
    fn = fn,
    plan = Plan.new(set.health, set.budget, true),
    learns_delay = not set.stagger,
    attempts = {},
    chosen = 0,
    failures = 0,
  }
  fanout.defer(function()
    call.plan:close(call.attempts[1] ~= nil)
    for position = 1, call.chosen do
      local mirror = call.plan.order[position]
      mirror.load = mirror.load - 1
    end
  end)
  local results = calls.pack(fanout.any(affordable_mirrors(call), function(_, position)
    return ask(call, position)
  end, {
    stagger = set.stagger or set.health:hedge_delay(),
    timeout = opts.timeout,
    signal = opts.signal,
  }))

  local winner, answer = results[1], results[2]
  if not winner then
    return nil, describe(call, answer, opts.signal)
  end
  local mirror = assert(learn_from_win(call, winner))
  if http.is_response(answer) then
    answer.mirror, answer.attempts = mirror.name, call.attempts
  end
  return calls.unpack(results, 2)
end

return hedge
