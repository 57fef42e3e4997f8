-- Runs a benchmark that starts its own servers and prints its own table.

local process = require("bench.harness.process")
local report = require("bench.harness.report")

local TIME_LIMIT = 180

---@param settings bench.Settings
---@param path string
---@param host bench.Host one of the interpreters
return function(settings, path, host)
  local label = ("%s on %s"):format(path, host.name)
  if not report.wanted(settings, label) then
    return
  end
  local command = {
    "env",
    "BENCH_CLIENT_CPU=" .. process.client_cpu,
    "BENCH_SERVER_CPU=" .. process.server_cpu,
    table.unpack(host.command(path)),
  }
  if settings.quick then
    table.insert(command, 2, "BENCH_QUICK=1")
  end
  local output, failure = process.start(command):wait(TIME_LIMIT)
  if not output then
    report.row(label, "failed", "failed")
    report.failure(label, failure)
    return
  end
  for line in output:gmatch("(.-)\n") do
    report.row(label, line, line:match("%f[%a]missed%f[%A]") or line:match("%f[%a]met%f[%A]"))
  end
end
