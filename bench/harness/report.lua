-- What is printed, which rows the command line asks for, and the exit status.

local process = require("bench.harness.process")
local uv = require("luv")

local report = {}

local counts = { met = 0, missed = 0, ["not measured"] = 0, failed = 0 }
local failures, printed, current_heading = {}, false, nil

io.stdout:setvbuf("line")

---@param settings bench.Settings
function report.preamble(settings)
  local cpus = uv.cpu_info()
  local libcurl = process.run({ "pkg-config", "--modversion", "libcurl" }):match("%S+")
  print(("%s, %d cores, load %.1f; libcurl %s"):format(cpus[1].model, #cpus, uv.loadavg(), libcurl))
  print(("clients on core %s, servers on core %s"):format(process.client_cpu, process.server_cpu))
  if settings.quick then
    print("quick run: the figures are rough")
  end
end

---@param settings bench.Settings
---@param ... string the row's labels
---@return boolean
function report.wanted(settings, ...)
  local text = table.concat({ ... }, " "):lower()
  for _, word in ipairs(settings.words) do
    if not text:find(word, 1, true) then
      return false
    end
  end
  return true
end

---@param value number?
---@return string
function report.figure(value)
  if not value then
    return "-"
  end
  return (value >= 100 and "%.0f" or value >= 10 and "%.1f" or "%.2f"):format(value)
end

---Prints a row, below its heading unless that was the last one printed.
---@param heading string
---@param text string
---@param verdict string? "met", "missed", "not measured" or "failed"
function report.row(heading, text, verdict)
  if heading ~= current_heading then
    current_heading = heading
    print("\n" .. heading)
  end
  printed = true
  if verdict then
    counts[verdict] = counts[verdict] + 1
  end
  print((text:gsub("%s+$", "")))
end

---Keeps the reason for a failed run until the tables are done.
---@param label string
---@param message string
function report.failure(label, message)
  table.insert(failures, ("%s: %s"):format(label, message:sub(1, 600):gsub("%s+$", "")))
end

---@return boolean ok false if a run failed; a missed target is a result, not a failure
function report.summary()
  if not printed and #failures == 0 then
    io.stderr:write("no row matches; see ./run bench --help\n")
    return false
  end
  for _, failure in ipairs(failures) do
    print("\n" .. failure)
  end
  local line = "\n%d met, %d missed, %d not measured; %d runs failed"
  print(line:format(counts.met, counts.missed, counts["not measured"], #failures))
  return #failures == 0
end

return report
