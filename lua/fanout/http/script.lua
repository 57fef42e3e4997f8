--- The Lua half of the scripted network: it logs each request, and gives the mock its reply.
local call = require("fanout.http.call")
local cookies = require("fanout.http.script_cookies")
local engine = require("fanout.internal.engine")
local fanout = require("fanout")
local routes = require("fanout.http.routes")

---@class fanout.testing.Script
---@field log fanout.testing.Request[]
---@field package match fun(url: string): fanout.testing.Route?
---@field package run { started: number, fault?: any }
local Script = {}
Script.__index = Script

local HEADERS = {
  __index = function(headers, name)
    return type(name) == "string" and rawget(headers, name:lower()) or nil
  end,
}

--- From the lines of csrc/http/request.h.
local function headers_of(lines)
  local headers = {}
  for _, line in ipairs(lines) do
    local name, joint, value = line:match("^([^:;]*)(. ?)(.*)")
    name = name:lower()
    if joint ~= ":" then
      headers[name] = headers[name] and headers[name] .. ", " .. value or value
    end
  end
  return setmetatable(headers, HEADERS)
end

---@return fanout.testing.Request?
local function request_of(mock, jar, sources)
  local method, url, lines, contents, is_form = mock:request()
  if not method then
    return nil
  end
  lines[#lines + 1] = jar and cookies.header(jar, url)
  local request = { method = method, url = url, headers = headers_of(lines) }
  if not is_form then
    request.body = contents[1]
    return request
  end
  request.multipart = {}
  for index, part in ipairs(sources) do
    request.multipart[index] =
      { name = part.name, filename = part.filename, type = part.type, value = contents[index] }
  end
  return request
end

--- Returns nil if the call was stopped while a function was working out the reply.
---@param request fanout.testing.Request
---@return fanout.testing.Reply?
function Script:reply_to(request, handle)
  local reply = self.match(request.url)
  if not reply then
    -- Kept as well as raised, because `any`, `retry` or a pcall could swallow it.
    local fault = ("testing.http: no route matches %s %s"):format(
      request.method,
      engine.http.redact(request.url)
    )
    request.outcome, self.run.fault = "failed", self.run.fault or fault
    error(fault, 0)
  elseif not engine.is_callable(reply) then
    return reply --[[@as fanout.testing.Reply]]
  end
  local ok, results = pcall(call.guard, handle, reply, request)
  if not ok then
    request.outcome = fanout.is_error(results, "cancelled") and "cancelled" or "failed"
    error(results, 0)
  end
  return results and (results[1] or false)
end

--- The transport for one call.
---@param jar? userdata
---@param body? string|fanout.http.Source[]
---@return fanout.http.Transport
function Script:transport(jar, body)
  local mock, request = engine.http.mock(), nil

  -- A stream's transfer ends in C, after its call has returned.
  local pending = {
    __index = function(_, key)
      return key == "outcome" and mock:outcome() or nil
    end,
  }

  local function serve(handle)
    if request then -- its redirect has been followed
      request.outcome = "answered"
    end
    request = request_of(mock, jar, body)
    if not request then
      return
    end
    request.at = fanout.now() - self.run.started
    self.log[#self.log + 1] = setmetatable(request, pending)
    local reply = self:reply_to(request, handle)
    if reply == nil then
      return
    end
    local steps, lines = routes.compile(reply, request.method)
    if jar then
      cookies.store(jar, request.url, lines)
    end
    for _, step in ipairs(steps) do
      mock:add(step.delay, step.error, step.body)
    end
    mock:play()
  end

  local function wait(handle)
    while true do
      local res, err = handle:wait()
      if res ~= false then
        if request then
          request.outcome = request.outcome -- fixes it, once it is known
        end
        return res, err
      end
      serve(handle)
    end
  end

  return { native = mock, wait = wait }
end

---@param given table<string, fanout.testing.Route|fanout.testing.Route[]>
---@param run { started: number, fault?: any }
---@return fanout.testing.Script
function Script.new(given, run)
  return setmetatable({ log = {}, match = routes.matcher(given), run = run }, Script)
end

return Script
