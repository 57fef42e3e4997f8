-- Wide cases: child processes.

local fanout = require("fanout")
local kit = require("bench.wide.kit")
local process = require("fanout.process")

local cases = kit.cases()

cases.count("process.run, short commands", 100, function(count)
  return fanout.each(kit.list(count), function(index)
    return process.run({ "true", index })
  end, { limit = 8 })
end)

cases.count("process.run, per line", 50000, function(count)
  local seen = 0
  assert(process.run({ "seq", count }, {
    on_line = function()
      seen = seen + 1
    end,
  }))
  return seen
end)

cases.shape("process.run, per KiB through cat", 1000, 3, function(kibibytes)
  return #assert(process.run({ "cat" }, { stdin = ("x"):rep(kibibytes * 1024) })).stdout / 1024
end)

cases.count("process.run, stopped by a timeout", 20, function(count)
  return fanout.each(kit.list(count), function()
    local _, err = process.run({ "sleep", 60 }, { timeout = 0.05 })
    assert(fanout.is_error(err, "timeout"))
  end, { limit = count })
end)

return cases
