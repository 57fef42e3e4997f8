-- A process that was started with a standard descriptor closed.
local process = require("spec.support.process")

local SOURCE = [[
  local fanout, path = require("fanout"), os.getenv("RESULT")
  assert(fanout.fs.write(path, "written"))
  local echoed = assert(require("fanout.process").run({ "cat" }, { stdin = fanout.fs.read(path) }))
  print("stray output")
  assert(fanout.fs.write(path, echoed.stdout .. " and echoed"))
]]

for _, closed in ipairs({ "<&-", ">&-", "2>&-", "<&- >&- 2>&-" }) do
  it("a script uses files and programs, and exits cleanly, after " .. closed, function()
    local dir = process.tmpdir()
    finally(function()
      process.remove(dir)
    end)
    local output, status = process.run(
      { "sh", "-c", 'exec "$0" -e "$1" ' .. closed, os.getenv("FANOUT_LUA"), SOURCE },
      { env = { RESULT = dir .. "/result" }, sanitize = true }
    )
    assert.equal(0, status, output)
    assert.equal("written and echoed", process.read(dir .. "/result"))
  end)
end
