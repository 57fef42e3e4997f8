--- The test kit: a virtual clock, and a scripted network under the real HTTP client.
local Script = require("fanout.http.script")
local call = require("fanout.http.call")
local engine = require("fanout.internal.engine")
local fanout = require("fanout")

---@class fanout.testing.Request
---@field method string
---@field url string
---@field headers table<string, string> those that the caller gave, and the content type
---@field body? string
---@field multipart? fanout.http.Part[] each with its content as `value`
---@field at number seconds since the run began
---@field outcome? "answered"|"failed"|"cancelled" absent while the request is in flight

---@class fanout.testing
local testing = {}

--- The runs in progress, the innermost last.
---@type { started: number, open?: function, fault?: any }[]
local runs = {}

local function install_innermost_routes()
  call.network.open = nil
  for _, run in ipairs(runs) do
    call.network.open = run.open or call.network.open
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
  if not engine.is_callable(fn) then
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
  local script = Script.new(given, run)
  function run.open(jar, body)
    return engine.is_virtual() and script:transport(jar, body) or nil
  end
  install_innermost_routes()
  return script.log
end

--- Whether `testing.http` stands in for the network now.
---@return boolean
function testing.is_scripted()
  return call.network.open ~= nil and engine.is_virtual()
end

return testing
