--- The routes of fanout.testing: which scripted reply a request gets, in the form that C plays.
local check = require("fanout.check")
local engine = require("fanout.internal.engine")

---@class fanout.testing.Reply
---@field status? integer 200 by default
---@field headers? table<string, string|number|(string|number)[]>
---@field body? string
---@field delay? number seconds before the reply or the error
---@field error? "dns"|"connect"|"tls"|"network"|"timeout"|"redirect"|"too_large"|"verify"

---@alias fanout.testing.Route fanout.testing.Reply|fun(request: fanout.testing.Request): fanout.testing.Reply

local NAME = "testing.http"
local FIELDS = { "status", "headers", "body", "delay", "error" }
local ERRORS = {
  dns = true,
  connect = true,
  tls = true,
  network = true,
  timeout = true,
  redirect = true,
  too_large = true,
  verify = true,
}

local routes = {}

local function head_of(reply)
  local status = reply.status or 200
  check.argument(NAME, "status", status, check.number)
  if status % 1 ~= 0 or status < 200 or status > 999 then
    engine.misuse(("%s: status must be from 200 to 999, got %s"):format(NAME, tostring(status)))
  end
  local lines = { ("HTTP/1.1 %d"):format(status) }
  check.argument(NAME, "headers", reply.headers or {}, check.table)
  for name, values in pairs(reply.headers or {}) do
    check.argument(NAME, "a header's name", name, check.string)
    for _, value in ipairs(type(values) == "table" and values or { values }) do
      lines[#lines + 1] = (name .. ": " .. tostring(value)):gsub("\n", " ")
    end
  end
  return table.concat(lines, "\n") .. "\n\n"
end

--- Checks a reply, and returns the arguments of a handle's `script`.
---@param reply fanout.testing.Reply
---@return number delay
---@return string? failure
---@return string head
---@return string body
function routes.compile(reply)
  check.argument(NAME, "a reply", reply, check.table)
  engine.check_options(NAME, reply, FIELDS)
  local delay, failure, body = reply.delay or 0, reply.error, reply.body or ""
  check.argument(NAME, "delay", delay, check.number)
  check.argument(NAME, "body", body, check.string)
  if failure ~= nil and not ERRORS[failure] then
    engine.misuse(
      ('%s: error must be a kind such as "connect", got %s'):format(NAME, tostring(failure))
    )
  end
  return delay, failure, head_of(reply), body
end

--- "http://host" and "http://host/" are the same URL.
local function canonical(url)
  return ((engine.http.normalize(url) or url):gsub("^(%a+://[^/?]*)/?", "%1/"))
end

--- Returns a function that gives the route's replies in turn, and then repeats the last.
local function turns(route)
  local list = type(route) == "table" and route[1] ~= nil and route or { route }
  check.list(NAME, "a route with several replies", list, "put it in each reply")
  for _, reply in ipairs(list) do
    if type(reply) ~= "function" then
      routes.compile(reply)
    end
  end
  local used = 0
  return function()
    used = math.min(used + 1, #list)
    return list[used]
  end
end

--- Returns a function from a URL to its next reply, or to nil if no route matches.
---@param given table<string, fanout.testing.Route|fanout.testing.Route[]>
---@return fun(url: string): fanout.testing.Route?
function routes.matcher(given)
  check.argument(NAME, "routes", given, check.table)
  local exact, prefixes, lengths, seen = {}, {}, {}, {}
  for key, route in pairs(given) do
    check.argument(NAME, "a route's URL", key, check.string)
    if key:sub(-1) == "*" then
      local prefix = engine.http.normalize(key:sub(1, -2)) or key:sub(1, -2)
      prefixes[prefix] = turns(route)
      if not seen[#prefix] then
        seen[#prefix], lengths[#lengths + 1] = true, #prefix
      end
    else
      exact[canonical(key)] = turns(route)
    end
  end
  table.sort(lengths)

  return function(url)
    local wanted = canonical(url)
    local turn = exact[wanted]
    for index = #lengths, 1, -1 do
      turn = turn or prefixes[wanted:sub(1, lengths[index])]
    end
    return turn and turn()
  end
end

return routes
