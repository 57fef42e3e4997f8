local process = require("spec.support.process")
local server = require("spec.support.server")

local RUN = os.getenv("FANOUT_ROOT") .. "/run"

describe("./run", function()
  local dir

  before_each(function()
    dir = process.tmpdir()
  end)

  after_each(function()
    process.remove(dir)
  end)

  it("refuses a command that it does not have", function()
    local output, code = process.run({ RUN, "lib" })
    assert.equal(2, code)
    assert.matches("^usage:", output)
  end)

  describe("demo", function()
    it("shows the winner, the losers and the stalled mirror's closed socket", function()
      local output, code = process.run({ RUN, "demo" }, { cwd = dir })
      assert.equal(0, code, output)
      assert.matches("\ncancelled [^\n]*/stalls\n", output)
      assert.matches("\nfailed [^\n]*/broken\n[^\n]*500", output)
      assert.matches("\nwon [^\n]*/good\n", output)
      assert.matches("The stalled mirror saw its socket close", output)
    end)

    it("saves to a file in the caller's folder, or fails and leaves it alone", function()
      local upstream = server.start()
      finally(function()
        upstream:stop()
      end)
      local good, broken = upstream:url({ body = "saved" }), upstream:url({ status = 500 })

      process.check({ RUN, "demo", "-o", "out", broken, good }, { cwd = dir })
      assert.equal("saved", process.read(dir .. "/out"))

      local output, code = process.run({ RUN, "demo", "-o", "out", broken }, { cwd = dir })
      assert.equal(1, code, output)
      assert.equal("saved", process.read(dir .. "/out"))
    end)
  end)

  describe("test", function()
    local function outcome(source, env)
      local spec = dir .. "/sample_spec.lua"
      process.write(spec, 'it("passes", function() end)\n' .. source)
      local output, code = process.run({ RUN, "test", "lua54", spec }, { env = env })
      return { output:match("([^\n]*)\n$"), code }
    end

    it("closes with the totals", function()
      assert.same({ "1 passed, 0 failed", 0 }, outcome(""))
      assert.same({ "1 passed, 1 failed", 1 }, outcome('it("fails", function() error() end)'))
    end)

    it("counts a skipped spec as failed", function()
      assert.same({ "1 passed, 1 failed", 1 }, outcome('pending("later")'))
    end)

    it("counts a file that does not load as failed", function()
      assert.same({ "0 passed, 1 failed", 1 }, outcome("not Lua"))
    end)

    it("counts an early exit as failed, even a clean one", function()
      assert.same({ "1 passed, 1 failed", 1 }, outcome('it("exits", function() os.exit(0) end)'))
    end)

    it("counts a hang as failed", function()
      local hangs = 'it("hangs", function() require("fanout").sleep(60) end)'
      local result = outcome(hangs, { FANOUT_TEST_TIMEOUT = 1 })
      assert.matches(" passed, 1 failed$", result[1])
      assert.equal(1, result[2])
    end)
  end)
end)
