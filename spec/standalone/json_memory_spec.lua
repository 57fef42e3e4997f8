local isolated = require("spec.support.isolated")
local script = require("spec.support.script")

describe("JSON's buffers", function()
  -- With this setting, what is freed goes straight back to the system.
  local OPTS = { env = { MALLOC_MMAP_THRESHOLD_ = 65536 } }
  local PRELUDE = [[
    local json = require("fanout.json")
    local function megabytes()
      kit.memory()
      return process.read("/proc/self/status"):match("RssAnon:%s*(%d+)") / 1024
    end
    local text = "[" .. ("1,"):rep(count) .. "1]"
    local before = megabytes()
  ]]

  it("are kept for the next call, and given back when none comes #uninstrumented", function()
    isolated.run(PRELUDE .. [[
      kit.run(function()
        assert(json.decode(text, {}))
        fanout.sleep(1)
        assert.is_true(megabytes() > before + 4)
        fanout.sleep(5)
        assert.is_true(megabytes() < before + 2)
      end)
    ]], { count = 250000 }, OPTS)
  end)

  it("are not kept past 8 MiB #uninstrumented", function()
    isolated.run(PRELUDE .. [[
      assert(json.decode(text, {}))
      assert.is_true(megabytes() < before + 2)
    ]], { count = 1000000 }, OPTS)
  end)

  it("still serve a finalizer that runs after fanout's own", function()
    local output, status = script.run([[
      local json
      last = require("spec.robust.surface").on_collect(function()
        print(json.encode(json.decode("[1]")))
      end)
      json = require("fanout.json")
    ]])
    assert.same({ "[1]\n", 0 }, { output, status })
  end)
end)
