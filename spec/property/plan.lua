-- Turns a seed into a plan: a random tree of work, as plain data. A seed gives the same plan on
-- every interpreter. Times are whole milliseconds, few enough that ties are common.
local POOLS, CONTROLLERS, FUTURES = 3, 3, 2
local TIMES = { 0, 0, 10, 10, 10, 20, 20, 30, 50, 100 }

local Planner = {}
Planner.__index = Planner

-- 1 .. count, from the Lehmer generator: its products are exact in a double.
function Planner:roll(count)
  self.state = self.state * 48271 % 2147483647
  return math.floor(self.state / 7) % count + 1
end

function Planner:chance(percent)
  return self:roll(100) <= percent
end

function Planner:pick(list)
  return list[self:roll(#list)]
end

function Planner:maybe_time(percent)
  return self:chance(percent) and self:pick(TIMES) or nil
end

function Planner:signal()
  return {
    controller = self:roll(CONTROLLERS),
    derived = self:chance(30),
    deadline = self:maybe_time(20),
  }
end

-- Pools are taken in rising order, which rules out deadlock, unless the plan is a reckless one.
function Planner:pool(held)
  if self.reckless then
    return self:roll(POOLS)
  end
  return held < POOLS and held + self:roll(POOLS - held) or nil
end

local makers = {}

local WEIGHTS = {
  { "sleep", 22 },
  { "yield", 5 },
  { "collect", 1 },
  { "dump", 1 },
  { "abort_signal", 2 },
  { "abort_task", 4 },
  { "settle", 2 },
  { "resize", 2 },
  { "listen", 3 },
  { "watch", 3 },
  { "join", 4 },
  { "defer", 7, nests = true },
  { "shield", 3, nests = true },
  { "swallow", 5, nests = true },
  { "spawn", 8, nests = true },
  { "detach", 1, nests = true },
  { "scope", 14, nests = true },
  { "group", 16, nests = true },
}
local LEAVES, ANY_STEP = {}, {}
for _, row in ipairs(WEIGHTS) do
  for _ = 1, row[2] do
    ANY_STEP[#ANY_STEP + 1] = row[1]
    LEAVES[#LEAVES + 1] = not row.nests and row[1] or nil
  end
end

local ENDINGS = { "value", "value", "value", "value", "value", "value", "nothing", "fail", "raise" }

-- `held` is the highest pool whose slot may be held above this body.
function Planner:body(depth, held, length)
  local body = { ending = self:pick(ENDINGS) }
  for index = 1, length or self:roll(5) - 1 do
    self.budget = self.budget - 1
    local op = self:pick(depth < 5 and self.budget > 0 and ANY_STEP or LEAVES)
    body[index] = makers[op] and makers[op](self, depth + 1, held) or {}
    body[index].op, body[index].guarded = op, self:chance(60)
  end
  return body
end

function makers.sleep(self)
  return { time = self:chance(2) and 6000 or self:pick(TIMES) }
end

function makers.abort_signal(self)
  return { controller = self:roll(CONTROLLERS) }
end

function makers.abort_task(self)
  return { choice = self:roll(1000) }
end

function makers.settle(self)
  return { future = self:roll(FUTURES), rejects = self:chance(30) }
end

function makers.resize(self)
  return { pool = self:roll(POOLS), limit = self:roll(3) }
end

function makers.listen(self)
  return { signal = self:chance(70) and self:signal() or nil, raises = self:chance(30) }
end

function makers.watch(self)
  return {
    future = self:roll(FUTURES),
    timeout = self:maybe_time(50),
    signal = self:chance(30) and self:signal() or nil,
  }
end

function makers.join(self)
  return {
    choice = self:roll(1000),
    timeout = self:maybe_time(30),
    signal = self:chance(20) and self:signal() or nil,
  }
end

local function nested(self, depth, held)
  return { body = self:body(depth, held), reraises = self:chance(30) }
end
makers.defer, makers.shield, makers.swallow = nested, nested, nested
makers.spawn, makers.detach = nested, nested

function makers.scope(self, depth, held)
  local step, form = {}, self:roll(7)
  if form <= 2 then
    step.timeout = self:pick(TIMES)
  elseif form == 3 then
    step.signal = self:signal()
  elseif form <= 6 then
    step.pool = self:pool(held)
  end
  step.body = self:body(depth, step.pool or held)
  return step
end

function Planner:callback(percent)
  if self:chance(percent) then
    return {
      time = self:maybe_time(50),
      ending = self:chance(10) and self:pick(ENDINGS) or "nothing",
    }
  end
end

function makers.group(self, depth, held)
  local step = {
    name = self:pick({ "all", "all_settled", "race", "any", "some", "each", "each" }),
    form = self:pick({ "work", "work", "items", "iterator" }),
    count = self:roll(3),
    limit = self:chance(50) and self:roll(3) or nil,
    stagger = self:maybe_time(20),
    timeout = self:maybe_time(25),
    signal = self:chance(15) and self:signal() or nil,
    stop = self:chance(15) and self:signal() or nil,
    progress = self:chance(20),
    pull = self:callback(100),
    entries = {},
  }
  step.pool = not step.limit and self:chance(50) and self:pool(held) or nil
  if step.name == "each" then
    step.on_result, step.on_failure = self:callback(75), self:callback(65)
    step.ordered = self:chance(40)
  end
  local order_matters = step.stagger or step.ordered or step.name == "any" or step.name == "some"
  step.named = step.form ~= "iterator" and not order_matters and self:chance(25)

  for index = 1, self:roll(6) do
    local source = step.form == "work" and self:pick({ "task", "future", "known" })
    source = self:chance(35) and source or "function"
    step.entries[index] = {
      source = source,
      future = self:roll(FUTURES),
      choice = self:roll(1000),
      body = self:body(depth, step.pool or held),
    }
  end
  return step
end

local function new_planner(seed)
  local planner = setmetatable({ state = seed * 7919 % 2147483646 + 1.0, budget = 0 }, Planner)
  for _ = 1, 3 do
    planner:roll(1)
  end
  return planner
end

local function make_plan(seed)
  local planner = new_planner(seed)
  planner.reckless = planner:chance(15)

  local plan = { reckless = planner.reckless, controllers = CONTROLLERS, futures = FUTURES }
  plan.pools, plan.trees = {}, {}
  for index = 1, POOLS do
    plan.pools[index] = {
      limit = planner:roll(3),
      rate = planner:chance(30) and planner:pick({ 50, 100 }) or nil,
      max_queue = planner:chance(20) and planner:roll(3) - 1 or nil,
    }
  end
  for index = 1, 1 + planner:roll(4) do
    planner.budget = 100
    plan.trees[index] = planner:body(0, 0, 4)
  end
  return plan
end

return { plan = make_plan, planner = new_planner }
