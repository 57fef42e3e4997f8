-- The gateway's handlers. What is made at the top of a module is shared by a worker's requests.
local auth = require("auth")
local fanout = require("fanout")
local feed = require("feed")
local json = require("fanout.json")
local metrics = require("metrics")
local page = require("page")
local relay = require("relay")
local stock = require("stock")
local upstream = require("upstream")

local STATUSES = { denied = 401, timeout = 504 }

local function send_json(status, value)
  ngx.status = status
  ngx.say(json.encode(value))
  return true
end

---Makes a handler of `respond(user)`, which returns a true value or `nil, err`. The token is checked
---first, and all the calls below carry the request's trace.
local function handler(respond)
  local function as_user()
    local user, err = auth(ngx.var.http_authorization)
    if not user then
      return nil, err
    end
    return respond(user)
  end

  return function()
    local ok, err = upstream.trace:with(ngx.var.http_traceparent, as_user)
    if not ok then
      local status = fanout.is_error(err) and STATUSES[err.kind] or 502
      ngx.log(status == 401 and ngx.INFO or ngx.ERR, tostring(err))
      send_json(status, { error = status == 401 and "log in first" or "a service is unavailable" })
    end
  end
end

---Makes a handler of a function that returns a value for JSON.
local function json_handler(make)
  return handler(function(user)
    local value, err = make(user)
    return value and send_json(200, value), err
  end)
end

local gateway = {}

gateway.dashboard = json_handler(page)

gateway.stock = json_handler(stock)

gateway.events = handler(function()
  return feed(function(event)
    if not ngx.headers_sent then
      ngx.header.content_type = "text/event-stream"
    end
    local id = event.id and "id: " .. event.id .. "\n" or ""
    ngx.print(id, "event: ", event.event, "\ndata: ", (event.data:gsub("\n", "\ndata: ")), "\n\n")
    ngx.flush(true)
  end)
end)

gateway.download = handler(function(user)
  return relay.download("/" .. ngx.var.name, user)
end)

gateway.upload = handler(function(user)
  local length = tonumber(ngx.var.http_content_length)
  if not length then
    return send_json(411, { error = "give a Content-Length" })
  end
  local res, err = relay.upload("/" .. ngx.var.name, user, length)
  if res then
    ngx.status = res.status
    ngx.print(res.body)
  end
  return res, err
end)

local reports = upstream.client("report")

-- Long work. If the client leaves, it is cancelled, and the deferred function still runs.
gateway.report = json_handler(function()
  fanout.defer(function()
    reports:post("/unlock")
  end)
  return fanout.all({ "sales", "costs" }, function(part)
    local res, err = reports:get("/" .. part, { accept = { 200 } })
    if not res then
      return nil, err
    end
    return res:json()
  end)
end)

function gateway.metrics()
  ngx.header.content_type = "text/plain"
  ngx.print(metrics.render())
end

return gateway
