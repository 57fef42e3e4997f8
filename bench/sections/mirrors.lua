-- Latency and load of the ways to ask three mirrors.

local hosts = require("bench.harness.hosts")
local script = require("bench.harness.script")

---@param settings bench.Settings
return function(settings)
  script(settings, "bench/mirrors.lua", hosts.lua54)
end
