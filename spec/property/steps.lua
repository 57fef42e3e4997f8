-- Carries out each kind of step in a plan, and checks what that step promises.
local fanout = require("fanout")

local steps = { group = require("spec.property.group") }

function steps.sleep(world, frame, step)
  local ledger = world.ledger
  local due, shielded = ledger:now() + step.time, frame.shields > 0
  local woke, err = pcall(fanout.sleep, step.time / 1000)
  ledger:note(frame.name, woke and "wakes" or "is woken by " .. ledger:receive(frame.name, err))
  if not woke then
    ledger:check(not shielded or frame.deferred, frame.name, "is cancelled under a shield")
    frame.cancelled = true
    error(err)
  end
  ledger:check(ledger:now() == due, frame.name, "wakes at the wrong time")
  local doomed = frame.cancelled or world:doomed(frame)
  ledger:check(shielded or not doomed, frame.name, "sleeps on although cancelled")
end

function steps.yield(world, frame)
  fanout.yield()
  world.ledger:note(frame.name, "yielded")
end

function steps.collect()
  collectgarbage()
end

function steps.dump(world, frame)
  world.ledger:check(#fanout.dump() > 0, frame.name, "is missing from the dump")
end

function steps.abort_signal(world, frame, step)
  world.ledger:note(frame.name, "aborts controller " .. step.controller)
  world.controllers[step.controller]:abort("planned")
end

function steps.abort_task(world, frame, step)
  local victim = world.spawned[step.choice % math.max(#world.spawned, 1) + 1]
  if victim then
    world.ledger:note(frame.name, "aborts " .. victim.name)
    world.ledger:check(
      victim.over or not victim.started or not victim.handle:done(),
      victim.name,
      "is done early"
    )
    victim.aborted = true
    victim.handle:abort()
  end
end

function steps.settle(world, _, step)
  local future = world.futures[step.future]
  future[step.rejects and "reject" or "resolve"](future, world.ledger:token("settlement"))
end

function steps.resize(world, frame, step)
  local bound, now = world.pools[step.pool], world.ledger:now()
  bound.highest = math.max(bound.resized_at == now and bound.highest or bound.limit, step.limit)
  bound.limit, bound.resized_at = step.limit, now
  bound.pool:resize(step.limit)
  local stats = bound.pool:stats()
  local idle_slot = not bound.gap and stats.queued > 0 and stats.active < step.limit
  world.ledger:check(not idle_slot, frame.name, "leaves a waiter beside a free slot")
end

function steps.listen(world, frame, step)
  local ledger, name, calls = world.ledger, world.ledger:name("listener"), 0
  local signal, removed = world:signal(step.signal) or fanout.signal.current(), false
  local remove = signal:on_abort(function()
    calls = calls + 1
    ledger:note(name, "is called")
    ledger:check(calls == 1 and not removed, name, "is called once too often")
    if step.raises then
      ledger:raise(name)
    end
  end)
  fanout.defer(function()
    ledger:check(not signal.aborted or calls == 1, name, "of " .. frame.name .. " was not called")
    remove()
    removed = true
  end)
end

local function wait_for(world, frame, step, subject)
  local options = { timeout = world.seconds(step.timeout), signal = world:signal(step.signal) }
  local call = world:call_frame(frame, step)
  local value = world:call(call, subject.wait, subject, options)
  world.ledger:check(world.ledger:now() <= (call.deadline or math.huge), call.name, "overstays")
  return value
end

function steps.watch(world, frame, step)
  wait_for(world, frame, step, world.futures[step.future])
end

function steps.join(world, frame, step)
  local task = world:known_task(frame, step.choice)
  local value = task and wait_for(world, frame, step, task.handle)
  if value then
    world.ledger:check(task.ok and value == task.value, task.name, "gives a wrong value")
  end
end

function steps.defer(world, frame, step)
  local ledger, cleanup = world.ledger, world:frame("deferred", frame)
  local ran = ledger:once(cleanup.name, "runs")
  cleanup.deferred = true
  frame.pending = (frame.pending or 0) + 1
  local position = frame.pending
  fanout.defer(function()
    ran()
    ledger:check(frame.live == 0, cleanup.name, "runs before the children have ended")
    ledger:check(frame.pending == position, cleanup.name, "runs out of turn")
    frame.pending = position - 1
    world:play(cleanup, step.body)
    return world:finish(cleanup, step.body.ending)
  end)
end

function steps.shield(world, frame, step)
  frame.shields = frame.shields + 1
  local ok, err = pcall(fanout.shield, world.play, world, frame, step.body)
  frame.shields = frame.shields - 1
  if not ok then
    error(err, 0)
  end
end

function steps.swallow(world, frame, step)
  local ok, err = pcall(world.play, world, frame, step.body)
  if not ok then
    world.ledger:note(frame.name, "swallows " .. world.ledger:receive(frame.name, err))
    if step.reraises then
      world.ledger:raise(frame.name)
    end
  end
end

function steps.spawn(world, frame, step)
  world:spawn(frame, step.body)
end

function steps.detach(world, _, step)
  local task = world:frame("detached", world.root)
  task.handle = fanout.detach(world.task, world, task, step.body)
  world.spawned[#world.spawned + 1] = task
end

function steps.scope(world, frame, step)
  local ledger, call = world.ledger, world:call_frame(frame, step)
  local task, bound = world:frame("task", call), world.pools[step.pool]
  local function work()
    return world:task(task, step.body, bound)
  end
  call.holds_slot = bound ~= nil

  local value, err
  if bound then
    value, err = world:call(call, bound.pool.run, bound.pool, work)
  elseif step.timeout then
    value, err = world:call(call, fanout.timeout, step.timeout / 1000, work)
    local early = fanout.is_error(err, "timeout") and ledger:now() < call.deadline
    ledger:check(not early or task.ok == false, call.name, "times out early")
  elseif step.signal then
    value, err = world:call(call, fanout.with, world:signal(step.signal), work)
  else
    value, err = world:call(call, fanout.run, work)
  end
  ledger:check(err or (task.ok and value == task.value), call.name, "gives a wrong value")
end

return steps
