-- Gives the adapter the names of lua-resty-http's modules.
local adapter = require("fanout.compat.resty_http")
local check = require("fanout.check")
local engine = require("fanout.internal.engine")
local headers = require("fanout.compat.resty_http.headers")
local http = require("fanout.http")
local route = require("fanout.compat.resty_http.route")

---@class fanout.compat.RestyOptions
---@field tls? fanout.http.Tls for every HTTPS request, in place of nginx's `lua_ssl_*` directives

local check_options = check.options("compat.install", { tls = check.table })

local installer = {}

---@param opts? fanout.compat.RestyOptions
function installer.install(opts)
  opts = check_options(opts)
  http.check("compat.install", opts)
  if (package.loaded["resty.http"] or adapter) ~= adapter then
    engine.misuse("compat.install: resty.http is loaded already, so its users would keep it")
  end
  if opts.tls then
    route.set_default_tls(opts.tls)
  end
  package.loaded["resty.http"] = adapter
  package.loaded["resty.http_headers"] = { new = headers.new }
end

return installer
