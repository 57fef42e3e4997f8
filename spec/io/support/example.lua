-- Runs an example in this process, so that it sees the virtual clock and the scripted network.
local kit = require("spec.support.kit")

local function inheriting(base, own)
  return setmetatable(own, { __index = base })
end

-- Returns the lines printed to stdout and stderr, and the exit code. `stop` stands in for the
-- signals of the process.
return function(path, arguments, stop)
  local fanout, lines, code = require("fanout"), {}, 0
  local exit = fanout.error("exit", "os.exit")
  local function write(_, ...)
    lines[#lines + 1] = table.concat({ ... }):gsub("\n$", "")
  end
  local function os_signal()
    return stop or fanout.controller().signal
  end
  local globals = inheriting(_G, { arg = arguments, io = { stderr = { write = write } }, os = {} })
  function globals.print(line)
    write(nil, line)
  end
  function globals.os.exit(status)
    code = status
    error(exit)
  end
  function globals.require(name)
    return name == "fanout" and inheriting(fanout, { signal = { os = os_signal } }) or require(name)
  end
  local ok, err = pcall(assert(loadfile(path, "t", globals)))
  if not ok then
    kit.is_kind("exit", err)
  end
  return lines, code
end
