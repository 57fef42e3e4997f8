-- Runs other programs. The pipes and the process group are in csrc/io/process.
local check = require("fanout.check")
local engine = require("fanout.internal.engine")
local fanout = require("fanout")

local native = engine.process

local CALL = "process.run"
local GRACE = 2
local MAX_OUTPUT = 64 * 1024 * 1024
local LONGEST_QUOTE = 200

-- Stopping has its own limits, of which `grace` is one.
local UNTIMED = { timeout = math.huge }

---@class fanout.process.Options : fanout.WaitOptions
---@field cwd? string
---@field env? table<string, string|number|false> added to the environment; false removes a name
---@field stdin? string
---@field accept? integer[]|integer|true the exit codes that succeed
---@field on_line? fun(line: string, stream: "stdout"|"stderr"): ...: any takes the output; may wait
---@field grace? number seconds between TERM and KILL
---@field max_output? number bytes of all the output, or of one line with `on_line`

---@class fanout.process.Result
---@field code integer
---@field stdout string
---@field stderr string
---@field elapsed number seconds

---@class fanout.process.Child
---@field wait fun(self: fanout.process.Child): boolean whether it has ended, or else has lines
---@field line fun(self: fanout.process.Child): string?, "stdout"|"stderr"
---@field output fun(self: fanout.process.Child): string, string
---@field outcome fun(self: fanout.process.Child): integer|string|false|nil, fanout.Error?
---@field stop fun(self: fanout.process.Child): boolean whether it has yet to end
---@field close fun(self: fanout.process.Child)

---@class fanout.process.Call
---@field last_complaint? string the last line of stderr that went to `on_line`
---@field argv string[]
---@field environment? string[]
---@field opts fanout.process.Options
---@field outcome? integer|string|false
---@field wait_error? fanout.Error
---@field stdout? string
---@field stderr? string
---@field failure? any of the start, or of `on_line`

---@param value any
---@return boolean
local function is_code(value)
  return type(value) == "number" and value % 1 == 0 and value >= 0 and value <= 255
end

local ACCEPT = check.rule("true, an exit code or a list of them", function(value)
  if type(value) ~= "table" then
    return value == true or is_code(value)
  end
  for key, code in pairs(value) do
    if type(key) ~= "number" or not is_code(code) then
      return false
    end
  end
  return true
end)

local WORD = check.rule("a string or a number", function(value)
  return type(value) == "string" or type(value) == "number"
end)

local ARGV = check.rule("a list that starts with the program's name", function(value)
  return type(value) == "table" and value[1] ~= nil
end)

local ENV_NAME = check.rule("a string with no '='", function(value)
  return type(value) == "string" and value:find("^[^=]+$") ~= nil
end)

local SIZE = check.rule("a whole number of bytes", function(value)
  return value == 0 or check.count.accepts(value)
end)

local check_options = check.options(CALL, {
  cwd = check.string,
  env = check.table,
  stdin = check.string,
  accept = ACCEPT,
  on_line = check.callback,
  timeout = check.seconds,
  signal = check.signal,
  grace = check.seconds,
  max_output = SIZE,
})

---A whole number reads the same on every interpreter, with all its digits.
---@param what string
---@param value string|number
---@return string
local function to_word(what, value)
  check.argument(CALL, what, value, WORD)
  if type(value) == "number" and value % 1 == 0 and math.abs(value) <= 2 ^ 53 then
    return ("%.0f"):format(value)
  end
  return tostring(value)
end

---@param argv (string|number)[]
---@return string[]
local function to_words(argv)
  check.argument(CALL, "the command", argv, ARGV)
  check.list(CALL, "the command", argv, "options go in a second table")
  local words = {}
  for index, value in ipairs(argv) do
    words[index] = to_word("each word of the command", value)
  end
  return words
end

---@param changes table<string, string|number|false>
---@return string[]
local function changed_environment(changes)
  local entries = {}
  for name, value in pairs(changes) do
    check.argument(CALL, "each name in env", name, ENV_NAME)
    if value then
      entries[#entries + 1] = name .. "=" .. to_word("env." .. name, value)
    end
  end
  for _, entry in ipairs(native.environment()) do
    if changes[entry:match("^[^=]*")] == nil then
      entries[#entries + 1] = entry
    end
  end
  return entries
end

---@param call fanout.process.Call
---@param child fanout.process.Child
---@return any failure
local function pass_lines(call, child)
  for line, stream in child.line, child do
    if stream == "stderr" and line:find("%S") then
      call.last_complaint = line
    end
    local ok, err = call.opts.on_line(line, stream)
    if not ok and err ~= nil then
      return err
    end
  end
end

---The collector does not know how much output a child holds, so it is closed here whatever happens.
---@param call fanout.process.Call
---@param child fanout.process.Child
---@param wanted boolean whether anybody may look at the output
local function finish(call, child, wanted)
  if child:stop() then
    child:wait()
  end
  if wanted then
    call.outcome, call.wait_error = child:outcome()
    call.stdout, call.stderr = child:output()
  end
  child:close()
end

---The body of the task that owns the child. Its own failures go in `call`, so that they cannot be
---taken for the call's timeout.
---@param call fanout.process.Call
---@return true
local function supervise(call)
  local opts = call.opts
  local child
  fanout.defer(function(ok)
    if child then
      finish(call, child, ok or opts.timeout ~= nil)
    end
  end, UNTIMED)
  child, call.failure = native.start(
    call.argv,
    call.environment,
    opts.cwd,
    opts.stdin,
    opts.on_line ~= nil,
    opts.max_output or MAX_OUTPUT,
    opts.grace or GRACE
  )
  local ended = false
  while not ended and call.failure == nil do
    ended = child:wait()
    if opts.on_line then
      call.failure = pass_lines(call, child)
    end
  end
  return true
end

---@param call fanout.process.Call
---@return true?, any
local function supervise_in_time(call)
  local seconds = call.opts.timeout
  if not seconds then
    return fanout.run(supervise, call)
  end
  local ok, err = fanout.timeout(seconds, supervise, call)
  if call.stdout and fanout.is_error(err, "timeout") then
    local message = ("%s did not end within %g s"):format(call.argv[1], seconds)
    local fields = { stdout = call.stdout, stderr = call.stderr, timeout = seconds }
    return nil, fanout.error("timeout", message, fields)
  end
  return ok, err
end

---@param accept integer[]|integer|true
---@param code integer
---@return boolean
local function accepts(accept, code)
  if type(accept) ~= "table" then
    return accept == true or accept == code
  end
  for _, accepted in pairs(accept) do
    if accepted == code then
      return true
    end
  end
  return false
end

---Programs say what went wrong last.
---@param stderr string
---@return string
local function quote_last_line(stderr)
  local line = stderr:sub(-LONGEST_QUOTE):match("([^\r\n]*%S)%s*$")
  return line and ": " .. line:gsub("^[\128-\191]+", ""):gsub("%c", " ") or ""
end

---Messages leave out the arguments, which may hold secrets.
---@param call fanout.process.Call
---@param elapsed number
---@return fanout.process.Result?, fanout.Error?
local function conclude(call, elapsed)
  local name, opts = call.argv[1], call.opts
  local outcome, err = call.outcome, call.wait_error
  if outcome == false then
    local what = opts.on_line and "a line" or "the output"
    local limit = opts.max_output or MAX_OUTPUT
    err = fanout.error(
      "too_large",
      ("%s of %s is longer than max_output, %.0f bytes"):format(what, name, limit)
    )
  end
  if err then
    return nil, err
  end
  local exited = type(outcome) == "number"
  ---@type table<string, any>
  local result = { stdout = call.stdout, stderr = call.stderr, elapsed = elapsed }
  result[exited and "code" or "signal"] = outcome
  if exited and accepts(opts.accept or 0, result.code) then
    return result
  end
  local message = (exited and "%s exited with code %s%s" or "%s was killed by %s%s")
  local why = quote_last_line(call.last_complaint or result.stderr)
  return nil, fanout.error("exit", message:format(name, outcome, why), result)
end

---@class fanout.process
local process = {}

---Runs a program, with no shell. When the call returns, the program's process group is gone.
---An `opts` that is not a table is skipped, so this serves as a mapper.
---@param argv (string|number)[] the program and its arguments
---@param opts? fanout.process.Options
---@return fanout.process.Result?, fanout.Error?
function process.run(argv, opts)
  opts = check_options(type(opts) == "table" and opts or nil)
  ---@type fanout.process.Call
  local call = {
    argv = to_words(argv),
    environment = opts.env and changed_environment(check.flatten(opts.env)),
    opts = opts,
  }
  local began = fanout.now()
  local result, err
  if opts.signal then
    result, err = fanout.with(opts.signal, supervise_in_time, call)
  else
    result, err = supervise_in_time(call)
  end
  if result and call.failure == nil then
    result, err = conclude(call, fanout.now() - began)
  elseif result then
    result, err = nil, call.failure
  end
  if result then
    return result
  end
  return nil, err
end

return process
