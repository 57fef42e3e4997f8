-- The usual rival of an adaptive limit: one slot more for each round trip, and a tenth fewer for each
-- round trip that has a failure. It has a `run` and a `stats`, so it can be a combinator's limit.

local fanout = require("fanout")

---@param ceiling integer
return function(ceiling)
  local limit, threshold, cuts = 4, ceiling, 0
  local pool = fanout.pool(limit)

  local function learn(cuts_at_start, ok, ...)
    if ok then
      limit = math.min(limit + (limit < threshold and 1 or 1 / limit), ceiling)
    elseif cuts == cuts_at_start then
      limit, cuts = math.max(limit * 0.9, 1), cuts + 1
      threshold = limit
    end
    pool:resize(math.floor(limit))
    return ok, ...
  end

  return {
    run = function(_, fn, ...)
      return pool:run(function(...)
        return learn(cuts, fn(...))
      end, ...)
    end,
    stats = function()
      return pool:stats()
    end,
  }
end
