-- An adaptive pool beside AIMD and fixed limits.

local hosts = require("bench.harness.hosts")
local script = require("bench.harness.script")

---@param settings bench.Settings
return function(settings)
  script(settings, "bench/adaptive.lua", hosts.luajit)
end
