-- What specs ask the system about the programs that they ran.
local process = require("spec.support.process")

local programs = {}

-- Whether the process runs. One that has ended and awaits its reaping does not.
function programs.alive(pid)
  local state = (process.read("/proc/" .. assert(tonumber(pid)) .. "/stat") or ""):match("%) (%a)")
  return state ~= nil and state ~= "Z" and state ~= "X"
end

function programs.await_end(pid)
  process.wait_for("process " .. pid .. " to end", function()
    return not programs.alive(pid)
  end, 10)
end

-- The ids of this process's children, ended or not.
function programs.children()
  return process.read("/proc/thread-self/children")
end

function programs.shell(script, ...)
  return { "sh", "-c", script, "sh", ... }
end

return programs
