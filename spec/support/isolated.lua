-- Runs assertions in a child interpreter, for what needs a process of its own: resource limits,
-- the environment, a preloaded library or a measure of memory.
--
--   isolated.run([[assert.equal("ok", http.get(url).body)]], { url = url }, { limits = "-n 64" })
--
-- The source sees the given strings and numbers as locals, beside `fanout`, `http`, `kit`,
-- `process`, luassert's `assert`, and `peak()`, the most resident memory so far in MB. Options are
-- `env` and `limits` (flags of bash's ulimit). `run` raises unless the child succeeds, and returns
-- its output; `start` returns a function that does the same later.

local process = require("spec.support.process")

local isolated = {}

local PRELUDE = [[
local fanout, http, assert = require("fanout"), require("fanout.http"), require("luassert")
local kit, process = require("spec.support.kit"), require("spec.support.process")
local function peak()
  return process.read("/proc/self/status"):match("VmHWM:%s*(%d+)") / 1024
end
kit.begin_spec()
]]

function isolated.start(source, values, opts)
  opts = opts or {}
  local parts = { (PRELUDE:gsub("\n", " ")) }
  for name, value in pairs(values or {}) do
    local literal = type(value) == "string" and ("%q"):format(value) or value
    table.insert(parts, ("local %s = %s;"):format(name, literal))
  end
  table.insert(parts, source .. "\nkit.end_spec()")
  -- With SIGXFSZ ignored, a limit on file size fails a write as a full disk does.
  local limits = opts.limits and "trap '' XFSZ && ulimit " .. opts.limits .. " && " or ""
  local lua = assert(os.getenv("FANOUT_LUA"), "FANOUT_LUA is not set")
  local command = { "bash", "-c", limits .. 'exec "$0" -e "$1"', lua, table.concat(parts, " ") }
  local child = process.start(command, { env = opts.env, lifetime = 60 })
  return function()
    local code = child:wait(70)
    child:stop()
    if code ~= 0 then
      error(("the child exited with %d:\n%s"):format(code, child:output()), 2)
    end
    return child:output()
  end
end

function isolated.run(...)
  return isolated.start(...)()
end

return isolated
