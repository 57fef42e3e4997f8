--- Runs one call. C does the work; this file calls the caller's functions, which C cannot do because
--- they may wait.
local Upload = require("fanout.http.upload")
local bodies = require("fanout.http.body")
local check = require("fanout.check")
local download = require("fanout.download")
local encode = require("fanout.http.encode")
local engine = require("fanout.internal.engine")
local fanout = require("fanout")
local options = require("fanout.http.options")
local response = require("fanout.http.response")

local native, is_callable = engine.http, engine.is_callable
local fetch = native.fetch

--- A call that takes more than one wait. csrc/http/lua/api.c says what each method does.
---@class fanout.http.Handle
---@field start fun(self: fanout.http.Handle)
---@field wait fun(self: fanout.http.Handle): fanout.http.Response|false|nil, fanout.Error?
---@field read fun(self: fanout.http.Handle): string?, fanout.Error?, string[]?
---@field set_idle_timeout fun(self: fanout.http.Handle, seconds: number)
---@field hungry fun(self: fanout.http.Handle): integer|false|nil, any
---@field stopped fun(self: fanout.http.Handle): nil, fanout.Error
---@field write fun(self: fanout.http.Handle, index: integer, piece: string?)
---@field status fun(self: fanout.http.Handle): integer?
---@field reject fun(self: fanout.http.Handle)
---@field on_close fun(self: fanout.http.Handle, hook: userdata)
---@field close fun(self: fanout.http.Handle)

--- A transport for one call, in place of libcurl. Its `wait` stands in for the handle's, and runs
--- the Lua that the transport yields to.
---@class fanout.http.Transport
---@field native userdata
---@field wait fun(handle: fanout.http.Handle): fanout.http.Response?, fanout.Error?

---@class fanout.http.Plan what Lua has to do for a call
---@field opts fanout.http.Options
---@field handle? fanout.http.Handle
---@field upload? fanout.http.Upload
---@field transport? fanout.http.Transport

--- `open`, while it is set, is asked for each call's transport, and returns nil for libcurl.
---@type { open?: fun(jar: userdata?, body: any): fanout.http.Transport? }
local network = {}

local call = { fetch = fetch, network = network }

local NO_OPTIONS = {}

--- Calls `fn(value)` under the call's timeout and signal. Returns its results as a list, or
--- `nil, err` if the call was stopped.
---@param handle fanout.http.Handle
---@param fn function
---@param value any
---@return any[]? results
---@return fanout.Error? err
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
    return results and res, err
  end
  local message = ("the response from %s did not pass verify"):format(native.redact(res.url))
  if results[2] ~= nil then
    message = ("%s: %s"):format(message, tostring(results[2]))
  end
  return nil,
    fanout.error("verify", message, { url = res.url, retryable = false, reason = results[2] })
end

--- Waits for the response, and meanwhile sends the body.
---@param plan fanout.http.Plan
---@param handle fanout.http.Handle
local function await(plan, handle)
  local wait, upload = (plan.transport or handle).wait, plan.upload
  if not upload then
    return wait(handle)
  end
  return fanout.race({
    function()
      return wait(handle)
    end,
    function()
      return upload:feed(handle)
    end,
  })
end

---@param plan fanout.http.Plan
---@param handle fanout.http.Handle
local function drive(plan, handle)
  local opts = plan.opts
  local accept = is_callable(opts.accept) and opts.accept --[[@as function]]
  if accept or plan.upload then
    handle:start()
  end
  local res, err = await(plan, handle)
  local status = accept and handle:status()
  if status and not accept(status) then
    handle:reject()
    return handle:wait()
  elseif not res then
    return nil, err
  elseif opts.stream then
    response.make_stream(res, handle)
  end
  if opts.verify then
    return verify(handle, opts, res)
  end
  return res
end

---@param plan fanout.http.Plan
---@param ... any the arguments of `open`
local function begin(plan, ...)
  local err
  if plan.upload then
    native.check(...)
    err = select(2, plan.upload:prepare(plan.opts))
  end
  if err == nil then
    plan.handle, err = native.open(...)
  end
  if not plan.handle then
    return nil, err
  end
  return drive(plan, plan.handle)
end

---@param plan fanout.http.Plan
local function finish(plan, ok, res, err)
  if plan.upload then
    plan.upload:close()
  end
  if plan.handle and not (ok and res and plan.opts.stream) then
    plan.handle:close()
  end
  return response.hand_on(ok, res, err)
end

---@param name string the function that was called, for messages
---@param method string
---@param url string
---@param opts? fanout.http.Options
---@param jar? userdata
---@return fanout.http.Response? res
---@return fanout.Error? err
function call.send(name, method, url, opts, jar)
  if opts == nil then
    opts = NO_OPTIONS
  elseif type(opts) ~= "table" then
    check.argument(name, "options", opts, check.table)
  elseif opts.on_progress ~= nil then
    engine.misuse(name .. ": on_progress is only for downloads")
  end
  url = encode.query(name, url, opts.query)
  local headers = options.flat_headers(opts.headers)
  local body, content_type, err = bodies.of(name, opts)
  if err then
    return nil, err
  end
  local upload = type(body) == "table" and Upload.new(name, body) or nil
  local transport = network.open and network.open(jar, body)
  local accept = opts.accept
  if
    not (upload or transport or opts.stream or opts.verify or (accept and is_callable(accept)))
  then
    return fetch(name, method, url, opts, headers, body, content_type, jar)
  end
  local plan, mock =
    { opts = opts, upload = upload, transport = transport }, transport and transport.native
  return finish(
    plan,
    pcall(begin, plan, name, method, url, opts, headers, body, content_type, jar, mock)
  )
end

--- Raises now for options that a later call would raise for. Those of a download are taken out of
--- the copy, and returned.
---@param name string
---@param copy fanout.http.Options from options.copy
---@return { on_progress?: function, resume?: boolean }
function call.check(name, copy)
  local own = {
    on_progress = options.take(name, copy, "on_progress", check.callback),
    resume = options.take(name, copy, "resume", check.boolean),
  }
  encode.query(name, "", copy.query)
  native.check(name, "GET", "", copy, options.flat_headers(copy.headers), (bodies.of(name, copy)))
  return own
end

---@param name string
---@param url string
---@param path string
---@param opts? fanout.download.Options
---@param jar? userdata
---@return fanout.http.Response? res
---@return fanout.Error? err
function call.download(name, url, path, opts, jar)
  check.argument(name, "url", url, check.string)
  check.argument(name, "path", path, check.string)
  local copy = options.copy(name, opts)
  options.extend(copy, call.check(name, copy))
  if copy.stream then
    engine.misuse(name .. ": a download cannot be a stream")
  end
  url, copy.query = encode.query(name, url, copy.query), nil
  copy.headers = options.flat_headers(copy.headers)
  local function get(target, given)
    return call.send(name, "GET", target, given, jar)
  end
  return download.single(get, url, path, copy)
end

--- Takes the argument of `request` apart.
---@param name string
---@param request fanout.http.Request
---@return string method
---@return string url
---@return fanout.http.Options opts
function call.split(name, request)
  check.argument(name, "options", request, check.table)
  local opts = options.copy(name, request)
  local method, url = options.take(name, opts, "method", check.string), opts.url
  opts.url = nil
  return method or "GET", url, opts
end

return call
