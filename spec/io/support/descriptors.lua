-- What this process has open, as the kernel lists it.
local process = require("spec.support.process")

local descriptors = {}

-- How many descriptors point at something whose name contains `text`.
function descriptors.count(text)
  local pid = process.read("/proc/self/stat"):match("^%d+")
  local count = 0
  for line in process.run({ "ls", "-l", "/proc/" .. pid .. "/fd" }):gmatch("[^\n]+") do
    count = count + (line:find(text, 1, true) and 1 or 0)
  end
  return count
end

-- Lets other tasks run until the count is reached.
function descriptors.await(text, count)
  process.wait_for(count .. " descriptors for " .. text, function()
    require("fanout").sleep(0.001)
    return descriptors.count(text) == count
  end, 10)
end

return descriptors
