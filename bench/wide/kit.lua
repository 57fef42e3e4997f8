-- What the wide section's cases are made of.

local fanout = require("fanout")
local measure = require("bench.measure")

local kit = { list = measure.list }

---@class bench.Case
---@field name string
---@field size integer at 1x
---@field body fun(size: integer, servers: bench.Servers): integer
---@field repeats integer? runs of the body, where the size is a depth, width or length
---@field standalone boolean? true if nginx does not offer the call

---A list of cases. `count` adds one whose size is a number of operations, and `shape` any other.
---@return table
function kit.cases()
  local cases = {}
  function cases.shape(name, size, repeats, body)
    cases[#cases + 1] = { name = name, size = size, repeats = repeats, body = body }
    return cases[#cases]
  end
  function cases.count(name, size, body)
    return cases.shape(name, size, nil, body)
  end
  return cases
end

---@param item any
---@return any item after letting others run
function kit.pause(item)
  fanout.yield()
  return item == nil or item
end

function kit.fail()
  return nil, "refused"
end

function kit.hang()
  return fanout.sleep(3600)
end

---Calls `step` in turn.
---@param count integer
---@param step fun(index: integer): any
---@return integer how many calls returned a true value
function kit.times(count, step)
  local done = 0
  for index = 1, count do
    done = done + (step(index) and 1 or 0)
  end
  return done
end

---A case's body that calls `step` in turn.
---@param step fun(index: integer): any
---@return fun(count: integer): integer
function kit.in_turn(step)
  return function(count)
    return kit.times(count, step)
  end
end

---Spawns tasks and returns once all have started.
---@param count integer
---@param fn fun(index: integer): any
---@return userdata[] tasks
function kit.crowd(count, fn)
  local started = 0
  local function enter(index)
    started = started + 1
    return fn(index)
  end
  local tasks = kit.list(count, function(index)
    return fanout.spawn(enter, index)
  end)
  while started < count do
    fanout.yield()
  end
  return tasks
end

---@param tasks userdata[]
---@param kind string? the kind of error that is expected instead of a value
---@return integer how many ended as expected
function kit.collect(tasks, kind)
  return kit.times(#tasks, function(index)
    local value, err = tasks[index]:wait()
    if kind then
      return fanout.is_error(err, kind)
    end
    return value
  end)
end

---Visits 1 to `count` in an order that favours neither end of a queue or heap.
---@param count integer not a multiple of the stride, which is prime
---@param index integer
---@return integer
function kit.scatter(count, index)
  return index * 7919 % count + 1
end

---Nests `wrap` around `innermost`.
---@param depth integer
---@param wrap fun(inner: function): any
---@param innermost fun(): any must give 0 for the depth to be counted
---@return integer? depth
---@return any err
function kit.nest(depth, wrap, innermost)
  if depth == 0 then
    return innermost()
  end
  local below, err = wrap(function()
    return kit.nest(depth - 1, wrap, innermost)
  end)
  return below and below + 1, err
end

---@param name string
---@return string
function kit.scratch(name)
  return (os.getenv("BENCH_SCRATCH") or "/tmp") .. "/" .. name
end

return kit
