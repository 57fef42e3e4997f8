-- Runs the cases of the wide section, which are grouped by module.
--
-- A case's body gets a size and returns how many operations it saw succeed, which must equal the
-- size. It runs inside a task.

local measure = require("bench.measure")

---@alias bench.Servers { url: string, https: string, http2: string, ca_file: string, redis: integer }

local jobs = {}

---@param group string
---@return string lines one a case: size, whether the size is a count, where it runs, name
function jobs.list(group)
  local lines = {}
  for index, case in ipairs(require("bench.wide." .. group)) do
    local kind, where =
      case.repeats and "shape" or "count", case.standalone and "standalone" or "all"
    lines[index] = table.concat({ case.size, kind, where, case.name }, " ")
  end
  return table.concat(lines, "\n")
end

function jobs.case(group, index, size, url, https, http2, ca_file, redis)
  local fanout = require("fanout")
  local case = require("bench.wide." .. group)[index]
  local servers = { url = url, https = https, http2 = http2, ca_file = ca_file, redis = redis }
  local repeats = case.repeats or 1
  if not case.repeats then
    -- First-use costs would weigh on the small size alone, and so hide growth.
    assert(fanout.run(case.body, math.ceil(case.size / 20), servers))
  end
  return measure.cpu(size * repeats, function()
    for _ = 1, repeats do
      local done, err = fanout.run(case.body, size, servers)
      measure.expect("operations", done or tostring(err), size)
    end
  end)
end

---Peak resident megabytes of `each` over an iterator; in nginx, above those of the idle worker.
function jobs.stream(count)
  local idle = ngx and measure.memory("VmRSS") or 0
  local fanout = require("fanout")
  local pulled = 0
  local function next_item()
    pulled = pulled + 1
    return pulled <= count and pulled or nil
  end
  measure.expect("items", fanout.each(next_item, fanout.yield), count)
  return (measure.memory("VmHWM") - idle) / 1e6
end

return jobs
