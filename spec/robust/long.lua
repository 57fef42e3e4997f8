-- Runs sweeps outside busted, for scripts/stress/robust: SEED SIZE SWEEP SCENARIO, where an empty
-- word means all.
local Rig = require("spec.robust.rig")

io.stdout:setvbuf("line")

local seed, size, chosen, scenario = ...
local rig, failed = Rig.start(), false
for _, sweep in ipairs(Rig.SWEEPS) do
  if chosen == "" or chosen == sweep.name then
    local ok, result =
      pcall(rig.sweep, rig, sweep.name, seed, size, scenario ~= "" and scenario or nil)
    print(ok and ("%8d %s"):format(result, sweep.counts) or result)
    failed = failed or not ok
  end
end
rig:stop()
os.exit(failed and 1 or 0)
