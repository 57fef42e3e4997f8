-- Stand-ins for the services behind the gateway. /seen lists what became of each request to them.
local cjson = require("cjson")

local services = {}

local STALL = 3600

local replies = {
  ["/widgets/profile"] = { body = { plan = "team" } },
  ["/widgets/orders"] = { body = { open = 3 } },
  ["/widgets/messages"] = { body = { unread = 12 } },
  ["/widgets/weather"] = { body = { celsius = 18 } },
  ["/widgets/adverts"] = { status = 500 },
  ["/widgets/suggestions"] = { delay = STALL },
  ["/mirrors/stalled"] = { delay = STALL },
  ["/mirrors/broken"] = { status = 500 },
  ["/mirrors/good"] = { body = { mirror = "good" } },
  ["/rates"] = { delay = 0.2, body = { EUR = 1.08 } },
  ["/report/sales"] = { delay = STALL },
  ["/report/costs"] = { delay = STALL },
  ["/report/unlock"] = {},
}

local seen = {}

function services.serve()
  if ngx.var.uri == "/seen" then
    table.sort(seen)
    ngx.print(seen)
    seen = {}
    return
  end
  local reply = replies[ngx.var.uri] or { status = 404 }
  if reply.delay then
    ngx.sleep(reply.delay)
  end
  ngx.status = reply.status or 200
  ngx.say(cjson.encode(reply.body or {}))
end

function services.record()
  if replies[ngx.var.uri] then
    local fate = ngx.status == 499 and "closed by the gateway" or "answered " .. ngx.status
    table.insert(seen, ("%s: %s\n"):format(ngx.var.uri, fate))
  end
end

return services
