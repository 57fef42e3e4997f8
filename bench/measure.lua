-- What a job uses inside the measured process: the meters, and the check that the work was done.

local measure = {}

---CPU microseconds per operation: user and system time of every thread in this process.
---@param operations integer
---@param work function
---@return number
function measure.cpu(operations, work)
  collectgarbage()
  local start = os.clock()
  work()
  return (os.clock() - start) * 1e6 / operations
end

---@param field "VmRSS"|"VmHWM" resident memory now, or at its peak
---@return number bytes
function measure.memory(field)
  local file = assert(io.open("/proc/self/status"))
  local kibibytes = file:read("*a"):match(field .. ":%s*(%d+)")
  file:close()
  return kibibytes * 1024
end

---@param what string
---@param actual any
---@param expected any
function measure.expect(what, actual, expected)
  if actual ~= expected then
    error(("%s: expected %s, got %s"):format(what, tostring(expected), tostring(actual)), 2)
  end
end

---@generic T
---@param count integer
---@param make? fun(index: integer): T the index itself by default
---@return T[]
function measure.list(count, make)
  local list = {}
  for index = 1, count do
    list[index] = make and make(index) or index
  end
  return list
end

---Runs one job of a module, and requires that it left nothing behind in the engine.
---@param module string
---@param name string
---@param ... string|number
---@return number figure
function measure.job(module, name, ...)
  local arguments = { ... }
  for index, argument in ipairs(arguments) do
    arguments[index] = tonumber(argument) or argument
  end
  local job = require("bench." .. module)[name] or error("no job named " .. name)
  local figure = job((table.unpack or unpack)(arguments))
  local fanout = package.loaded.fanout
  for kind, live in pairs(fanout and fanout.stats() or {}) do
    measure.expect(kind .. " left over", live, 0)
  end
  return figure
end

return measure
