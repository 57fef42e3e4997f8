--- A client's `on_request` and `on_done`, around one of its calls.
local bodies = require("fanout.http.body")
local encode = require("fanout.http.encode")
local engine = require("fanout.internal.engine")
local fanout = require("fanout")
local options = require("fanout.http.options")
local response = require("fanout.http.response")
local run_on_request = require("fanout.http.on_request")

local native = engine.http

--- What the hooks are shown. It is the same table for both, so they may keep their own fields in it.
---@class fanout.http.Outgoing
---@field method string
---@field url string with its query
---@field headers fanout.http.Headers lower-case names; reading and writing ignore case
---@field timeout? number the call's option
---@field [string] any

---@class fanout.http.Hooks
---@field on_request? fun(req: fanout.http.Outgoing): nil, any?
---@field on_done? fun(req: fanout.http.Outgoing, res: fanout.http.Response?, err: any)

---@class fanout.http.Hooked one call of a client that has hooks
---@field name string the function that was called, for messages
---@field method string
---@field url string
---@field opts table a copy
---@field is_download boolean
---@field trusted? fanout.http.Headers for another origin: the caller's own, the only secrets that may go there
---@field refusal? fanout.Error why it cannot be sent
---@field announced? boolean whether `on_request` has begun
---@field send fun(method: string, url: string, opts: table): fanout.http.Response?, any

local hooks = {}

--- Each table of headers has a metatable of its own, which remembers how the names were spelt.
local function get_header(headers, name)
  if type(name) == "string" then
    return rawget(headers, name:lower())
  end
end

local function set_header(headers, name, value)
  local lower = type(name) == "string" and name:lower() or name
  getmetatable(headers)[1][lower] = name
  rawset(headers, lower, value)
end

local function open_headers(given, spellings)
  if given ~= nil and type(given) ~= "table" then
    return given
  end
  local headers = setmetatable({}, { spellings, __index = get_header, __newindex = set_header })
  for name, value in next, options.flat_headers(given or {}) do
    headers[name] = value
  end
  return headers
end

local function close_headers(headers, spellings, trusted)
  if type(headers) ~= "table" then
    return headers
  end
  trusted = trusted and open_headers(trusted, {})
  local plain = {}
  for name, value in next, options.flat_headers(headers) do
    if not trusted or native.is_public_header(name) or trusted[name] == value then
      plain[spellings[name] or name] = value
    end
  end
  return plain
end

---@param set fanout.http.Hooks
---@param hooked fanout.http.Hooked
local function send(set, hooked, req, spellings, hook)
  if hook then
    hook:arm()
  end
  local timeout = req.timeout
  if set.on_request then
    if not hooked.is_download then -- which may send its request several times
      bodies.make_now(hooked.name, hooked.opts)
    end
    local err
    timeout, err = fanout.excuse(run_on_request, set.on_request, req, hooked)
    if err ~= nil then
      return nil, err
    end
  end
  if hooked.refusal then
    return nil, hooked.refusal
  end
  hooked.opts.headers = close_headers(req.headers, spellings, hooked.trusted)
  hooked.opts.timeout = timeout
  return hooked.send(req.method, req.url, hooked.opts)
end

local function report(outcome, hook, ok, res, err)
  if ok and res and response.is_open(res) then
    outcome.res = res
    response.on_close(res, hook, outcome)
    return res
  end
  outcome.known, outcome.res, outcome.err = true, ok and res or nil, err
  if not ok then
    outcome.err = res
  end
  hook:call()
  return response.hand_on(ok, res, err)
end

---@param set fanout.http.Hooks
---@param hooked fanout.http.Hooked
---@return fanout.http.Response? res
---@return any err
function hooks.run(set, hooked)
  local opts, spellings = hooked.opts, {}
  local req = {
    method = hooked.method:upper(),
    url = encode.query(hooked.name, hooked.url, opts.query),
    headers = open_headers(opts.headers, spellings),
    timeout = opts.timeout,
  }
  opts.query = nil
  local on_done = set.on_done
  if not on_done then
    return send(set, hooked, req, spellings)
  end
  ---@type fanout.http.Outcome
  local outcome = {}
  local hook = native.hook(function()
    -- `on_done` relies on what `on_request` puts in `req`, and a caller may end before that begins.
    if set.on_request and not hooked.announced then
      return
    end
    local res, err = outcome.res, outcome.err
    if not outcome.known then
      err = res and fanout.error("aborted", "the response was closed before its end")
        or fanout.error("cancelled", "the call's task has gone")
    end
    on_done(req, res, err)
  end)
  return report(outcome, hook, pcall(send, set, hooked, req, spellings, hook))
end

return hooks
