-- Child processes: their core, their time limit, their environment and their scratch directory.
-- The kernel kills each one when the runner ends, however it ends.

local uv = require("luv")

local process = { verbose = false }

local TIME_LIMIT = 60

local status = assert(io.open("/proc/self/status")):read("a")
local allowed = status:match("Cpus_allowed_list:%s*(%S+)")
process.server_cpu = allowed:match("^%d+")
process.client_cpu = allowed:match("%d+$")

for name in pairs(uv.os_environ()) do
  if name:lower():match("_proxy$") then
    uv.os_unsetenv(name)
  end
end

---@class bench.Child
---@field output string[] standard output so far
---@field errors string[] standard error so far
---@field ended string? how it ended, once it has
---@field handle userdata
---@field open integer the process and its pipes that have yet to end
local Child = {}
Child.__index = Child

---Waits for the end, and kills the child at the time limit.
---@param seconds number?
---@return string? output
---@return string? failure
function Child:wait(seconds)
  seconds = seconds or TIME_LIMIT
  local timer = uv.new_timer()
  uv.update_time()
  timer:start(seconds * 1000, 0, function()
    if not self.ended then
      self.ended = ("killed after %d s"):format(seconds)
      self.handle:kill("sigkill")
    end
  end)
  while self.open > 0 do
    uv.run("once")
  end
  timer:close()
  uv.run("nowait")
  if self.ended ~= "exit code 0" then
    return nil, self.ended .. ": " .. table.concat(self.errors)
  end
  return table.concat(self.output)
end

---Waits until a server is ready; raises if it ends first.
---@param ready fun(): any
function Child:await(ready)
  while not ready() do
    if self.ended then
      error("a server did not start: " .. tostring(select(2, self:wait())), 0)
    end
    uv.sleep(2)
    uv.run("nowait")
  end
end

---@type bench.Child[] those started in the scopes that are open, oldest first
local children = {}

---Like `pcall`, and ends every child that `fn` started.
---@param fn function
---@return boolean ok
---@return any result
function process.scope(fn, ...)
  local outer = #children
  local ok, result = pcall(fn, ...)
  while #children > outer do
    local child = table.remove(children)
    if not child.ended then
      child.handle:kill("sigkill")
    end
    child:wait()
  end
  return ok, result
end

---@param command (string|number)[]
---@param cpu string? the core to pin it to
---@return bench.Child
function process.start(command, cpu)
  local line = { "--pdeathsig", "KILL", "taskset", "-c", cpu or allowed }
  for _, word in ipairs(command) do
    table.insert(line, tostring(word))
  end
  if process.verbose then
    io.stderr:write("+ ", table.concat(line, " ", 3), "\n")
  end

  local child = setmetatable({ output = {}, errors = {}, open = 3 }, Child)
  local function finish(handle)
    handle:close()
    child.open = child.open - 1
  end
  local pipes = { output = uv.new_pipe(), errors = uv.new_pipe() }
  local options = { args = line, stdio = { nil, pipes.output, pipes.errors } }
  child.handle = assert(uv.spawn("setpriv", options, function(code, signal)
    child.ended = child.ended or (signal ~= 0 and "signal " .. signal or "exit code " .. code)
    finish(child.handle)
  end))
  for name, pipe in pairs(pipes) do
    pipe:read_start(function(_, chunk)
      if chunk then
        table.insert(child[name], chunk)
      else
        finish(pipe)
      end
    end)
  end
  table.insert(children, child)
  return child
end

---Runs a command to its end and returns what it printed; raises if it fails.
---@param command (string|number)[]
---@param cpu string?
---@param seconds number?
---@return string
function process.run(command, cpu, seconds)
  local output, failure = process.start(command, cpu):wait(seconds)
  return output or error(failure, 0)
end

---@param script string for the shell
---@return boolean
function process.succeeds(script)
  return process.start({ "sh", "-c", script }):wait() ~= nil
end

local prepared = {}

---Runs a shell script that prepares a peer, the first time that peer is needed.
---@param script string
function process.prepare(script)
  prepared[script] = prepared[script] or process.run({ "sh", "-ec", script }, nil, 300)
end

---Runs the whole program with `process.scratch` in place, which is removed after Ctrl-C too.
---@param main fun(): boolean whether it succeeded
function process.main(main)
  process.scratch = assert(uv.fs_mkdtemp(uv.os_tmpdir() .. "/fanout-bench-XXXXXX"))
  uv.os_setenv("BENCH_SCRATCH", process.scratch)
  local function exit(code)
    os.execute('rm -rf "$BENCH_SCRATCH"')
    os.exit(code)
  end
  for name, code in pairs({ sigint = 130, sigterm = 143 }) do
    uv.new_signal():start(name, function()
      exit(code)
    end)
  end
  local ok, result = process.scope(main)
  if not ok then
    io.stderr:write(tostring(result), "\n")
  end
  exit(ok and result and 0 or 1)
end

---@param folder string
---@return string[] names of the Lua files in it, sorted, without their ending
function process.modules(folder)
  local names = {}
  for file in uv.fs_scandir_next, assert(uv.fs_scandir(folder)) do
    names[#names + 1] = file:match("^(.+)%.lua$")
  end
  table.sort(names)
  return names
end

---@param name string
---@param text string
---@return string path
function process.write(name, text)
  local path = process.scratch .. "/" .. name
  local file = assert(io.open(path, "wb"))
  assert(file:write(text))
  assert(file:close())
  return path
end

return process
