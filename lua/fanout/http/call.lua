--- Runs one call. C does the work; this file encodes the options that are easier in Lua, and calls
--- the caller's functions, which C cannot do because they may wait.
local check = require("fanout.check")
local encode = require("fanout.http.encode")
local engine = require("fanout.internal.engine")
local fanout = require("fanout")
local response = require("fanout.http.response")

local fetch, open = engine.http.fetch, engine.http.open

--- fanout.testing sets `answer` while routes replace the network. It is given a handle and its
--- request, and returns a function to call with whether the reply was delivered.
---@type { answer?: fun(handle: any, request: table): fun(played: boolean) }
local scripts = {}

local call = { fetch = fetch, scripts = scripts }

local NO_OPTIONS = {}

--- Calls `fn(value)` under the call's timeout and signal. Returns its results as a list, or
--- `nil, err` if the call was stopped.
---@return any[]? results
---@return table? err
function call.guard(handle, fn, value)
  return fanout.race({
    function()
      return handle:stopped()
    end,
    function()
      return { fn(value) }
    end,
  })
end

local function verify(handle, opts, res)
  local results, err = call.guard(handle, opts.verify, res)
  if not results or results[1] then
    return results, err
  end
  local message = ("the response from %s did not pass verify"):format(res.url)
  if results[2] ~= nil then
    message = ("%s: %s"):format(message, tostring(results[2]))
  end
  return nil,
    fanout.error("verify", message, { url = res.url, retryable = false, reason = results[2] })
end

local function is_3xx(res)
  return res.status >= 300 and res.status <= 399
end

--- A download that ends at a redirect has no file, which is a failure unless the caller expects it.
local function dead_end(opts, res)
  if is_3xx(res) and res.status ~= 304 and opts.accept == nil and opts.redirects ~= 0 then
    local message = ("GET %s: status %d leads to no file"):format(res.url, res.status)
    return fanout.error("redirect", message, { url = res.url, retryable = false })
  end
end

local function finish(handle, opts, path, res, rejection)
  if rejection and not opts.accept(res.status) then
    res.path = nil
    return nil, rejection
  end
  local problem = path and dead_end(opts, res)
  if problem then
    return nil, problem
  elseif opts.stream then
    response.make_stream(res, handle)
  end
  if opts.verify then
    local ok, err = verify(handle, opts, res)
    if not ok then
      return nil, err
    end
  end
  -- A 304, or a redirect that was handed back, does not carry the file.
  if path and not is_3xx(res) then
    local ok, err = handle:commit()
    if not ok then
      return nil, err
    end
  end
  res.path = (res.status == 304 or not is_3xx(res)) and path or nil
  return res
end

local function drive(handle, opts, path, script)
  while true do
    local event, first, second = handle:next()
    if event == "response" then
      return finish(handle, opts, path, first, second)
    elseif event == "progress" then
      opts.on_progress(first, second)
    elseif event == "request" then
      script.settle = script.answer(handle, first)
    elseif event == "played" then
      script.settle(true)
    else
      return nil, second and not opts.accept(second.status) and second or first
    end
  end
end

local function run(name, method, url, opts, body, content_type, path)
  local script = engine.is_virtual() and scripts.answer and { answer = scripts.answer } or nil
  local handle, problem = open(name, method, url, opts, body, content_type, path, script ~= nil)
  if not handle then
    return nil, problem
  end
  local ok, res, err = pcall(drive, handle, opts, path, script)
  if script and script.settle then
    script.settle(false)
  end
  if not (ok and res and opts.stream) then
    handle:close()
  end
  if not ok then
    error(res, 0)
  elseif not res then
    return nil, err
  end
  return res
end

local function needs_lua(opts)
  local accept = opts.accept
  return opts.stream
    or opts.verify
    or (accept and accept ~= true and (type(accept) ~= "table" or getmetatable(accept)))
end

--- For a call that is no download.
---@param name string
---@param opts fanout.http.Options
function call.refuse_progress(name, opts)
  if opts.on_progress ~= nil then
    engine.misuse(name .. ": on_progress is only for downloads")
  end
end

---@param name string the function that was called, for messages
---@param method string
---@param url string
---@param opts? fanout.http.Options
---@param path? string where a download goes
---@return fanout.http.Response? res
---@return table? err
function call.send(name, method, url, opts, path)
  if opts == nil then
    opts = NO_OPTIONS
  end
  check.argument(name, "options", opts, check.table)
  if not path then
    call.refuse_progress(name, opts)
  end
  if opts.query ~= nil then
    url = encode.query(name, url, opts.query)
  end
  local body, content_type, err = encode.body(name, opts)
  if err then
    return nil, err
  elseif path or scripts.answer or needs_lua(opts) then
    return run(name, method, url, opts, body, content_type, path)
  end
  return fetch(name, method, url, opts, body, content_type)
end

---@param name string
---@param url string
---@param path string
---@param opts? fanout.http.Options
function call.download(name, url, path, opts)
  check.argument(name, "path", path, check.string)
  return call.send(name, "GET", url, opts, path)
end

--- Raises now for options that a later call would raise for.
---@param name string
---@param opts? fanout.http.Options
function call.check(name, opts)
  if opts == nil then
    return
  end
  check.argument(name, "options", opts, check.table)
  if opts.query ~= nil then
    encode.query(name, "", opts.query)
  end
  engine.http.check(name, "GET", "", opts, (encode.body(name, opts)))
end

--- Takes the argument of `request` apart.
---@param name string
---@param request fanout.http.Request
---@return string method
---@return string url
---@return fanout.http.Options opts
function call.split(name, request)
  check.argument(name, "options", request, check.table)
  local opts = {}
  for key, value in pairs(request) do
    opts[key] = value
  end
  opts.method, opts.url = nil, nil
  local method = request.method
  if method == nil then
    method = "GET"
  end
  return method, request.url, opts
end

return call
