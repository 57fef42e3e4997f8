-- Every public call on every host, at two sizes: cost per operation must not grow with the size.

local hosts = require("bench.harness.hosts")
local origin = require("bench.harness.origin")
local process = require("bench.harness.process")
local redis = require("bench.harness.redis")
local report = require("bench.harness.report")
local sample = require("bench.harness.sample")
local work = require("bench.get.work")

-- Every other file in bench/wide is a group of cases.
local NOT_GROUPS = { init = true, kit = true }

-- Leaving the processor's caches costs up to about this much; a quadratic step costs up to 10x.
local MOST_GROWTH = 2
local STREAM_ITEMS, STREAM_MEGABYTES = 10000000, 16

local LEFT, CELL = "%-12s %-35s %7s", " | %7s %7s %-12s"
local HEADING = ("CPU microseconds per operation at 1x and 10x the size; past %gx it GROWS\n"):format(
  MOST_GROWTH
) .. LEFT:format("group", "case", "1x size")
for _, host in ipairs(hosts.all) do
  HEADING = HEADING .. CELL:format("1x", "10x", host.name)
end

local LOCATIONS = [[
large_client_header_buffers 4 64k;
client_max_body_size 0;
absolute_redirect off;
location /file/ { root .; }
# It all but stops after 600 KiB, unless it is asked for a range.
location /halves/ {
  alias ./;
  limit_rate_after 600k;
  if ($http_range = "") { limit_rate 1; }
}
location /gzip/ { alias file/; gzip on; gzip_types *; }
location = /close { keepalive_timeout 0; return 200 closed; }
location = /redirect { return 302 /item/1; }
location = /broken { return 503; }
location = /json { return 200 '{"id":1,"tags":["a","b"]}'; }
location = /stall { limit_rate 1; return 200 stalled; }
location = /length { return 200 $content_length; }
location = /echo { return 200 $args; }
# Unlike "return", a proxy reads the whole body before it answers.
location = /upload {
  proxy_pass http://127.0.0.1:$server_port/echo?$content_length;
  proxy_pass_request_body off;
  proxy_set_header Content-Length "";
}
]]

---@param port integer
---@return string
local function directives(port)
  local lines = { LOCATIONS }
  for index = 1, 1000 do
    table.insert(lines, ("listen %s:%d;"):format(work.host(index), port))
  end
  for _, count in ipairs({ 30, 300 }) do
    table.insert(lines, ("location = /headers/%d { return 200 headers;"):format(count))
    for index = 1, count do
      table.insert(lines, ('add_header X-Field-%d "value %d";'):format(index, index))
    end
    table.insert(lines, "}")
  end
  return table.concat(lines, "\n")
end

local function write_files()
  process.run({ "mkdir", "-p", process.scratch .. "/file" })
  for _, kibibytes in ipairs({ 1000, 10000, 100000 }) do
    process.write("file/" .. kibibytes, ("sixteen bytes.\r\n"):rep(64 * kibibytes))
  end
end

---@param settings bench.Settings
---@param label string
---@param size integer
---@param run fun(size: integer): string
---@return string cell
---@return string verdict
local function measure_growth(settings, label, size, run)
  local sizes = {}
  for index, factor in ipairs({ 1, 10 }) do
    sizes[index] = {
      name = factor .. "x",
      run = function()
        return run(size * factor)
      end,
    }
  end
  local function growth()
    return sizes[1].median and sizes[2].median and sizes[2].median / sizes[1].median
  end
  sample(label, sizes, settings.rounds or 1)
  -- One run tells flat from quadratic; only a case near the line needs a median.
  if not settings.rounds and growth() and math.abs(growth() - MOST_GROWTH) < 1 / 2 then
    sample(label, sizes, 3)
  end

  local verdict, note = "failed", "failed"
  if growth() then
    verdict = growth() <= MOST_GROWTH and "met" or "missed"
    note = ("%.1fx%s"):format(growth(), verdict == "missed" and " GROWS" or "")
  end
  return CELL:format(report.figure(sizes[1].median), report.figure(sizes[2].median), note), verdict
end

---@param settings bench.Settings
---@param group string
---@param servers (string|integer)[]
local function run_group(settings, group, servers)
  local index = 0
  local cases = hosts.lua54.run("wide.init", "list", group)
  for size, kind, where, name in cases:gmatch("(%d+) (%a+) (%a+) ([^\n]+)") do
    index = index + 1
    size = math.floor(size * (kind == "count" and settings.scale or 1))
    local row, worst = LEFT:format(group, name, size), nil
    for _, host in ipairs(hosts.all) do
      local cell = CELL:format("", "", "")
      local offered = where == "all" or host ~= hosts.nginx
      if offered and report.wanted(settings, group, name, host.name) then
        local verdict
        cell, verdict = measure_growth(settings, name .. ", " .. host.name, size, function(actual)
          return host.run("wide.init", "case", group, index, actual, table.unpack(servers))
        end)
        worst = (worst == "failed" or verdict == "met") and worst or verdict
      end
      row = row .. cell
    end
    if worst then
      report.row(HEADING, row, worst)
    end
  end
end

---@param settings bench.Settings
local function run_stream(settings)
  local count = math.floor(STREAM_ITEMS * settings.scale)
  local heading = ("each over %d items from an iterator: peak resident memory"):format(count)
  for _, host in ipairs(hosts.all) do
    if report.wanted(settings, heading, host.name) then
      local peak = {
        name = host.name,
        run = function()
          return host.run("wide.init", "stream", count)
        end,
      }
      sample(heading, { peak }, 1)
      local verdict = not peak.median and "failed"
        or peak.median < STREAM_MEGABYTES and "met"
        or "missed"
      local name = host == hosts.nginx and "nginx, above the idle worker" or host.name
      local row = "%-30s %7s MB   < %d MB   %s"
      report.row(
        heading,
        row:format(name, report.figure(peak.median), STREAM_MEGABYTES, verdict),
        verdict
      )
    end
  end
end

---@param settings bench.Settings
return function(settings)
  write_files()
  local server = origin.start(directives)
  local servers = { server.url, server.https, server.http2, server.ca_file, redis.start() }
  for _, group in ipairs(process.modules("bench/wide")) do
    if not NOT_GROUPS[group] then
      local ok, failure = pcall(run_group, settings, group, servers)
      if not ok then
        report.failure(group, failure)
      end
    end
  end
  run_stream(settings)
end
