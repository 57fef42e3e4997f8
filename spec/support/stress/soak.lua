-- The soak on each host. Both functions take the least seconds and requests to go on for, a seed
-- and a function for lines of progress, and return how many requests were made.
local random = require("spec.support.stress.random")
local rounds = require("spec.support.stress.rounds")
local traffic = require("spec.support.stress.traffic")

local gettime = require("socket").gettime

local soak = {}

local WIDTH = 8

-- Returns a function that tells, from the requests made in it, whether this round must go on.
local function begin_round(seconds, requests)
  local ends = gettime() + seconds / rounds.COUNT
  return function(made)
    return made < requests / rounds.COUNT or gettime() < ends
  end
end

function soak.standalone(seconds, requests, seed, report)
  local fanout = require("fanout")
  local gauge = require("spec.support.stress.gauge")
  local upstream = require("spec.support.server").start({ lifetime = 24 * 3600 })
  local pick = random(seed)
  local ok, result = pcall(rounds.run, function()
    local goes_on, made = begin_round(seconds, requests), 0
    local function seeds()
      return goes_on(made) and pick(2 ^ 30) or nil
    end
    assert(fanout.each(seeds, function(batch_seed)
      made = made + traffic.BATCH
      traffic.batch(upstream.origin, batch_seed)
    end, { limit = WIDTH }))
    upstream:await("stalled", { open = 0 })
    return made, gauge.read(traffic.pool)
  end, report)
  upstream:stop()
  assert(ok, result)
  return result
end

--- One client in twenty hangs up. The transfers made for it are not counted.
function soak.nginx(seconds, requests, seed, report)
  local pick, made = random(seed), 0
  return require("spec.support.stress.worker").run({
    handler = "spec.support.stress.traffic",
    width = WIDTH,
    report = report,
    total = function()
      return made
    end,
    round = function()
      local goes_on, before = begin_round(seconds, requests), made
      return function()
        return goes_on(made - before)
          and {
            path = ("/work?seed=%d"):format(pick(2 ^ 30)),
            leave_after_ms = pick(20) == 1 and pick(5) or nil,
          }
      end
    end,
    check = function(request, outcome, body)
      if outcome ~= "left" then
        assert(body == "done", ("%s ended as %s"):format(request.path, outcome))
        made = made + traffic.BATCH
      end
    end,
  })
end

return soak
