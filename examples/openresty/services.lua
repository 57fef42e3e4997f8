-- Stand-ins for the services behind the gateway. /seen lists what became of each request to them.
local json = require("fanout.json")

local services = {}

local STALL = 3600

local function check_token()
  if ngx.var.http_authorization ~= "Bearer good" then
    ngx.sleep(1)
    return ngx.redirect("/login")
  end
  ngx.print(json.encode({ user = "customer-7" }))
end

local function store_file()
  local socket, size = assert(ngx.req.socket()), 0
  repeat
    local piece, _, rest = socket:receive(65536)
    size = size + #(piece or rest)
  until not piece
  ngx.say(json.encode({ stored = size }))
end

local function send_events()
  for number = 1, 2 do
    ngx.print("id: ", number, "\nevent: price\ndata: ", 100 + number, "\n\n")
    ngx.flush(true)
  end
end

local function stall_after_headers()
  ngx.send_headers()
  ngx.flush(true)
  ngx.sleep(STALL)
end

local function show_headers()
  ngx.print(
    json.encode({ trace = ngx.var.http_traceparent, deadline = ngx.var.http_x_deadline_ms })
  )
end

local replies = {
  ["/auth/check"] = { serve = check_token },
  ["/widgets/profile"] = { serve = show_headers },
  ["/widgets/orders"] = { body = { open = json.array() } },
  ["/widgets/messages"] = { body = { unread = 12 } },
  ["/widgets/adverts"] = { status = 500 },
  ["/widgets/suggestions"] = { delay = STALL },
  ["/events/east"] = { serve = stall_after_headers },
  ["/events/west"] = { status = 500 },
  ["/events/north"] = { serve = send_events },
  ["/files/upload.bin"] = { serve = store_file },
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
  if reply.serve then
    return reply.serve()
  elseif reply.delay then
    ngx.sleep(reply.delay)
  end
  ngx.status = reply.status or 200
  ngx.print(json.encode(reply.body or {}))
end

function services.record()
  if ngx.var.uri ~= "/seen" then
    local finished = ngx.var.request_completion == "OK" and ngx.status ~= 499
    local outcome = finished and "answered " .. ngx.status or "closed by the gateway"
    table.insert(seen, ("%s: %s\n"):format(ngx.var.uri, outcome))
  end
end

return services
