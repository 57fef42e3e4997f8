-- Hands a set of mirrors to the download engine, and records what that finds out about them.
local Health = require("fanout.policy.mirrors.health")
local Plan = require("fanout.policy.mirrors.plan")
local download = require("fanout.download")
local failure = require("fanout.policy.failure")
local fanout = require("fanout")

---@param set fanout.Mirrors
---@param label string
---@param url_of fun(base: string): string
---@param file string
---@param opts fanout.download.Options
---@return fanout.http.Response? res
---@return fanout.Error? err
return function(set, label, url_of, file, opts)
  local health, plan = set.health, Plan.new(set.health, set.budget, false)
  local sources, mirrors, asked = {}, {}, false
  fanout.defer(function()
    plan:close(asked)
  end)
  for position, mirror in ipairs(plan.order) do
    sources[position] = {
      url = url_of(mirror.base),
      name = mirror.name,
      shown = mirror.shown,
      index = plan.indexes[mirror],
      healthy = Health.is_healthy(mirror),
      probe = plan.probing and position == 1,
      history = mirror.history,
    }
    mirrors[sources[position]] = mirror
  end
  local res, failed = download.mirrored({
    label = label,
    stagger = set.stagger,
    sources = sources,
    admit = function()
      return plan:admit()
    end,
    asked = function(source)
      asked = true
      health:asked(mirrors[source])
    end,
    failed = function(source, err)
      health:failed(mirrors[source], err, math.huge)
    end,
    beaten = function(source)
      Health.beaten(mirrors[source])
    end,
    won = function(source)
      health:won(mirrors[source])
    end,
  }, file, opts)
  if not res then
    return nil, failure.share_status(assert(failed))
  end
  return res
end
