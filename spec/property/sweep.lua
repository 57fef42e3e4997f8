-- Runs a range of seeds: `sweep.lua FIRST LAST [MOST_FAILURES]`. A single seed prints its trace.
local channels = require("spec.property.channels")
local trial = require("spec.property.trial")

local first, last = assert(tonumber(arg[1])), assert(tonumber(arg[2]))
local most_failures = tonumber(arg[3]) or 10

local events, values, failures = 0, 0, 0
for seed = first, last do
  local faults, trace = trial(seed)
  local channel_faults, sent = channels(seed)
  faults[#faults + 1] = channel_faults[1]
  events, values = events + #trace, values + sent
  if first == last then
    print(table.concat(trace, "\n"))
  end
  if #faults > 0 then
    print(("seed %d: %s"):format(seed, faults[1]))
    io.stdout:flush()
    failures = failures + 1
  end
  if failures == most_failures then
    last = seed
    break
  end
end
print(("%d seeds, %d events, %d failed"):format(last - first + 1, events, failures))
print(("%d values went through channels"):format(values))
os.exit(failures == 0 and 0 or 1, true)
