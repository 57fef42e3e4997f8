-- The rules of the chaos run, inside nginx. A broken one is written to the error log.
local fanout = require("fanout")

-- `pending` counts the deferred functions and on_done hooks that have yet to run. At rest it is 0.
local rules = { PLANNED = "planned failure", pending = 0, token = fanout.context() }

function rules.require_that(condition, rule)
  if not condition then
    ngx.log(ngx.CRIT, "broken rule: ", tostring(rule))
  end
  return true
end

function rules.require_planned(err)
  rules.require_that(err == rules.PLANNED or fanout.is_error(err, "deadlock"), err)
end

--- Returns a function that must be called exactly once.
function rules.once(what)
  local called = false
  rules.pending = rules.pending + 1
  return function()
    rules.require_that(not called, what .. " runs only once")
    called, rules.pending = true, rules.pending - 1
  end
end

function rules.defer(plan, fn)
  local mark_run
  fanout.defer(function()
    mark_run()
    rules.require_that(ngx.ctx.plan == plan, "a deferred function has its request's ngx.ctx")
    rules.require_that(rules.token:get() == plan.token, "a deferred function has its context")
    fn(plan)
  end)
  mark_run = rules.once("a deferred function")
end

return rules
