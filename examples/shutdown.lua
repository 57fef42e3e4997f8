-- Work raced against shutdown: Ctrl-C or SIGTERM cancels it where it waits, and its cleanup runs.
-- usage: lua shutdown.lua [STEPS]
local fanout = require("fanout")

local steps = tonumber((...)) or 100
local shutdown = fanout.signal.os("SIGINT", "SIGTERM")
io.stdout:setvbuf("line")

local function rebuild_index()
  fanout.defer(function()
    fanout.sleep(0.05) -- cleanup may wait, even in a task that was cancelled
    print("lock released")
  end)
  for step = 1, steps do
    print("step " .. step)
    fanout.sleep(0.1)
  end
  return true
end

local finished, err = fanout.race({
  rebuild_index,
  function()
    return shutdown:wait()
  end,
})
print(finished and "finished" or "stopped by " .. err.reason)
