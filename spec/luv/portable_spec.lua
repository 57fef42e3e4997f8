-- The specs that hold on every host, run from their own files as detached tasks in luv's loop.
local process = require("spec.support.process")

local FILES = "spec/core/*_spec.lua spec/http/*_spec.lua spec/policy/*_spec.lua spec/io/*_spec.lua"

local busted = process.check("command -v busted"):match("%S+")

describe("under luv,", function()
  for file in process.check("ls " .. FILES):gmatch("[^\n]+") do
    it(file .. " passes", function()
      local output, status = process.run({
        os.getenv("FANOUT_LUA"),
        busted,
        "--helper=spec/support/luv.lua",
        "--exclude-tags=standalone,uninstrumented",
        "--output=plainTerminal",
        file,
      }, { sanitize = true })
      assert(status == 0, output)
    end)
  end
end)
