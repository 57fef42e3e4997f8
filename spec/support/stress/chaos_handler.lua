-- The chaos run's nginx handler. A request's seed fixes a tree of combinators over the work in
-- chaos_work.lua, and its fate says how it ends.
local fanout = require("fanout")
local random = require("spec.support.stress.random")
local rules = require("spec.support.stress.chaos_rules")
local leaves = require("spec.support.stress.chaos_work")

local DEADLINE = 0.02
local SLOTS = 8

local defer, require_that, require_planned = rules.defer, rules.require_that, rules.require_planned
local finite = leaves.finite
local pool = fanout.pool(SLOTS)

local handler = { pool = pool }

function handler.pending()
  return rules.pending
end

fanout.on_error(require_planned)

local grow

local function branches(plan, depth)
  local work = {}
  for index = 1, 1 + plan.pick(2) do
    work[index] = grow(plan, depth)
  end
  return work
end

local function bind(fn, first, second)
  return function()
    return fn(first, second)
  end
end

-- Each takes the plan and the depth that is left, and returns work.
local shapes = {
  function(plan, depth)
    local combinator = plan.pick({ "all", "all_settled", "each" })
    local limit = plan.pick({ 1, 2, 64, pool })
    return bind(fanout[combinator], branches(plan, depth), { limit = limit })
  end,
  function(plan, depth)
    return bind(fanout.race, branches(plan, depth))
  end,
  function(plan, depth)
    return bind(fanout.any, branches(plan, depth), plan.pick({ {}, { stagger = 0.001 } }))
  end,
  function(plan, depth)
    return bind(fanout.some, 2, branches(plan, depth))
  end,
  function(plan, depth)
    return bind(fanout.timeout, (plan.pick(5) - 1) / 1000, grow(plan, depth))
  end,
  function(plan, depth)
    return bind(pool.run, pool, grow(plan, depth))
  end,
  function(plan, depth)
    return bind(fanout.with, leaves.shared.signal, grow(plan, depth))
  end,
  function(plan, depth)
    local work, pause = grow(plan, depth), plan.pick(finite)
    return function()
      local task = fanout.spawn(work)
      pause(plan)
      task:abort()
      return task:wait()
    end
  end,
  function(plan, depth)
    local work, cleanup = grow(plan, depth), plan.pick(finite)
    return function()
      defer(plan, cleanup)
      return work()
    end
  end,
  function(plan)
    return bind(fanout.shield, plan.pick(finite), plan)
  end,
  function(plan)
    local work = plan.pick(finite)
    return function()
      local task = fanout.detach(function()
        require_that(next(ngx.ctx) == nil, "a detached task has a context of its own")
        ngx.ctx.plan = plan
        defer(plan, work)
        return work(plan)
      end)
      return task:wait()
    end
  end,
}

function grow(plan, depth)
  local work
  if depth > 0 and plan.pick(4) > 1 then
    work = plan.pick(shapes)(plan, depth - 1)
  else
    local roll = plan.pick(30)
    local kind = roll == 1 and leaves.costly or roll <= 10 and leaves.troubled or finite
    work = bind(plan.pick(kind), plan)
  end
  return function()
    require_that(ngx.ctx.plan == plan, "a task has its own request's context")
    require_that(not plan.returned, "no task starts after its call")
    plan.running = plan.running + 1
    defer(plan, function()
      require_that(not plan.returned, "no deferred function runs after its call has returned")
      plan.running = plan.running - 1
    end)
    return work()
  end
end

local function play(plan)
  local ok, err =
    pcall(rules.token.with, rules.token, plan.token, fanout.timeout, DEADLINE, plan.tree)
  if not ok then
    require_planned(err)
  end
  require_that(plan.running == 0, "every deferred function has run once")
  plan.returned = true
end

-- Calls `fn` from a task, some way into the tree's work.
local function interrupt(plan, fn, argument)
  fanout.all({
    bind(play, plan),
    function()
      fanout.sleep(plan.pause)
      fn(argument)
    end,
  })
end

local function start_thread(plan)
  local thread = ngx.thread.spawn(play, plan)
  ngx.sleep(plan.pause)
  return thread
end

local fates = { answer = play, leave = play }

function fates.exit(plan)
  interrupt(plan, ngx.exit, 403)
end

function fates.exec(plan)
  interrupt(plan, ngx.exec, "/small")
end

function fates.redirect(plan)
  interrupt(plan, ngx.redirect, "/elsewhere")
end

function fates.raise(plan)
  start_thread(plan)
  error("planned crash")
end

function fates.kill(plan)
  ngx.thread.kill(start_thread(plan))
end

function handler.serve()
  local plan = {
    token = ngx.var.arg_seed,
    fate = ngx.var.arg_fate,
    pick = random(tonumber(ngx.var.arg_seed)),
    origin = "http://127.0.0.1:" .. ngx.var.upstream_port,
    redis_port = ngx.var.redis_port,
    tls_port = tonumber(ngx.var.tls_port),
    ca_file = ngx.var.ca_file,
    running = 0,
    anchors = {},
  }
  plan.tree, plan.pause = grow(plan, 3), plan.pick(4) / 1000
  ngx.ctx.plan = plan
  fates[plan.fate](plan)
  require_that(pool:stats().peak <= SLOTS, "the pool keeps its limit")
  ngx.print(plan.token)
end

return handler
