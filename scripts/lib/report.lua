-- busted's output handler for `./run test`: one line for each spec file, and each failure in full.
-- Every outcome also goes to a journal at once, so that a crash or a hang can be placed and counted,
-- and every failure to a file that is shown again at the end.
local pretty = require("pl.pretty")

-- Opened for each line, so that the programs that specs start inherit no descriptor.
---@param path string
---@param line string
local function append(path, line)
  local file = io.open(path, "a")
  if not file then
    error("cannot append to " .. path)
  end
  file:write(line, "\n")
  file:close()
end

---@param options { arguments: string[] } the variant's name, and the paths of the two files
return function(options)
  local busted = require("busted")
  local handler = require("busted.outputHandlers.base")()
  local variant, journal_path = options.arguments[1], options.arguments[2]
  local failures_path = options.arguments[3]
  local tally = { passed = 0, failed = 0 }

  local function journal(line)
    append(journal_path, line)
  end

  local function show(text)
    io.stdout:write(("[%s] %s\n"):format(variant, text))
    io.stdout:flush()
  end

  local function fail(text)
    show("FAILED: " .. text)
    append(failures_path, ("[%s] FAILED: %s"):format(variant, text))
  end

  local function count(outcome)
    tally[outcome] = tally[outcome] + 1
    journal(outcome)
  end

  local function on(event, listener)
    busted.subscribe(event, function(...)
      listener(...)
      return nil, true
    end)
  end

  local function show_failure(element, _, message, trace)
    if type(message) == "table" and not getmetatable(message) then
      message = pretty.write(message)
    end
    local traceback = options.verbose and trace and trace.traceback or ""
    fail(("%s\n%s%s\n"):format(handler.getFullName(element), tostring(message), traceback))
    if element.descriptor ~= "it" then
      count("failed")
    end
  end

  on({ "file", "start" }, function(file)
    tally = { passed = 0, failed = 0 }
    journal("started " .. file.name)
  end)
  on({ "test", "start" }, function(test)
    journal("started " .. handler.getFullName(test):gsub("\n", " "))
  end)
  on({ "test", "end" }, function(test, _, status)
    if status == "pending" then
      fail("a spec may not be skipped: " .. handler.getFullName(test))
    end
    count(status == "success" and "passed" or "failed")
  end)
  on({ "file", "end" }, function(file)
    local failures = tally.failed > 0 and (", %d FAILED"):format(tally.failed) or ""
    if tally.passed + tally.failed > 0 then
      show(("%s: %d ok%s (%.1f s)"):format(file.name, tally.passed, failures, file.duration))
    end
  end)
  on({ "failure" }, show_failure)
  on({ "error" }, show_failure)
  on({ "exit" }, function()
    journal("finished")
  end)

  return handler
end
