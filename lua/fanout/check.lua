-- Checks arguments as fanout's own calls do. A wrong one raises at the caller's line.
local engine = require("fanout.internal.engine")

---@class fanout.check
local check = {}

---Raises a message at the nearest line outside fanout.
---@type fun(message: string)
check.misuse = engine.misuse

---Returns a table as it is, or a plain copy with all that it inherits through `__index` tables.
---@type fun(value: any): any
check.flatten = engine.flatten

---@class fanout.Rule
---@field expected string completes "must be ..."
---@field accepts fun(value: any): boolean

---@param expected string
---@param accepts fun(value: any): boolean
---@return fanout.Rule
function check.rule(expected, accepts)
  return { expected = expected, accepts = accepts }
end

---@param name string
---@return fanout.Rule
local function of_type(name)
  return check.rule("a " .. name, function(value)
    return type(value) == name
  end)
end

check.boolean = of_type("boolean")
check.callback = check.rule("a function", engine.is_callable)
check.number = of_type("number")
check.string = of_type("string")
check.table = of_type("table")

check.seconds = check.rule("a number of seconds", function(value)
  return type(value) == "number" and value == value
end)

check.amount = check.rule("a number of 0 or more", function(value)
  return type(value) == "number" and value >= 0
end)

check.count = check.rule("a whole number of 1 or more", function(value)
  return type(value) == "number" and value >= 1 and (value == math.huge or value % 1 == 0)
end)

check.signal = check.rule("a signal", function(value)
  return getmetatable(value) == "fanout.signal"
end)

check.budget = check.rule("a budget", function(value)
  return type(value) == "table" and type(value.spend) == "function"
end)

---@param name string
---@param class table the metatable of its objects
---@return fanout.Rule
function check.instance(name, class)
  return check.rule(name, function(value)
    return getmetatable(value) == class
  end)
end

---@param call string
---@param name string
---@param value any
---@param rule fanout.Rule
function check.argument(call, name, value, rule)
  if not rule.accepts(value) then
    engine.expected(value, call, name, rule.expected)
  end
end

---Raises for a key that `ipairs` would pass over.
---@param call string
---@param name string
---@param list table
---@param advice string where a named value belongs
function check.list(call, name, list, advice)
  local seen = {}
  for index in ipairs(list) do
    seen[index] = true
  end
  for key in pairs(list) do
    if type(key) == "string" then
      check.misuse(
        ("%s: %s must be a list, but has the key '%s'; %s"):format(call, name, key, advice)
      )
    elseif not seen[key] then
      check.misuse(("%s: %s must be a list, but item %d is nil"):format(call, name, #seen + 1))
    end
  end
end

---Makes a function that checks an options table, which may be nil, and returns a plain copy of it.
---What the table inherits counts as its own.
---@param call string
---@param rules table<string, fanout.Rule>
---@return fun(opts: table?): table
function check.options(call, rules)
  local names = {}
  for name in pairs(rules) do
    names[#names + 1] = name
  end
  table.sort(names)

  local function collect(opts, index, value, ...)
    local name = names[index]
    if not name then
      return opts
    elseif value ~= nil then
      check.argument(call, name, value, rules[name])
      opts[name] = value
    end
    return collect(opts, index + 1, ...)
  end

  return function(opts)
    return opts == nil and {} or collect({}, 1, engine.check_options(call, opts, names))
  end
end

return check
