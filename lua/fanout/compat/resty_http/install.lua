-- Gives the adapter the names of lua-resty-http's modules.
local adapter = require("fanout.compat.resty_http")
local check = require("fanout.check")
local defaults = require("fanout.compat.resty_http.defaults")
local headers = require("fanout.compat.resty_http.headers")
local http = require("fanout.http")
local route = require("fanout.compat.resty_http.route")

local check_options =
  check.options("compat.install", { tls = check.table, timeout = check.seconds })

local installer = {}

---@param opts? fanout.compat.RestyOptions
function installer.install(opts)
  opts = check_options(opts)
  http.check("compat.install", opts)
  if (package.loaded["resty.http"] or adapter) ~= adapter then
    check.misuse("compat.install: resty.http is loaded already, so its users would keep it")
  end
  defaults.tls = route.copy(opts.tls or defaults.tls)
  defaults.timeout = opts.timeout or defaults.timeout
  package.loaded["resty.http"] = adapter
  package.loaded["resty.http_headers"] = { new = headers.new }
end

return installer
