-- Runs a Lua snippet in a child interpreter, for behaviour that belongs to a whole process.
-- FANOUT_LUA names the interpreter; LUA_PATH and LUA_CPATH are inherited.
local script = {}

--- One word for the shell.
function script.quote(text)
  return "'" .. tostring(text):gsub("'", [['\'']]) .. "'"
end

--- Starts `source` and returns the child, with `pid`, `:line()` for its next line of output,
--- `:kill(signal)`, and `:wait()` for the rest of its output and its exit status (128 + N after
--- signal N). Standard error is part of the output.
--- Options: `timeout` (20 s, after which the status is 137), `env` (a map), `args` (a list).
function script.start(source, options)
  options = options or {}
  local path = os.tmpname()
  local file = assert(io.open(path, "w"))
  assert(file:write(source))
  assert(file:close())

  local words = { "env" }
  for name, value in pairs(options.env or {}) do
    words[#words + 1] = script.quote(name .. "=" .. value)
  end
  words[#words + 1] = script.quote(assert(os.getenv("FANOUT_LUA"), "FANOUT_LUA is not set"))
  words[#words + 1] = script.quote(path)
  for _, argument in ipairs(options.args or {}) do
    words[#words + 1] = script.quote(argument)
  end

  -- The inner shell prints its pid and becomes the interpreter, so signals reach that alone. The
  -- status travels in the output because LuaJIT's `close` does not return it.
  local command = ([[exec 2>/dev/null; timeout -s KILL %s sh -c %s </dev/null; printf '\n%%d' $?]]):format(
    options.timeout or 20,
    script.quote("echo $$; exec " .. table.concat(words, " ") .. " 2>&1")
  )
  local pipe = assert(io.popen(command))
  local child = { pid = assert(tonumber(pipe:read("*l"))) }

  function child.line()
    return pipe:read("*l")
  end

  function child:kill(signal)
    os.execute(("kill -s %s %d"):format(signal, self.pid))
  end

  function child.wait()
    local output, status = pipe:read("*a"):match("^(.*)\n(%d+)$")
    pipe:close()
    os.remove(path)
    return output, tonumber(status)
  end

  return child
end

--- Runs `source` to its end and returns its output and exit status.
function script.run(source, options)
  return script.start(source, options):wait()
end

return script
