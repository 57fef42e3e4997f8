--- Query strings, forms and JSON.
local check = require("fanout.check")
local engine = require("fanout.internal.engine")
local fanout = require("fanout")

local encode = {}

local ESCAPES = {}
for byte = 0, 255 do
  ESCAPES[string.char(byte)] = ("%%%02X"):format(byte)
end

local number_text = engine.http.number_text

local function escape(name, what, value)
  local kind = type(value)
  if kind ~= "string" and kind ~= "number" and kind ~= "boolean" then
    local message = "%s: %s can hold strings, numbers, booleans and lists of them, got %s"
    engine.misuse(message:format(name, what, kind))
  end
  local text = kind == "number" and number_text(value) or tostring(value)
  return (text:gsub("[^A-Za-z0-9._~-]", ESCAPES))
end

--- Names are sorted, so that the same table always gives the same text.
---@param name string
---@param what string
---@param fields any
---@return string
local function encode_fields(name, what, fields)
  check.argument(name, what, fields, check.table)
  local keys, parts = {}, {}
  for key in pairs(fields) do
    check.argument(name, "a name in " .. what, key, check.string)
    keys[#keys + 1] = key
  end
  table.sort(keys)
  for _, key in ipairs(keys) do
    local prefix, values = escape(name, what, key) .. "=", fields[key]
    if type(values) ~= "table" or (values[1] == nil and next(values) ~= nil) then
      values = { values }
    end
    for _, value in ipairs(values) do
      parts[#parts + 1] = prefix .. escape(name, what, value)
    end
  end
  return table.concat(parts, "&")
end

--- Adds to the URL's own query. A string is taken as encoded already.
---@param name string
---@param url string
---@param query table<string, any>|string
---@return string
function encode.query(name, url, query)
  check.argument(name, "url", url, check.string)
  local text = type(query) == "string" and query:gsub("^%?", ""):gsub("#", "%%23")
    or encode_fields(name, "query", query)
  if text == "" then
    return url
  end
  local base = url:match("^[^#]*")
  if not base:find("?", 1, true) then
    return base .. "?" .. text
  end
  return base .. (base:find("[?&]$") and "" or "&") .. text
end

---@param url string
---@return boolean
function encode.has_scheme(url)
  return url:find("^%a[%w+.-]*://") ~= nil
end

--- Puts `path` after the base's own path, and keeps the base's query. It is appended rather than
--- resolved: no path, not even "//host", can lead away from the base's host.
---@param base string
---@param path string
---@return string
function encode.join(base, path)
  local start, query = base:match("^([^?#]*)%??([^#]*)")
  if path ~= "" and not path:find("^%?") then
    start = start:gsub("/$", "") .. (path:find("^/") and "" or "/")
  end
  return query == "" and start .. path or encode.query("http", start .. path, query)
end

local cjson, sentinel, unloaded

--- A closing state unloads lua-cjson's library before it runs finalizers that are older. This one
--- is newer, so it hears of that in time.
local function watch_unloading()
  sentinel = newproxy and newproxy(true) or {}
  local metatable = getmetatable(sentinel) or {}
  function metatable.__gc()
    unloaded = true
  end
  debug.setmetatable(sentinel, metatable)
end

--- An instance of our own: the program's settings do not reach it, nor ours the program's.
function encode.cjson()
  if unloaded then
    error("fanout: the Lua state is closing", 0)
  elseif not cjson then
    cjson = require("cjson").new()
    cjson.decode_invalid_numbers(false)
    watch_unloading()
  end
  return cjson
end

local function find_inexact(value)
  if type(value) ~= "table" then
    return type(value) == "number"
      and (value >= 1e14 or value <= -1e14 or tonumber(("%.14g"):format(value)) ~= value)
  end
  for _, member in next, value do
    if find_inexact(member) then
      return true
    end
  end
  return false
end

--- A copy in which each number that lua-cjson would round is a string, marked for unquoting.
local function protect(value, mark)
  if type(value) ~= "table" then
    return find_inexact(value) and mark .. number_text(value) or value
  end
  local copy = {}
  for key, member in next, value do
    copy[key] = protect(member, mark)
  end
  return setmetatable(copy, debug.getmetatable(value))
end

--- lua-cjson writes 14 digits at most, which would change an ID or a time in microseconds, or give
--- it an exponent that readers of integers refuse.
local function restore_digits(value, text)
  if not find_inexact(value) then
    return text
  end
  local mark = "number"
  while text:find(mark, 1, true) do
    mark = mark .. #mark
  end
  mark = mark .. ":"
  return (encode.cjson().encode(protect(value, mark)):gsub('"' .. mark .. '([^"]*)"', "%1"))
end

--- The body that the options give, and its content type; or `nil, nil, err`.
---@param name string
---@param opts fanout.http.Options
---@return string? body
---@return string? content_type
---@return table? err
function encode.body(name, opts)
  local body, json, form = opts.body, opts.json, opts.form
  if json == nil and form == nil then
    return body
  elseif body ~= nil or (json ~= nil and form ~= nil) then
    engine.misuse(name .. ": give only one of body, json and form")
  elseif form ~= nil then
    return encode_fields(name, "form", form), "application/x-www-form-urlencoded"
  end
  local ok, text = pcall(encode.cjson().encode, json)
  if not ok then
    return nil, nil, fanout.error("invalid", ("%s: bad json: %s"):format(name, text))
  end
  return restore_digits(json, text), "application/json"
end

return encode
