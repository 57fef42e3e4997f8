-- The first state in embed.c. A sweep runs trials.lua over the scenarios, each time in a new state,
-- and returns how much harm was done. `size` is from 1 to 100: the percentage of the long form.
local TRIALS = "spec.robust.trials"

local names, descriptors

local function prepare(only)
  names = {}
  for name in pairs(require("spec.robust.scenarios")) do
    names[#names + 1] = (name == only or not only) and name or nil
  end
  table.sort(names)
end

local function trial(kind, name, step, run)
  io.stdout:write(("trial %s %s %d\n"):format(kind, name, step))
  io.stdout:flush()
  local harm = tonumber(((run or host.state)(TRIALS, kind, name, step)))
  -- libuv keeps a pipe for the life of the process, once it has made a loop.
  local open = host.descriptors()
  assert(open <= descriptors + 2, ("%d descriptors leaked"):format(open - descriptors - 2))
  return harm
end

-- Tries every stride-th step of each scenario, up to its end.
local function walk(kind, seed, stride)
  local total = 0
  for index, name in ipairs(names) do
    local step = 1 + (seed + index) % stride
    while trial(kind, name, step) > 0 do
      total, step = total + 1, step + stride
    end
  end
  return total
end

local function rounds(kind, first, count, run)
  local total = 0
  for step = first, first + count - 1 do
    for _, name in ipairs(names) do
      total = total + trial(kind, name, step, run)
    end
  end
  return total
end

local sweeps = {}

function sweeps.allocations(seed, size)
  local stride = math.ceil(100 / size)
  return walk("one_allocation", seed, stride) + walk("all_allocations", seed, stride)
end

function sweeps.loading(seed, size)
  names = { "loading" }
  return walk("one_allocation", seed, math.ceil((100 / size) ^ 1.5))
end

function sweeps.descriptors()
  return walk("descriptors", 0, 1)
end

function sweeps.close()
  return rounds("close", 1, 1) + trial("last_calls", "all", 1) + trial("last_calls", "all", 2)
end

function sweeps.exit(seed, size)
  return walk("exit", seed, size < 100 and 3 or 1)
end

function sweeps.fork(seed, size)
  local total = 0
  -- What the thread pool is doing at the fork differs from one time to the next.
  for _ = 1, math.ceil(size / 10) do
    total = total + walk("fork", seed, 1)
  end
  return total
end

function sweeps.threads(_, size)
  return 2 * rounds("repeatedly", size, 1, host.two_states)
end

function sweeps.reentry(seed, size)
  return rounds("meddle", seed, size)
end

function sweeps.calls(seed, size)
  names = { "all" }
  return rounds("calls", seed, math.ceil(size / 5))
end

return function(sweep, seed, size, only)
  prepare(only)
  descriptors = host.descriptors()
  return sweeps[sweep](tonumber(seed), tonumber(size))
end
