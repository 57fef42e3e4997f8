-- Builds embed.c for the interpreter under test, and runs sweeps in it beside a scripted server.
local process = require("spec.support.process")
local server = require("spec.support.server")

local SOURCE = debug.getinfo(1, "S").source:match("^@(.*)rig%.lua$") .. "embed.c"

local Rig = {}
Rig.__index = Rig

Rig.SWEEPS = {
  { name = "allocations", counts = "failed allocations" },
  { name = "loading", counts = "failed allocations while loading" },
  { name = "descriptors", counts = "shortages of descriptors" },
  { name = "close", counts = "closings with objects open" },
  { name = "exit", counts = "closings from inside a task" },
  { name = "fork", counts = "forks" },
  { name = "threads", counts = "scenarios on two threads" },
  { name = "reentry", counts = "re-entrant calls" },
  { name = "calls", counts = "calls with wild arguments" },
}

local function lua_flags()
  local prefix = os.getenv("FANOUT_LUA"):match("^(.*)/bin/lua$")
  if prefix and process.read(prefix .. "/include/lua.h") then
    return ("-I%s/include -L%s/lib -Wl,-rpath,%s/lib -llua"):gsub("%%s", process.quote(prefix))
  end
  return ("$(pkg-config --cflags --libs %s)"):format(jit and "luajit" or "lua5.4")
end

function Rig.start()
  local dir = process.tmpdir()
  local sanitized = os.getenv("FANOUT_VARIANT"):find("sanitize")
  process.check(table.concat({
    "gcc -std=c11 -D_GNU_SOURCE -g -pthread -rdynamic",
    sanitized and "-fsanitize=address,undefined" or "",
    "-o " .. process.quote(dir .. "/embed"),
    process.quote(SOURCE),
    (lua_flags()),
    "-lm -ldl",
  }, " "))
  return setmetatable({ dir = dir, upstream = server.start({ lifetime = 86400 }) }, Rig)
end

-- Runs one of sweeps.lua in an empty folder and returns its count. Raises with the last trial's
-- name and what followed it. The leak check sees LuaJIT's heap here, because embed.c allocates it.
function Rig:sweep(name, seed, size, only)
  local folder = process.tmpdir()
  local command =
    { self.dir .. "/embed", self.upstream.port, "spec.robust.sweeps", name, seed, size, only }
  -- An exit leaves the outer state open, and LuaJIT's tagged pointers hide what that still holds.
  local leaks = jit and name == "exit" and 0 or 1
  local env = {
    ASAN_OPTIONS = (os.getenv("ASAN_OPTIONS") or "") .. ":detect_leaks=" .. leaks,
    no_proxy = "*",
  }
  local output, code = process.run(command, { cwd = folder, env = env })
  local drafts = process.check({ "find", folder, "-maxdepth", 1, "-name", ".*" })
  process.remove(folder)
  if code ~= 0 then
    error(
      ("%s ended with %d in %s"):format(name, code, output:match("^.*(trial .*)$") or output),
      0
    )
  end
  assert(drafts == "", "unfinished files are left: " .. drafts)
  return tonumber(output:match("(%d+)\n$"))
end

function Rig:stop()
  self.upstream:stop()
  process.remove(self.dir)
end

return Rig
