--- Options tables as plain copies, so that they can be merged and passed on.
local check = require("fanout.check")
local engine = require("fanout.internal.engine")

local flatten = engine.flatten

local options = {}

--- Those that C does not know. An `__index` function can only be asked for a name.
local NAMES = {
  "url",
  "method",
  "on_progress",
  "resume",
  "split",
  "base_url",
  "cookies",
  "on_request",
  "on_done",
}
for _, name in ipairs(engine.http.option_names) do
  NAMES[#NAMES + 1] = name
end

--- Adds the entries of `source`, inherited ones too, to `target`.
---@generic T: table
---@param target T
---@param source table
---@return T
function options.extend(target, source)
  for key, value in next, flatten(source) do
    target[key] = value
  end
  return target
end

---@param name string the call, for messages
---@param opts? table
---@return table
function options.copy(name, opts)
  if opts == nil then
    return {}
  end
  check.argument(name, "options", opts, check.table)
  local copy = options.extend({}, opts)
  if getmetatable(opts) then
    for _, key in ipairs(NAMES) do
      copy[key] = opts[key]
    end
  end
  return copy
end

--- Removes an option from a copy, and returns it.
---@param name string
---@param copy table
---@param key string
---@param rule fanout.Rule
---@return any
function options.take(name, copy, key, rule)
  local value = copy[key]
  if value ~= nil then
    check.argument(name, key, value, rule)
    copy[key] = nil
  end
  return value
end

local function lower(name)
  return type(name) == "string" and name:lower() or name
end

--- A plain table of the headers of `own`, and those of `base` that it does not name in any case.
---@param base fanout.http.Headers
---@param own fanout.http.Headers
---@return fanout.http.Headers
function options.merge_headers(base, own)
  local merged, named = {}, {}
  for name, value in next, own do
    merged[name], named[lower(name)] = value, true
  end
  for name, value in next, base do
    if not named[lower(name)] then
      merged[name] = value
    end
  end
  return merged
end

--- The headers with those that they inherit, where a name hides the same name in any case.
---@param headers any
---@return any
function options.flat_headers(headers)
  local metatable = type(headers) == "table" and debug.getmetatable(headers)
  local base = metatable and rawget(metatable, "__index")
  if type(base) ~= "table" then
    return headers
  end
  local entries, inherited = flatten(headers), {}
  for name, value in next, options.flat_headers(base) do
    if entries[name] ~= nil then -- which leaves out a class's metamethods
      inherited[name] = value
    end
  end
  return options.merge_headers(inherited, headers)
end

return options
