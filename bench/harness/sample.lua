-- Medians of interleaved runs, so that a machine that drifts treats every contestant alike.

local process = require("bench.harness.process")
local report = require("bench.harness.report")

---@class bench.Contestant
---@field name string
---@field run fun(): string|number one run's figure; raises if the work was not done
---@field absent string? why it cannot run on this machine
---@field median number? set by sampling, unless it is absent or failed

---@param contestant bench.Contestant
---@return number
local function run_once(contestant)
  local output = contestant.run()
  if process.verbose then
    io.stderr:write(("= %s: %s\n"):format(contestant.name, tostring(output):match("[^\n]*")))
  end
  return tonumber(output) or error("expected a figure, got: " .. output, 0)
end

---@param job string
---@param contestants bench.Contestant[] may name one several times
---@param rounds integer
return function(job, contestants, rounds)
  local order, figures = {}, {}
  for _, contestant in ipairs(contestants) do
    if not contestant.absent and not figures[contestant] then
      figures[contestant], contestant.median = {}, nil
      table.insert(order, contestant)
    end
  end

  for round = 1, rounds do
    for turn = 1, #order do
      local contestant = order[(round + turn - 2) % #order + 1]
      if figures[contestant] then
        local ok, result = process.scope(run_once, contestant)
        if ok then
          table.insert(figures[contestant], result)
        else
          figures[contestant] = nil
          report.failure(job .. ", " .. contestant.name, result)
        end
      end
    end
  end

  for contestant, list in pairs(figures) do
    table.sort(list)
    local middle = (#list + 1) / 2
    contestant.median = (list[math.floor(middle)] + list[math.ceil(middle)]) / 2
  end
end
