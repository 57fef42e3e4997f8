-- Puts libraries that were written for another I/O layer on fanout.
local check = require("fanout.check")

local ADAPTERS = {
  ["resty.http"] = "fanout.compat.resty_http.install",
  socket = "fanout.compat.socket",
}

local KNOWN = check.rule("'resty.http' or 'socket'", function(name)
  return ADAPTERS[name] ~= nil
end)

---@class fanout.compat
local compat = {}

---Call it before the libraries load.
---@param name "resty.http"|"socket"
---@param opts? fanout.compat.RestyOptions only for "resty.http"
function compat.install(name, opts)
  check.argument("compat.install", "name", name, KNOWN)
  if name == "socket" then
    check.options("compat.install", {})(opts)
  end
  require(ADAPTERS[name]).install(opts)
end

return compat
