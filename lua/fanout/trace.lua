-- fanout.trace: writes the spans that the engine recorded in the Chrome trace event format.
local check = require("fanout.check")
local engine = require("fanout.internal.engine")
local failure = require("fanout.policy.failure")
local fanout = require("fanout")
local fs = require("fanout.fs")
local values = require("fanout.internal.values")

-- A queued task takes up a row, so past this many tasks the time queued is only given as a number.
local MOST_TASKS_WITH_QUEUE = 1000

local DETAILS = { "parent", "queued_us", "error" }

local UTF8_SEQUENCES = {
  "^[\194-\223][\128-\191]",
  "^\224[\160-\191][\128-\191]",
  "^[\225-\236\238\239][\128-\191][\128-\191]",
  "^\237[\128-\159][\128-\191]",
  "^\240[\144-\191][\128-\191][\128-\191]",
  "^[\241-\243][\128-\191][\128-\191][\128-\191]",
  "^\244[\128-\143][\128-\191][\128-\191]",
}

---@param bytes string one byte above 127 and the continuation bytes after it
---@return string
local function valid_utf8(bytes)
  for _, sequence in ipairs(UTF8_SEQUENCES) do
    local character = bytes:match(sequence)
    if character then
      return character == bytes and character or character .. "\\ufffd"
    end
  end
  return "\\ufffd"
end

---@param character string
---@return string
local function escape(character)
  return ("\\u%04x"):format(character:byte())
end

---@param text string
---@return string json
local function quote(text)
  local escaped = text:gsub('[%z\1-\31"\\]', escape):gsub("[\128-\255][\128-\191]*", valid_utf8)
  return '"' .. escaped .. '"'
end

---@param tasks table[]
---@param field string
---@return table[]
local function sorted_by(tasks, field)
  local sorted = {}
  for i, task in ipairs(tasks) do
    sorted[i] = task
  end
  table.sort(sorted, function(a, b)
    return a[field] < b[field] or (a[field] == b[field] and a.id < b.id)
  end)
  return sorted
end

---Tasks that do not overlap share a row.
---@param tasks table[]
---@return table<integer, integer> row_of by task id
---@return integer rows
local function assign_rows(tasks)
  local by_end, ended = sorted_by(tasks, "to"), 1
  local row_of, free, rows = {}, {}, 0
  for _, task in ipairs(sorted_by(tasks, "from")) do
    while by_end[ended].to <= task.from do
      free[#free + 1] = row_of[by_end[ended].id]
      ended = ended + 1
    end
    if #free == 0 then
      rows = rows + 1
      free[1] = rows
    end
    row_of[task.id] = table.remove(free)
  end
  return row_of, rows
end

---A scripted transfer waits several times. The waits that take no time join their neighbour.
---@param spans table[]
---@return table[] tasks
---@return table[] waits
local function separate(spans)
  local tasks, waits, latest = {}, {}, {}
  for _, span in ipairs(spans) do
    local last = latest[span.task]
    local adjoins = last and last.name == span.name and last.ended == span.started
    if span.type == "task" then
      tasks[#tasks + 1] = span
    elseif adjoins and (last.started == last.ended or span.started == span.ended) then
      last.ended, last.outcome = span.ended, span.outcome
    else
      waits[#waits + 1], latest[span.task] = span, span
    end
  end
  return tasks, waits
end

---Gives each span its extent, `from` and `to`, in whole microseconds. None is empty, since some
---viewers never close an empty slice, and no wait sticks out of its task.
---@param tasks table[]
---@param waits table[]
local function measure(tasks, waits)
  local function microseconds(time)
    return math.floor((time - tasks[1].queued) * 1e6 + 0.5)
  end

  local by_id = {}
  for _, task in ipairs(tasks) do
    task.running = microseconds(task.started or task.ended)
    task.queued_us = task.running - microseconds(task.queued)
    task.from = #tasks <= MOST_TASKS_WITH_QUEUE and microseconds(task.queued) or task.running
    task.to = math.max(microseconds(task.ended), task.from + 1)
    by_id[task.id] = task
  end
  for _, wait in ipairs(waits) do
    wait.from = microseconds(wait.started)
    wait.to = math.max(microseconds(wait.ended), wait.from + 1)
    by_id[wait.task].to = math.max(by_id[wait.task].to, wait.to)
  end
end

---@param spans table[] the traced task first
---@return string json
local function encode(spans)
  local tasks, waits = separate(spans)
  measure(tasks, waits)
  local row_of, rows = assign_rows(tasks)

  -- Pieces, not a string for each event: LuaJIT can take quadratic time to intern many long
  -- strings that differ only in a few digits.
  local pieces = {}
  local function put(...)
    for i = 1, select("#", ...) do
      pieces[#pieces + 1] = select(i, ...)
    end
  end

  put('{"displayTimeUnit":"ms","traceEvents":[\n')
  put('{"ph":"M","pid":1,"name":"process_name","args":{"name":"fanout"}}')
  for row = 1, rows do
    put(',\n{"ph":"M","pid":1,"tid":', row, ',"name":"thread_name","args":{"name":"tasks"}}')
  end

  local function add(span, category, name, to)
    local task = span.id or span.task
    put(',\n{"ph":"X","pid":1,"tid":', row_of[task], ',"cat":"', category, '","name":', quote(name))
    put(',"ts":', span.from, ',"dur":', to - span.from)
    put(',"args":{"outcome":"', span.outcome, '","task":', task)
    for _, field in ipairs(DETAILS) do
      local value = span[field]
      if value then
        put(',"', field, '":', type(value) == "string" and quote(value) or value)
      end
    end
    put("}}")
  end

  -- Of two slices with the same extent, a viewer puts the earlier in the file on top.
  for _, task in ipairs(tasks) do
    add(task, "task", ("%s (%s)"):format(task.name, task.outcome), task.to)
    if task.from < task.running then
      add(task, "queued", "queued", task.running)
    end
  end
  for _, wait in ipairs(waits) do
    add(wait, "wait", wait.name, wait.to)
  end
  put("\n]}\n")
  return table.concat(pieces)
end

---Runs `fn(...)` as `fanout.run` does, and writes its trace to `path` however it ends. If `path`
---cannot be written, returns `nil, err` without running it.
---@param path string
---@param fn function
---@param ... any
---@return any ...
return function(path, fn, ...)
  check.argument("fanout.trace", "path", path, check.string)
  check.argument("fanout.trace", "fn", fn, check.callback)
  local written, err = fs.write(path, encode({}))
  if not written then
    return nil, err
  end

  local results = values.pack(engine.record(fn, ...))
  written, err = fanout.shield(fs.write, path, encode(results[1]))
  if not results[2] then
    error(results[3], 0)
  elseif not written and not failure.reported(results[3], results[4]) then
    return nil, err
  end
  return values.unpack(results, 3)
end
