-- fanout.mirrors: a hedged `fanout.any` over mirrors, in the order that policy/health.lua gives.
local Health = require("fanout.policy.health")
local check = require("fanout.check")
local encode = require("fanout.http.encode")
local engine = require("fanout.internal.engine")
local failure = require("fanout.policy.failure")
local fanout = require("fanout")
local http = require("fanout.http")
local http_call = require("fanout.http.call")
local response = require("fanout.http.response")
local values = require("fanout.internal.values")

---@class fanout.Attempt
---@field mirror string its base URL, without credentials
---@field outcome "won" | "failed" | "cancelled"
---@field elapsed number
---@field error any

---@class fanout.Mirrors
---@field package health fanout.Health
---@field package stagger number?
---@field package budget fanout.Budget?
local Mirrors = {}
Mirrors.__index = Mirrors

local a_set = check.instance("a set of mirrors", Mirrors)
local check_options =
  check.options("fanout.mirrors", { stagger = check.seconds, budget = check.budget })
local check_call_options =
  check.options("mirrors:call", { timeout = check.seconds, signal = check.signal })

---The state of one call.
---@class fanout.MirrorCall
---@field health fanout.Health
---@field budget fanout.Budget?
---@field order fanout.Mirror[]
---@field attempts fanout.Attempt[] `attempts[i]` went to `order[i]`
---@field prepaid boolean? the budget has been charged for the next attempt
---@field earned boolean? the budget has been credited with this call
---@field refused boolean? the budget has denied an attempt
---@field label string names the call in messages
---@field hedged boolean
---@field fatal table? a download's local failure, which no other mirror can cure

---@param self fanout.Mirrors
---@param label string
---@param hedged boolean
---@return fanout.MirrorCall
local function plan(self, label, hedged)
  local health, budget = self.health, self.budget
  local call = {
    health = health,
    budget = budget,
    order = health:rank(),
    attempts = {},
    label = label,
    hedged = hedged,
  }
  local probe = health:pick_probe(call.order, hedged)
  -- A probe must not make a call fail, so it goes first only once its fallback is paid for.
  if probe and (not budget or budget:spend()) then
    call.prepaid = budget ~= nil
    table.insert(call.order, 1, table.remove(call.order, probe))
    health:chosen(call.order[1])
  end
  return call
end

---@param call fanout.MirrorCall
local function earn_once(call)
  if call.budget and not call.earned then
    call.earned = true
    call.budget:earn()
  end
end

---`fanout.any` pulls this when it is time for another attempt.
---@param call fanout.MirrorCall
---@return fun(): fanout.Mirror?
local function affordable_mirrors(call)
  local position = 0
  return function()
    if call.fatal then
      return nil
    end
    position = position + 1
    if position > 1 and call.order[position] and call.budget then
      earn_once(call)
      call.refused = not (call.prepaid or call.budget:spend())
      call.prepaid = false
    end
    return not call.refused and call.order[position] or nil
  end
end

---@param call fanout.MirrorCall
---@param fn fun(base: string): ...
---@param position integer
---@return fanout.Attempt? attempt in front of the answer, which tells the caller who won
---@return any ...
local function ask(call, fn, position)
  local mirror, started = call.order[position], fanout.now()
  local attempt = { mirror = mirror.shown, outcome = "cancelled", elapsed = 0 }
  call.attempts[position] = attempt
  call.health:asked(mirror)

  fanout.defer(function(ok, err)
    attempt.elapsed = fanout.now() - started
    if not ok and not failure.interrupted(err) then
      attempt.outcome, attempt.error = "failed", err
      Health.failed(mirror, err)
      call.fatal = not call.hedged and fanout.is_error(err, "io") and err or nil
    end
  end)
  local results = values.pack(fn(mirror.base))
  if failure.reported(results[1], results[2]) then
    return nil, results[2]
  elseif results[1] == nil then
    return nil, fanout.error("empty", "the function returned nil, which is no answer")
  end
  return attempt, values.unpack(results)
end

---@param call fanout.MirrorCall
---@param winner fanout.Attempt
---@return fanout.Mirror?
local function learn_from_win(call, winner)
  winner.outcome = "won"
  for position, attempt in ipairs(call.attempts) do
    if attempt == winner then
      -- A stall that could not be hedged would teach it to hedge later still.
      local latency = call.hedged and not call.refused and attempt.elapsed or nil
      call.health:won(call.order[position], latency)
      return call.order[position]
    end
    Health.beaten(call.order[position])
  end
end

---@param call fanout.MirrorCall
---@return string
local function summarize(call)
  local summary = ("%s: %d of %d mirrors failed"):format(call.label, #call.attempts, #call.order)
  return call.refused and summary .. ", and the budget refused another attempt" or summary
end

---@param call fanout.MirrorCall
---@param err table
---@param signal table?
---@return table err with `attempts`
local function learn_from_failure(call, err, signal)
  -- A copy, since a signal gives the same reason to every call that it stops.
  local described = fanout.error(err.kind, err.message, err)
  described.attempts = call.attempts
  if err.kind == "aggregate" then
    described.message = summarize(call) .. (err.message:match(";.*") or "")
    described.errors = {}
    for position, member in pairs(err.errors) do
      described.errors[call.order[position].index] = member
    end
  elseif err.kind == "timeout" and not (signal and signal.aborted) then
    described.message = call.label .. err.message:gsub("^fanout%.any", "")
    if call.attempts[1] then
      described.retryable = true
      Health.beaten(call.order[1])
    end
  end
  return described
end

---@param self fanout.Mirrors
---@param label string
---@param fn fun(base: string): ...
---@param opts table
---@param hedged boolean
---@return any ...
local function run(self, label, fn, opts, hedged)
  local call = plan(self, label, hedged)
  local results = values.pack(fanout.any(affordable_mirrors(call), function(_, position)
    return ask(call, fn, position)
  end, {
    stagger = hedged and (self.stagger or self.health:hedge_delay()) or math.huge,
    timeout = opts.timeout,
    signal = opts.signal,
  }))
  if call.attempts[1] then
    earn_once(call)
  end
  if call.prepaid then
    call.budget:refund()
  end

  local winner, answer = results[1], results[2]
  if not winner then
    return nil, learn_from_failure(call, call.fatal or answer, opts.signal)
  end
  local mirror = assert(learn_from_win(call, winner))
  if response.is(answer) then
    answer.mirror, answer.attempts = mirror.name, call.attempts
  end
  return values.unpack(results, 2)
end

---@param self fanout.Mirrors
---@param name string
---@param path string
---@param send fun(url: string): ...
---@param opts table
---@param hedged boolean
---@return table? response
---@return table? err
local function request(self, name, path, send, opts, hedged)
  if encode.has_scheme(path) then
    local message = name .. ": got a whole URL, but needs a path to put after each mirror's base"
    return nil, fanout.error("invalid", message, { attempts = {} })
  end
  return run(self, name .. " " .. path:gsub("%c", "?"), function(base)
    return send(encode.join(base, path))
  end, opts, hedged)
end

---Gets `path` from the first mirror to answer well. `opts` are those of `http.get`.
---@param path string
---@param opts? table
---@return table? response with `mirror` and `attempts`
---@return table? err with `attempts`
function Mirrors:get(path, opts)
  check.argument("mirrors:get", "self", self, a_set)
  check.argument("mirrors:get", "path", path, check.string)
  opts = type(opts) == "table" and opts or {}
  http_call.check("mirrors:get", opts)
  http_call.refuse_progress("mirrors:get", opts)
  return request(self, "mirrors:get", path, function(url)
    return http.get(url, opts)
  end, opts, true)
end

---Saves `path` as `file`, from one mirror at a time. `opts` are those of `http.download`.
---@param path string
---@param file string
---@param opts? table
---@return table? response with `mirror` and `attempts`
---@return table? err with `attempts`
function Mirrors:download(path, file, opts)
  check.argument("mirrors:download", "self", self, a_set)
  check.argument("mirrors:download", "path", path, check.string)
  check.argument("mirrors:download", "file", file, check.string)
  http_call.check("mirrors:download", opts)
  return request(self, "mirrors:download", path, function(url)
    return http.download(url, file, opts)
  end, opts or {}, false)
end

---Hedges `fn(base)`, which must therefore be safe to run twice, and returns the winner's values.
---@param fn fun(base: string): ...
---@param opts? { timeout?: number, signal?: userdata }
---@return any ...
function Mirrors:call(fn, opts)
  check.argument("mirrors:call", "self", self, a_set)
  check.argument("mirrors:call", "fn", fn, check.callback)
  return run(self, "mirrors:call", fn, check_call_options(opts), true)
end

---One row for each mirror, in the order given.
---@return { mirror: string, healthy: boolean, latency: number?, requests: integer, won: integer, failed: integer }[]
function Mirrors:stats()
  check.argument("mirrors:stats", "self", self, a_set)
  return self.health:stats()
end

---@param urls string[] base URLs, the preferred first; blank ones are skipped
---@param opts? { stagger?: number, budget?: fanout.Budget }
---@return fanout.Mirrors
return function(urls, opts)
  check.argument("fanout.mirrors", "urls", urls, check.table)
  check.list(
    "fanout.mirrors",
    "urls",
    urls,
    "mirrors have no names, and options go in a second table"
  )
  opts = check_options(opts)
  local health = Health.new()
  for index, url in ipairs(urls) do
    check.argument("fanout.mirrors", ("urls[%d]"):format(index), url, check.string)
    local base = url:gsub("^\239\187\191", ""):match("%S.*")
    if base then
      health:add(index, url, base:match("^.*%S"))
    end
  end
  if #health.mirrors == 0 then
    engine.misuse("fanout.mirrors: urls must be a list of at least one URL")
  end
  return setmetatable({ health = health, stagger = opts.stagger, budget = opts.budget }, Mirrors)
end
