--- The routes of fanout.testing: which scripted reply a request gets, in the form that C plays.
local check = require("fanout.check")
local encode = require("fanout.http.encode")
local engine = require("fanout.internal.engine")
local options = require("fanout.http.options")

---@alias fanout.testing.Failure "dns"|"connect"|"tls"|"network"|"timeout"|"redirect"|"too_large"|"verify"

---@class fanout.testing.Chunk
---@field delay? number seconds after the headers, or the chunk before
---@field body? string
---@field error? fanout.testing.Failure

---@class fanout.testing.Reply: fanout.testing.Chunk
---@field status? integer 200 by default
---@field headers? table<string, string|number|(string|number)[]>
---@field chunks? fanout.testing.Chunk[] in place of `body`

---@alias fanout.testing.Route fanout.testing.Reply|fun(request: fanout.testing.Request): fanout.testing.Reply

---@class fanout.testing.Step what C plays: first the head, and then pieces of the body
---@field delay? number nil to come together with the step before
---@field error? string
---@field body string

local NAME = "testing.http"
local FIELDS = { "status", "headers", "body", "delay", "error", "chunks" }
local CHUNK_FIELDS = { "body", "delay", "error" }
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

local REASONS = {
  [200] = "OK",
  [201] = "Created",
  [202] = "Accepted",
  [204] = "No Content",
  [206] = "Partial Content",
  [301] = "Moved Permanently",
  [302] = "Found",
  [303] = "See Other",
  [304] = "Not Modified",
  [307] = "Temporary Redirect",
  [308] = "Permanent Redirect",
  [400] = "Bad Request",
  [401] = "Unauthorized",
  [403] = "Forbidden",
  [404] = "Not Found",
  [409] = "Conflict",
  [429] = "Too Many Requests",
  [500] = "Internal Server Error",
  [502] = "Bad Gateway",
  [503] = "Service Unavailable",
  [504] = "Gateway Timeout",
}

local routes = {}

local function step_of(chunk)
  local step = { delay = chunk.delay or 0, error = chunk.error, body = chunk.body or "" }
  check.argument(NAME, "delay", step.delay, check.seconds)
  check.argument(NAME, "body", step.body, check.string)
  if step.error ~= nil and not ERRORS[step.error] then
    local message = '%s: error must be a kind such as "connect", got %s'
    engine.misuse(message:format(NAME, tostring(step.error)))
  end
  return step
end

local function status_of(reply)
  local status = reply.status or 200
  check.argument(NAME, "status", status, check.number)
  if status % 1 ~= 0 or status < 200 or status > 999 then
    engine.misuse(("%s: status must be from 200 to 999, got %s"):format(NAME, tostring(status)))
  end
  return status
end

--- The header lines, and the length that they declare.
local function lines_of(headers)
  check.argument(NAME, "headers", headers, check.table)
  local lines, length = {}, nil
  for name, values in pairs(options.flat_headers(headers)) do
    check.argument(NAME, "a header's name", name, check.string)
    for _, value in ipairs(type(values) == "table" and values or { values }) do
      value = encode.text(value) or tostring(value)
      lines[#lines + 1] = (name .. ": " .. value):gsub("\n", " ")
      length = name:lower() == "content-length" and (tonumber(value) or 0) or length
    end
  end
  return lines, length
end

local function add_chunks(steps, chunks)
  check.argument(NAME, "chunks", chunks, check.table)
  check.list(NAME, "chunks", chunks, "put it in each chunk")
  for _, chunk in ipairs(chunks) do
    check.argument(NAME, "a chunk", chunk, check.table)
    engine.check_options(NAME, chunk, CHUNK_FIELDS)
    local step = step_of(chunk)
    steps[#steps + 1] = { delay = step.delay, body = step.body }
    steps[#steps + 1] = step.error and { delay = 0, error = step.error, body = "" }
  end
end

--- Checks a reply, and returns its steps and its header lines.
---@param reply fanout.testing.Reply
---@param method string of the request
---@return fanout.testing.Step[] steps
---@return string[] lines
function routes.compile(reply, method)
  check.argument(NAME, "a reply", reply, check.table)
  engine.check_options(NAME, reply, FIELDS)
  local head, status = step_of(reply), status_of(reply)
  local lines, length = lines_of(reply.headers or {})
  local steps, bodiless = { head, { body = head.body } }, status == 204 or status == 304
  if reply.chunks ~= nil then
    add_chunks(steps, reply.chunks)
  elseif not (length or bodiless) then
    lines[#lines + 1] = "content-length: " .. #head.body
  end
  local size = 0
  for index = 2, #steps do
    size = size + #steps[index].body
  end
  steps[#steps + 1] = size < (length or 0) and { delay = 0, error = "network", body = "" } or nil
  lines[0] = ("HTTP/1.1 %d %s"):format(status, REASONS[status] or "")
  head.body = table.concat(lines, "\n", 0) .. "\n\n"
  return (bodiless or method == "HEAD") and { head } or steps, head.error and {} or lines
end

--- "http://host" and "http://host/" are the same URL.
local function canonical(url)
  return (engine.http.normalize(url)) or url
end

--- The same for the start of a URL, which may end within its host or its last segment.
local function canonical_prefix(prefix)
  local whole = engine.http.normalize(prefix .. "x")
  if not prefix:find("://.*[/?]") then
    whole = engine.http.normalize(prefix)
  end
  return whole and whole:sub(1, -2) or prefix
end

--- Returns a function that gives the route's replies in turn, and then repeats the last.
local function turns(route)
  local list = type(route) == "table" and route[1] ~= nil and route or { route }
  check.list(NAME, "a route with several replies", list, "put it in each reply")
  for _, reply in ipairs(list) do
    if not engine.is_callable(reply) then
      routes.compile(reply, "GET")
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
  for key, route in pairs(engine.flatten(given)) do
    check.argument(NAME, "a route's URL", key, check.string)
    if key:sub(-1) == "*" then
      local prefix = canonical_prefix(key:sub(1, -2))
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
