-- Files, ports and other programs for specs, with nothing but the standard library.
--
--   local dir = process.tmpdir()            -- and process.remove(dir)
--   process.write(path, data)               -- and process.read(path), process.list(dir)
--   local output, code = process.run({ "ls", dir })  -- a list of words, or one line of shell
--   local port = process.free_port()
--   local child = process.start({ "redis-server", "--port", port })
--   child:wait_port(port)
--   child.pid, child:signal("HUP"), child:running(), child:output(), child:wait(), child:stop()
--   process.wait_for("the file", function() return process.read(path) end)
--
-- `run` and `start` take { env = { NAME = value or false }, cwd = dir, sanitize = true }. Only
-- with `sanitize` does the program inherit LD_PRELOAD, so give it to programs that load fanout.
-- A started program and its process group end when the test process does, or after `lifetime`
-- seconds (600). Every call here blocks the whole process.

local process = {}

local PATIENCE = 30

-- Holds the read end of a pipe from the test process, which closes however that process ends.
local SUPERVISOR = [[
dir=$1 lifetime=$2
exec 3<&0 </dev/null >"$dir/output" 2>&1
ulimit -Sn "$(ulimit -Hn)"
setsid sh -c "$3" 3<&- &
child=$!
exec >/dev/null 2>&1
trap '' INT TERM HUP PIPE
echo $child >"$dir/pid"
{
  read -r -t "$lifetime" <&3
  kill -TERM $child && kill -CONT $child
  for _ in {1..50}; do sleep 0.1; done
  kill -KILL $child
} &
watchdog=$!
wait $child
status=$?
kill -KILL $watchdog -$child
echo $status >"$dir/status"
read -r <&3
rm -rf "$dir"
]]

function process.quote(word)
  return "'" .. tostring(word):gsub("'", [['\'']]) .. "'"
end

local function join(words)
  local quoted = {}
  for i, word in ipairs(words) do
    quoted[i] = process.quote(word)
  end
  return table.concat(quoted, " ")
end

local function command_line(command, opts)
  local env = { LD_PRELOAD = opts.sanitize and os.getenv("LD_PRELOAD") or false }
  for name, value in pairs(opts.env or {}) do
    env[name] = value
  end
  -- A shell starts its background jobs with SIGINT and SIGQUIT ignored.
  local words = { "env", "--default-signal", "-C", opts.cwd or "." }
  for name, value in pairs(env) do
    if not value then
      table.insert(words, "--unset=" .. name)
    end
  end
  for name, value in pairs(env) do
    if value then
      table.insert(words, name .. "=" .. value)
    end
  end
  local program = type(command) == "string" and { "sh", "-c", command } or command
  return 'PATH="$PATH:/usr/sbin" exec ' .. join(words) .. " " .. join(program)
end

local function shell(script, mode, ...)
  local words = { "env", "-u", "LD_PRELOAD", "bash", "-c", script, "bash", ... }
  return assert(io.popen("exec " .. join(words), mode))
end

-- Returns the output, with stderr mixed in, and the exit code (128 + n after signal n).
function process.run(command, opts)
  -- The code travels in the output, since neither LuaJIT nor an nginx worker gets it from pclose.
  local script = 'exec 2>&1 </dev/null; sh -c "$1"; printf "\\n%d" $?'
  local pipe = shell(script, "r", command_line(command, opts or {}))
  local text = assert(pipe:read("*a"))
  pipe:close()
  local last, code = text:match("()\n(%d+)$")
  return text:sub(1, last - 1), tonumber(code)
end

-- Like `run`, but raises unless the command succeeds.
function process.check(command, opts)
  local output, code = process.run(command, opts)
  if code ~= 0 then
    local line = type(command) == "string" and command or join(command)
    error(("%s exited with %d:\n%s"):format(line, code, output), 2)
  end
  return output
end

-- The folder can be entered by all, because nginx started by root works as another user.
function process.tmpdir()
  return process.check('dir=$(mktemp -d -t fanout.XXXXXX) && chmod 755 "$dir" && printf %s "$dir"')
end

function process.remove(path)
  process.check({ "rm", "-rf", "--", path })
end

-- Returns nil for a file that cannot be opened.
function process.read(path)
  local file = io.open(path, "rb")
  if not file then
    return nil
  end
  local data = file:read("*a")
  file:close()
  return data
end

function process.write(path, data)
  local file = assert(io.open(path, "wb"))
  assert(file:write(data))
  assert(file:close())
end

-- The sorted names in a folder, hidden ones included.
function process.list(dir)
  local names = {}
  for name in process.check({ "ls", "-A", dir }):gmatch("[^\n]+") do
    names[#names + 1] = name
  end
  table.sort(names)
  return names
end

function process.sleep(seconds)
  process.run({ "sleep", seconds })
end

-- Polls until `condition` returns a true value, and returns that; raises after `timeout` seconds.
function process.wait_for(what, condition, timeout)
  local deadline = os.time() + (timeout or PATIENCE)
  local pause = 0.002
  while true do
    local value = condition()
    if value then
      return value
    end
    if os.time() > deadline then
      error("gave up waiting for " .. what, 2)
    end
    process.sleep(pause)
    pause = math.min(pause * 1.5, 0.05)
  end
end

-- The system's own Lua, which has luv, whatever interpreter and paths the specs run with.
process.SYSTEM_LUA = "/usr/bin/lua5.4"

-- The port is left in TIME_WAIT. For a minute the system then hands it to nobody else, while a
-- server that asks for it by number, with SO_REUSEADDR as servers do, gets it.
--
-- Every listener on ::1 takes its port from here. One that the system chose may already be another
-- server's on 127.0.0.1, and "localhost" leads to both.
function process.free_port()
  local script = [[
    local uv = require("luv")
    local listener, accepted = uv.new_tcp(), uv.new_tcp()
    assert(listener:bind("127.0.0.1", 0))
    local port = listener:getsockname().port
    assert(listener:listen(1, function()
      assert(listener:accept(accepted))
      accepted:close()
      print(port)
      os.exit(0)
    end))
    uv.new_tcp():connect("127.0.0.1", port, function() end)
    uv.run()
  ]]
  return assert(tonumber(process.check({ process.SYSTEM_LUA, "-E", "-e", script })))
end

local Child = {}
Child.__index = Child

function process.start(command, opts)
  opts = opts or {}
  local dir = process.tmpdir()
  local pipe = shell(SUPERVISOR, "w", dir, opts.lifetime or 600, command_line(command, opts))
  local pid = process.wait_for("a program to start", function()
    return tonumber(process.read(dir .. "/pid") or "")
  end)
  return setmetatable({ pid = pid, dir = dir, pipe = pipe }, Child)
end

-- The exit code, or nil while the program runs.
function Child:status()
  self.code = self.code or tonumber(process.read(self.dir .. "/status") or "")
  return self.code
end

function Child:running()
  return not self:status()
end

-- What the program has written to stdout and stderr so far.
function Child:output()
  return self.last_output or process.read(self.dir .. "/output")
end

function Child:signal(name)
  if self:running() then
    process.run(("kill -s %s %d"):format((name:gsub("^SIG", "")), self.pid))
  end
end

-- Waits for the program to end and returns its exit code.
function Child:wait(timeout)
  return process.wait_for("process " .. self.pid .. " to end", function()
    return self:status()
  end, timeout)
end

-- Like `process.wait_for`, but raises with the program's output as soon as it has ended.
function Child:wait_for(what, condition, timeout)
  return process.wait_for(what, function()
    local code = self:status()
    local value = condition()
    if code and not value then
      error(("exited with %d before %s:\n%s"):format(code, what, self:output()), 0)
    end
    return value
  end, timeout)
end

function Child:wait_port(port)
  self:wait_for("port " .. port, function()
    local _, code = process.run({ "bash", "-c", ": </dev/tcp/127.0.0.1/" .. port })
    return code == 0
  end)
  return self
end

-- Ends the program (with TERM unless told) and returns its exit code. May be called again.
function Child:stop(signal)
  if self.pipe then
    self:signal(signal or "TERM")
    self:signal("CONT")
    if not pcall(self.wait, self, 5) then
      self:signal("KILL")
      self:wait()
    end
    self.last_output = self:output()
    self.pipe:close()
    self.pipe = nil
  end
  return self.code
end

return process
