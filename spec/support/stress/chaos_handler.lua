-- The chaos run's nginx handler. A request's seed fixes a tree of combinators over transfers,
-- cosockets and errors, and its fate says how it ends. A broken rule is written to the error log.
local fanout = require("fanout")
local http = require("fanout.http")
local random = require("spec.support.stress.random")
local redis = require("nginx.redis")

local PLANNED = "planned failure"
local DEADLINE = 0.02
local SLOTS = 8

local pool = fanout.pool(SLOTS)
local shared = fanout.controller()

-- `pending` counts the deferred functions that have yet to run, which must come to none.
local handler = { pool = pool, pending = 0 }

local function require_that(condition, rule)
  if not condition then
    ngx.log(ngx.CRIT, "broken rule: ", tostring(rule))
  end
end

local function require_planned(err)
  require_that(err == PLANNED or fanout.is_error(err, "deadlock"), err)
end

fanout.on_error(require_planned)

local function defer(plan, fn)
  local ran = false
  fanout.defer(function()
    require_that(not ran, "no deferred function runs twice")
    require_that(ngx.ctx.plan == plan, "a deferred function has its own request's context")
    ran, handler.pending = true, handler.pending - 1
    fn(plan)
  end)
  handler.pending = handler.pending + 1
end

local function redis_call(plan, command, ...)
  local client = redis:new()
  assert(client:connect("127.0.0.1", plan.redis_port))
  local reply = assert(client[command](client, ...))
  assert(client:set_keepalive())
  return reply
end

local function echo(plan)
  require_that(redis_call(plan, "echo", plan.token) == plan.token, "Redis gives our own reply")
  return true
end

local function fetch(plan)
  local response = assert(http.get(plan.origin .. "/body=" .. plan.token))
  require_that(response.body == plan.token, "a transfer gives our own body")
  return true
end

-- These end by themselves, so they may also be shielded, deferred or detached.
local finite = {
  fetch,
  echo,
  fanout.yield,
  function()
    return fanout.sleep(0.001)
  end,
  function()
    ngx.sleep(0.001)
    return true
  end,
  function(plan)
    -- ngx_lua holds no reference to a coroutine that waits, so the collector would take it.
    local nested = coroutine.create(echo)
    plan.anchors[nested] = true
    return select(2, coroutine.resume(nested, plan))
  end,
}

local function stall(plan)
  return http.get(plan.origin .. "/tag=stalled,stall=head")
end

local function block(plan)
  -- Once its caller has been killed, nothing can kill a task in a cosocket, so that read must end.
  return redis_call(plan, "blpop", "never", plan.fate == "kill" and 0.05 or 0)
end

local troubled = {
  stall,
  block,
  function(plan)
    return http.get(plan.origin .. "/reset=body,size=64")
  end,
  function(plan)
    pcall(stall, plan)
    return block(plan)
  end,
  function()
    return nil, PLANNED
  end,
  function()
    error(PLANNED, 0)
  end,
  function()
    local aborted = shared
    shared = fanout.controller()
    aborted:abort(PLANNED)
    return true
  end,
  function(plan)
    -- nginx refuses to end a request that has a subrequest pending.
    return plan.fate ~= "answer" or ngx.location.capture("/small").status
  end,
}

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
    return bind(fanout.with, shared.signal, grow(plan, depth))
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
    work = bind(plan.pick(plan.pick(3) == 1 and troubled or finite), plan)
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
  local ok, err = pcall(fanout.timeout, DEADLINE, plan.tree)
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
