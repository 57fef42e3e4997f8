--- The test kit: a virtual clock, and a scripted network under the real HTTP client.
local call = require("fanout.http.call")
local engine = require("fanout.internal.engine")
local fanout = require("fanout")
local routes = require("fanout.http.routes")

---@class fanout.testing.Request
---@field method string
---@field url string
---@field headers table<string, string> those that the caller gave, and the content type
---@field body? string
---@field at number seconds since the run began
---@field outcome? "answered"|"failed"|"cancelled" absent while the request is in flight

local testing = {}

--- The runs in progress, the innermost last.
---@type { started: number, answer?: function, fault?: any }[]
local runs = {}

local function install_innermost_routes()
  call.scripts.answer = nil
  for _, run in ipairs(runs) do
    call.scripts.answer = run.answer or call.scripts.answer
  end
end

local function leave(run, ok, ...)
  for index = #runs, 1, -1 do
    if runs[index] == run then
      table.remove(runs, index)
    end
  end
  install_innermost_routes()
  if run.fault then
    error(run.fault, 0)
  elseif not ok then
    error((...), 0)
  end
  return ...
end

--- `fanout.run` on a virtual clock, which jumps to the next deadline when every task waits.
---@param fn function
---@param ... any passed to `fn`
---@return any ... the values of `fn`
function testing.run(fn, ...)
  if type(fn) ~= "function" then
    return engine.run_virtual(fn, ...)
  end
  -- A run whose nginx request died never left.
  if not engine.is_virtual() then
    runs = {}
    install_innermost_routes()
  end
  local run = {}
  local function begin(...)
    run.started = fanout.now()
    runs[#runs + 1] = run
    return fn(...)
  end
  return leave(run, pcall(engine.run_virtual, begin, ...))
end

--- Replaces the network until the enclosing `testing.run` ends.
---@param given table<string, fanout.testing.Route|fanout.testing.Route[]> by URL, or by a prefix ending in `*`
---@return fanout.testing.Request[] log which grows as requests are made
function testing.http(given)
  local run = runs[#runs]
  if not run or not engine.is_virtual() then
    engine.misuse("testing.http: call it inside testing.run")
  end
  local match, log = routes.matcher(given), {}

  function run.answer(handle, request)
    request.at = fanout.now() - run.started
    log[#log + 1] = request
    local reply = match(request.url)
    if not reply then
      -- Kept as well as raised, because `any`, `retry` or a pcall could swallow it.
      local fault = ("testing.http: no route matches %s %s"):format(request.method, request.url)
      request.outcome, run.fault = "failed", run.fault or fault
      error(fault, 0)
    elseif type(reply) == "function" then
      local ok, results = pcall(call.guard, handle, reply, request)
      if not ok then
        request.outcome = fanout.is_error(results, "cancelled") and "cancelled" or "failed"
        error(results, 0)
      end
      -- A call that was stopped meanwhile ignores its reply.
      reply = (results or { {} })[1]
    end
    local delay, failure, head, body = routes.compile(reply)
    handle:script(delay, failure, head, body)
    return function(played)
      local delivered = failure and "failed" or "answered"
      request.outcome = request.outcome or (played and delivered or "cancelled")
    end
  end

  install_innermost_routes()
  return log
end

return testing
