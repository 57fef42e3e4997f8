-- Carries out a combinator step, and checks its callbacks and results against what its entries did.
local fanout = require("fanout")
local kit = require("spec.support.kit")

local function key_of(step, index)
  return step.named and "key" .. index or index
end

-- An iterator or a callback: it may wait, and then ends as planned.
local function interlude(world, call, planned)
  world.ledger:check(not call.over, call.name, "runs user code after it is over")
  if planned.time then
    call.live = call.live + 1
    local ok, err = pcall(fanout.sleep, planned.time / 1000)
    call.live = call.live - 1
    if not ok then
      error(err)
    end
  end
  call.disturbed = call.disturbed or planned.ending == "fail" or planned.ending == "raise"
  return world:finish({ name = call.name }, planned.ending)
end

-- Returns the entries' frames by key, then the combinator's arguments before the options.
local function build_work(world, frame, call, step)
  local bound = world.pools[step.pool] or (step.limit and { limit = step.limit, active = 0 })
  local frames, work, items, latest = {}, {}, {}, 0
  local function start(index, key)
    world.ledger:check(key == key_of(step, index), call.name, "passes a wrong key")
    world.ledger:check(index > latest, call.name, "starts entries out of order")
    local stopped = step.stop and world.controllers[step.stop.controller].signal.aborted
    world.ledger:check(
      not stopped or step.form == "iterator",
      call.name,
      "starts an entry after stop"
    )
    latest = index
    return world:task(frames[key], step.entries[index].body, bound)
  end

  for index, entry in ipairs(step.entries) do
    local key = key_of(step, index)
    local task = entry.source == "task" and world:spawn(frame, entry.body)
      or entry.source == "known" and world:known_task(frame, entry.choice)
    if task then
      world.ledger.tasks_shared = world.ledger.tasks_shared or entry.source == "known"
      task.entry_of = task.parent == frame and call or task.entry_of
      frames[key], work[key] = task, task.handle
    elseif entry.source == "future" then
      frames[key], work[key] = { future = true }, world.futures[entry.future]
    else
      frames[key], items[key] = world:frame("entry", call), index
      work[key] = function()
        return start(index, key)
      end
    end
  end

  if step.form == "work" then
    return frames, { work }
  elseif step.form == "items" then
    return frames, { items, start }
  end
  local pulled = 0
  local function pull()
    world.ledger:check(pulled <= #items, call.name, "pulls an iterator past its end")
    pulled = pulled + 1
    if items[pulled] then
      interlude(world, call, { time = step.pull.time })
      return pulled
    end
    return nil, select(2, interlude(world, call, step.pull))
  end
  return frames, { pull, start }
end

local function build_options(world, call, step, frames)
  local ledger = world.ledger
  local options = {
    limit = step.pool and world.pools[step.pool].pool or step.limit,
    stagger = world.seconds(step.stagger),
    timeout = world.seconds(step.timeout),
    signal = world:signal(step.signal),
    stop = world:signal(step.stop),
    ordered = step.ordered or nil,
  }
  local busy, latest, progress = false, 0, 0
  call.delivered = {}
  for _, name in ipairs({ "on_result", "on_failure" }) do
    options[name] = step[name]
      and function(outcome, key)
        ledger:note(call.name, name .. " " .. key)
        ledger:check(not busy, call.name, "overlaps its callbacks")
        ledger:check(not call.delivered[key], call.name, "delivers an entry twice")
        ledger:check(not step.ordered or key > latest, call.name, "delivers out of order")
        if name == "on_failure" then
          ledger:receive(call.name, outcome)
        else
          ledger:check(
            frames[key].future or outcome == frames[key].value,
            call.name,
            "mixes up values"
          )
        end
        busy, latest, call.delivered[key] = true, key, true
        local _, err = interlude(world, call, step[name])
        busy = false
        return nil, err
      end
  end
  options.on_progress = step.progress
      and function(done)
        progress = progress + 1
        ledger:check(done == progress and not call.over, call.name, "miscounts its progress")
      end
    or nil
  return options
end

local function gave(frame, value)
  return frame.future or (frame.ok and (frame.value or false) == (value or false))
end

local function any_gave(frames, value)
  for _, frame in pairs(frames) do
    if gave(frame, value) then
      return true
    end
  end
  return false
end

-- Whether the result of a call that succeeded agrees with what the entries did.
local agrees = { race = any_gave }

function agrees.all(frames, results)
  for key, frame in pairs(frames) do
    if results[key] == nil or not gave(frame, results[key]) then
      return false
    end
  end
  return true
end

function agrees.all_settled(frames, outcomes)
  for key, frame in pairs(frames) do
    local fulfilled = outcomes[key].status == "fulfilled"
    if fulfilled and not gave(frame, outcomes[key].value) or not fulfilled and frame.ok then
      return false
    end
  end
  return true
end

function agrees.any(frames, value)
  return value ~= nil and any_gave(frames, value)
end

function agrees.some(frames, values, step)
  for _, value in ipairs(values) do
    if not any_gave(frames, value) then
      return false
    end
  end
  return #values == step.count
end

function agrees.each(frames, count)
  local surely, perhaps = 0, 0
  for _, frame in pairs(frames) do
    surely = surely + (frame.ok and 1 or 0)
    perhaps = perhaps + (frame.future and 1 or 0)
  end
  return count >= surely and count <= surely + perhaps
end

return function(world, frame, step)
  local ledger, call = world.ledger, world:call_frame(frame, step)
  call.holds_slot = step.pool ~= nil
  local frames, arguments = build_work(world, frame, call, step)
  arguments[#arguments + 1] = build_options(world, call, step, frames)
  if step.name == "some" then
    table.insert(arguments, 1, step.count)
  end
  ledger:note(call.name, "is called by " .. frame.name)
  local value, err = world:call(call, fanout[step.name], kit.unpack(arguments))

  local owes_delivery = step.on_result and step.on_failure and not call.disturbed
  for index = 1, #step.entries do
    local key = key_of(step, index)
    local entry, outcome = frames[key], step.name == "all_settled" and value and value[key]
    if outcome and outcome.status == "rejected" then
      ledger:receive(call.name, outcome.reason)
      ledger:check(
        outcome.started ~= false or entry.parent ~= call or not entry.started,
        call.name,
        "denies a start"
      )
    end
    if owes_delivery and entry.parent == call and entry.started then
      ledger:check(call.delivered[key], entry.name, "reaches neither callback")
    end
  end
  ledger:check(err or agrees[step.name](frames, value, step), call.name, "gives a wrong result")
end
