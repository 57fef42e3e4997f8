-- TCP round trips and reading lines, on both interpreters.

local hosts = require("bench.harness.hosts")
local script = require("bench.harness.script")

---@param settings bench.Settings
return function(settings)
  script(settings, "bench/io.lua", hosts.lua54)
  script(settings, "bench/io.lua", hosts.luajit)
end
