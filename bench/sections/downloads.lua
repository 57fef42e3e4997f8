-- Downloads from mirrors with limited bandwidth, beside aria2c. Each client is a whole process, from
-- its start until its files are in place and their digests checked.

local hosts = require("bench.harness.hosts")
local process = require("bench.harness.process")
local report = require("bench.harness.report")
local uv = require("luv")

local MB, TRICKLE, AT_ONCE = 1e6, 20e3, 8
local MOST_TIME, MOST_BYTES, MOST_MEMORY, LEAST_RATIO = 1.2, 1.1, 32, 2

---@class bench.Scenario
---@field name string
---@field files integer
---@field size number of each file
---@field rates number[] of the mirrors, in the order given to the clients
---@field dies? number the share of the way at which the first mirror dies

---@type bench.Scenario[]
local SCENARIOS = {
  {
    name = "three equal mirrors",
    files = 1,
    size = 90 * MB,
    rates = { 10 * MB, 10 * MB, 10 * MB },
  },
  { name = "speeds of 1, 4 and 16", files = 1, size = 63 * MB, rates = { MB, 4 * MB, 16 * MB } },
  { name = "the first trickles", files = 1, size = 60 * MB, rates = { TRICKLE, 10 * MB, 10 * MB } },
  {
    name = "one dies a third of the way",
    files = 1,
    size = 72 * MB,
    rates = { 10 * MB, 10 * MB, 10 * MB },
    dies = 1 / 3,
  },
  {
    name = "200 small files, first trickles",
    files = 200,
    size = 0.3 * MB,
    rates = { TRICKLE, 10 * MB, 10 * MB },
  },
}

-- The better of these counts, for each scenario. More connections to a mirror made it no faster.
local ARIA2_FLAGS = {
  "--split=3 --min-split-size=1M --lowest-speed-limit=100K --uri-selector=adaptive",
  "--split=3 --min-split-size=1M --lowest-speed-limit=100K --stream-piece-selector=inorder -t 1",
}
local ARIA2 = "aria2c --no-conf --quiet --file-allocation=none --max-concurrent-downloads="
  .. AT_ONCE
local ARIA2_TIME_LIMIT = 15

local COLUMNS = "%-32s %6s %6s %6s %6s %6s %7s %6s  %s"
local HEADING = ("downloads: seconds; time over what bandwidth allows (<= %g), bytes sent over the files' (<= %g), MB resident (< %d)\n"):format(
  MOST_TIME,
  MOST_BYTES,
  MOST_MEMORY
) .. COLUMNS:format(
  "scenario",
  "allows",
  "ours",
  "time",
  "bytes",
  "MB",
  "aria2c",
  "ratio",
  "result"
)

---@param scenario bench.Scenario
---@param total number bytes
---@return number seconds that the mirrors' bandwidth allows
---@return number? bytes that the first mirror sends before it dies
local function allowance(scenario, total)
  local rate = 0
  for _, each in ipairs(scenario.rates) do
    rate = rate + each
  end
  if not scenario.dies then
    return total / rate
  end
  local first, before = scenario.rates[1], total * scenario.dies / rate
  return before + total * (1 - scenario.dies) / (rate - first), math.floor(before * first)
end

---Fills the served folder, and returns its list in the form of sha256sum.
---@param folder string
---@param count integer
---@param size integer
---@return string
local function publish(folder, count, size)
  local script =
    'cd "$0" && rm -f ./* && head -c "$1" /dev/urandom | split -d -a 3 -b "$2" - f && sync ./* && sha256sum f*'
  return process.run({ "sh", "-ec", script, folder, count * size, size })
end

---@param list string
---@param urls string[]
---@return string
local function aria2_input(list, urls)
  return (
    list:gsub("(%x+)  (%S+)\n", function(sha256, name)
      return ("%s/%s\n  checksum=sha-256=%s\n"):format(
        table.concat(urls, "/" .. name .. "\t"),
        name,
        sha256
      )
    end)
  )
end

---@class bench.Download
---@field seconds number
---@field sent number bytes
---@field memory number MB

local runs = 0

---Runs one client against mirrors of its own, and checks what it saved. Nil if it took too long.
---@param stage { port: string, scenario: bench.Scenario, list: string, dies: number? }
---@param command_for fun(urls: string[], folder: string): (string|number)[]
---@param time_limit integer?
---@return bench.Download?
local function measure(stage, command_for, time_limit)
  runs = runs + 1
  local urls, folder, usage = {}, process.scratch .. "/saved", process.scratch .. "/usage"
  for index, rate in ipairs(stage.scenario.rates) do
    local dies = index == 1 and stage.dies and ",dies=" .. stage.dies or ""
    urls[index] = ("http://127.0.0.%d:%s/name=r%d-%d,rate=%.0f%s"):format(
      index,
      stage.port,
      runs,
      index,
      rate,
      dies
    )
  end
  process.run({ "sh", "-ec", 'rm -rf "$0" && mkdir "$0"', folder })
  local command = { "time", "-f", "%M", "-o", usage, "timeout", "-s", "KILL", time_limit or 50 }
  table.move(command_for(urls, folder), 1, 64, #command + 1, command)
  local started = uv.hrtime()
  local output, failure = process.start(command, process.client_cpu):wait()
  local seconds = (uv.hrtime() - started) / 1e9
  if time_limit and seconds >= time_limit then
    return nil
  end
  assert(output, failure)
  process.run({
    "sh",
    "-ec",
    'cd "$0" && sha256sum --quiet -c "$1"',
    folder,
    process.write("list", stage.list),
  })
  local counts =
    process.run({ "curl", "-qsS", ("http://127.0.0.1:%s/sent/r%d-"):format(stage.port, runs) })
  local kibibytes = tonumber(process.run({ "cat", usage }))
  return { seconds = seconds, sent = tonumber(counts:match("%d+")), memory = kibibytes * 1024 / MB }
end

---@param stage { port: string, scenario: bench.Scenario, list: string, dies: number? }
---@return number seconds at most the time limit
local function best_of_aria2(stage)
  local best = ARIA2_TIME_LIMIT
  for _, flags in ipairs(ARIA2_FLAGS) do
    local run = measure(stage, function(urls, folder)
      local command = {}
      for word in (ARIA2 .. " " .. flags):gmatch("%S+") do
        command[#command + 1] = word
      end
      command[#command + 1] = "--dir=" .. folder
      command[#command + 1] = "--input-file="
        .. process.write("input", aria2_input(stage.list, urls))
      return command
    end, math.ceil(best))
    best = math.min(best, run and run.seconds or best)
  end
  return best
end

---@param settings bench.Settings
---@param port string
---@param served string
---@param scenario bench.Scenario
---@return number ratio aria2c's time over ours
local function play(settings, port, served, scenario)
  local size = math.floor(scenario.size * settings.scale)
  local total = size * scenario.files
  local allowed, dies = allowance(scenario, total)
  local stage =
    { port = port, scenario = scenario, list = publish(served, scenario.files, size), dies = dies }
  local ours = assert(measure(stage, function(urls, folder)
    local list = process.write("list", stage.list)
    return hosts.lua54.command(
      "bench/downloads/fanout.lua",
      list,
      folder,
      AT_ONCE,
      table.unpack(urls)
    )
  end))
  local theirs = best_of_aria2(stage)
  local time, bytes = ours.seconds / allowed, ours.sent / total
  local verdict = time <= MOST_TIME and bytes <= MOST_BYTES and ours.memory < MOST_MEMORY and "met"
    or "missed"
  local figure = report.figure
  local text = COLUMNS:format(
    scenario.name,
    figure(allowed),
    figure(ours.seconds),
    figure(time) .. "x",
    figure(bytes) .. "x",
    figure(ours.memory),
    (theirs == ARIA2_TIME_LIMIT and ">" or "") .. figure(theirs),
    figure(theirs / ours.seconds) .. "x",
    verdict
  )
  report.row(HEADING, text, verdict)
  return theirs / ours.seconds
end

---@param settings bench.Settings
return function(settings)
  local served = process.scratch .. "/served"
  assert(uv.fs_mkdir(served, tonumber("700", 8)))
  local server = process.start(
    { "lua5.4", "spec/download/support/mirror_server.lua", served },
    process.server_cpu
  )
  server:await(function()
    return server.output[1]
  end)
  local product, played = 1, 0
  for _, scenario in ipairs(SCENARIOS) do
    if report.wanted(settings, "downloads", scenario.name) then
      product, played =
        product * play(settings, server.output[1]:match("%d+"), served, scenario), played + 1
    end
  end
  if played == #SCENARIOS then
    local mean = product ^ (1 / played)
    local verdict = mean >= LEAST_RATIO and "met" or "missed"
    local label = ("geometric mean (>= %gx)"):format(LEAST_RATIO)
    report.row(
      HEADING,
      COLUMNS:format(label, "", "", "", "", "", "", report.figure(mean) .. "x", verdict),
      verdict
    )
  end
end
