-- Runs the plan of one seed twice on virtual time, and says which promises were broken.
local Ledger = require("spec.property.ledger")
local World = require("spec.property.world")
local fanout = require("fanout")
local make_plan = require("spec.property.plan").plan
local steps = require("spec.property.steps")
local testing = require("fanout.testing")

local function main(world, plan)
  world.ledger.epoch = fanout.now()
  world.root = world:frame("root")
  -- Every future is settled in the end, so that a wait that never ends is the engine's fault.
  fanout.spawn(function()
    fanout.sleep(0.15)
    for index = 1, plan.futures do
      steps.settle(world, world.root, { future = index })
    end
  end)
  for _, tree in ipairs(plan.trees) do
    local guarded = { body = { { op = "scope", body = tree } } }
    fanout.spawn(steps.swallow, world, world:frame("tree", world.root), guarded)
  end
end

local function play(plan)
  local ledger = Ledger.new(plan.reckless)
  local world = World.new(plan, ledger, steps)
  local previous_handler = fanout.on_error(function(err)
    ledger:report(err)
  end)
  local ok, err = pcall(testing.run, main, world, plan)
  fanout.on_error(previous_handler)

  ledger:check(ok, "the run", "raised " .. tostring(err))
  ledger:close()
  for name, count in pairs(fanout.stats()) do
    ledger:check(count == 0, "the run", "left " .. name)
  end
  for _, bound in ipairs(world.pools) do
    local stats = bound.pool:stats()
    ledger:check(stats.active == 0 and stats.queued == 0, "the run", "left a pool in use")
  end
  return ledger
end

--- Returns the faults and the trace, both as lists of lines.
return function(seed)
  local plan = make_plan(seed)
  local first = play(plan)
  if #first.faults > 0 then
    return first.faults, first.trace
  end
  local replay = play(plan)
  for index = 1, math.max(#first.trace, #replay.trace) do
    if first.trace[index] ~= replay.trace[index] then
      local fault = ("the replay differs at event %d: %s"):format(
        index,
        tostring(replay.trace[index])
      )
      return { fault }, first.trace
    end
  end
  return replay.faults, replay.trace
end
