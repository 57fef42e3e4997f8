-- What becomes of child processes in a parent that is interrupted, dies or is set up oddly.
local isolated = require("spec.support.isolated")
local process = require("spec.support.process")
local programs = require("spec.io.support.programs")

local LUA = os.getenv("FANOUT_LUA")

describe("a script that runs programs #standalone", function()
  -- Returns the script, and the ids of the program and of its own child.
  local function start(setup, on_line)
    local source = ([[
      require("fanout.process").run({ "sh", "-c", "%s; sleep 60 & echo $$ $!; wait" }, {
        grace = 0.1,
        on_line = function(line) print(line) io.stdout:flush() %s end,
      })
    ]]):format(setup, on_line or "")
    local script = process.start({ LUA, "-e", source }, { sanitize = true })
    finally(function()
      script:stop()
    end)
    local ids = script:wait_for("the ids", function()
      return (script:output() or ""):match("^%d+ %d+\n")
    end)
    return script, ids:match("(%d+) (%d+)")
  end

  it("ends them on Ctrl-C, before it exits", function()
    local script, child, grandchild = start("trap '' TERM")
    script:signal("INT")
    assert.equal(1, script:wait())
    assert.same({ false, false }, { programs.alive(child), programs.alive(grandchild) })
  end)

  for _, signal in ipairs({ "TERM", "KILL" }) do
    it("takes them along when " .. signal .. " ends it", function()
      local script, child, grandchild = start("trap '' TERM")
      script:signal(signal)
      programs.await_end(child)
      programs.await_end(grandchild)
    end)
  end

  for _, call in ipairs({ "os.exit(0)", "os.exit(0, true)" }) do
    it("takes them along at " .. call .. " #uninstrumented", function()
      local script, child, grandchild = start(":", call)
      assert.equal(0, script:wait())
      programs.await_end(child)
      programs.await_end(grandchild)
    end)
  end

  local EXITS_WITH_3 = [[
    local command = { "sh", "-c", "cat; echo b >&2; exit 3" }
    local _, err = require("fanout.process").run(command, { stdin = "a" })
    os.exit(err.code == 3 and err.stdout == "a" and err.stderr == "b\n" and 0 or 1)
  ]]

  it("learns the exit code where SIGCHLD is ignored", function()
    process.check({ "env", "--ignore-signal=CHLD", LUA, "-e", EXITS_WITH_3 }, { sanitize = true })
  end)

  it("does not pass on the signals that it blocks", function()
    local source =
      [[io.write(require("fanout.process").run({ "cat", "/proc/self/status" }).stdout)]]
    local status = process.check(
      { "env", "--block-signal", LUA, "-e", source },
      { sanitize = true }
    )
    assert.truthy(status:find("SigBlk:%s*0+\n"))
  end)

  it("frees the output of a call that is cancelled #uninstrumented", function()
    isolated.run([[
      local command = { "sh", "-c", 'head -c 30000000 /dev/zero; rm "$0"; exec sleep 60' }
      for _ = 1, 10 do
        command[4] = os.tmpname()
        fanout.race({
          function() return fanout.process.run(command) end,
          function() while process.read(command[4]) do fanout.sleep(0.005) end end,
        })
      end
      assert.is_true(peak() < 150)
    ]])
  end)

  it("reports a shortage of descriptors, and leaks none #uninstrumented", function()
    local source = [[
      local run, held = require("fanout.process").run, {}
      assert(run({ "true" }))
      repeat
        local file = io.open("/dev/null")
        held[#held + 1] = file
      until not file
      for freed = 1, 12 do
        held[freed]:close()
        local result, err = run({ "cat" }, { stdin = "text" })
        assert(result and result.stdout == "text" or freed < 12 and err.code == "EMFILE")
      end
    ]]
    isolated.run(source, {}, { limits = "-n 64" })
  end)
end)
