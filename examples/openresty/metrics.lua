-- Counts upstream calls, and writes the counts in Prometheus's text format.
local metrics = {}

local BUCKETS = { 0.01, 0.1, 1, math.huge }

-- A shared dictionary adds up all the workers. Outside nginx, as in a spec, a table does.
local shared, counts = ngx and ngx.shared.metrics, {}

local function add(series, amount)
  if shared then
    shared:incr(series, amount, 0)
  else
    counts[series] = (counts[series] or 0) + amount
  end
end

---@param service string one of a fixed few, so that the number of series is bounded
---@param outcome string|integer a status, or the kind of a failure
---@param seconds number
function metrics.observe(service, outcome, seconds)
  add(('upstream_requests_total{service="%s",outcome="%s"}'):format(service, outcome), 1)
  for _, bound in ipairs(BUCKETS) do
    local label = bound == math.huge and "+Inf" or bound
    local series = ('upstream_seconds_bucket{service="%s",le="%s"}'):format(service, label)
    add(series, seconds <= bound and 1 or 0)
  end
  add(('upstream_seconds_count{service="%s"}'):format(service), 1)
  add(('upstream_seconds_sum{service="%s"}'):format(service), seconds)
end

---@return string
function metrics.render()
  local lines = {}
  for _, series in ipairs(shared and shared:get_keys(0) or {}) do
    counts[series] = shared:get(series)
  end
  for series, count in pairs(counts) do
    lines[#lines + 1] = ("%s %.14g\n"):format(series, count)
  end
  table.sort(lines)
  return table.concat(lines)
end

return metrics
