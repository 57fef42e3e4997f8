local fanout = require("fanout")
local kit = require("spec.support.kit")

local it_virtually = kit.on_virtual_time(it)

describe("fanout.dump", function()
  local function line_with(text, part)
    for line in text:gmatch("[^\n]+") do
      if line:find(part, 1, true) then
        return line
      end
    end
    error(("no line has %q in:\n%s"):format(part, text))
  end

  it("gives text outside a run too", function()
    assert.is_string(fanout.dump())
  end)

  it_virtually("says where each task waits, on what, and for how long", function()
    local future, pool, sites = fanout.future(), fanout.pool(1), {}
    fanout.spawn(function()
      sites.sleep = kit.here(1)
      fanout.sleep(100)
    end)
    fanout.spawn(pool.run, pool, function()
      sites.future = kit.here(1)
      future:wait()
    end)
    fanout.spawn(function()
      sites.pool = kit.here(1)
      pool:run(fanout.yield)
    end)
    fanout.sleep(37)
    local text = fanout.dump()
    future:resolve()
    for _, subject in ipairs({ "sleep", "future", "pool" }) do
      local line = line_with(text, sites[subject])
      kit.contains(line, subject)
      kit.contains(line:gsub("%.lua:%d+", ""), "37")
    end
  end)

  it_virtually("shows a child below its parent, and drops tasks that have ended", function()
    local parent, child
    local task = fanout.spawn(function()
      fanout.spawn(function()
        child = kit.here(1)
        fanout.sleep(2)
      end)
      parent = kit.here(1)
      fanout.sleep(2)
    end)
    fanout.sleep(1)
    local text = fanout.dump()
    assert.is_true(text:find(parent, 1, true) < text:find(child, 1, true))
    assert.is_true(line_with(text, parent):find("%w") < line_with(text, child):find("%w"))
    task:wait()
    assert.is_nil(fanout.dump():find(child, 1, true))
  end)
end)

describe("a task that runs only fanout's own code", function()
  it("is shown where it was spawned", function()
    kit.run(function()
      local line, task = debug.getinfo(1, "l").currentline, fanout.spawn(fanout.sleep, 9)
      fanout.yield()
      kit.contains(fanout.dump(), ("dump_spec.lua:%d: waiting on fanout.sleep"):format(line))
      task:abort()
    end)
  end)
end)
