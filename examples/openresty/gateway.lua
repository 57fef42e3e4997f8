-- The gateway's handlers. What is made at the top of this module is shared by a worker's requests.
local cache = require("cache")
local cjson = require("cjson")
local fanout = require("fanout")
local http = require("fanout.http")
local redis = require("resty.redis")

local gateway = {}

local SERVICES = assert(os.getenv("SERVICES_URL"))
local REDIS_PORT = assert(tonumber(os.getenv("REDIS_PORT")))

local function get_json(path, opts)
  local res, err = http.get(SERVICES .. path, opts)
  if not res then
    return nil, err
  end
  return res:json()
end

local function respond(value, err)
  if not value then
    ngx.log(ngx.ERR, tostring(err))
    ngx.status = fanout.is_error(err, "timeout") and 504 or 502
  end
  ngx.say(cjson.encode(value or { error = "a service is unavailable" }))
end

local WIDGETS = { "profile", "orders", "messages", "weather", "adverts", "suggestions" }

---Six widgets. One that fails, or misses the deadline, leaves the others standing.
function gateway.dashboard()
  local outcomes = fanout.all_settled(WIDGETS, function(name)
    return get_json("/widgets/" .. name)
  end, { timeout = 0.5 })

  local page = {}
  for index, outcome in ipairs(outcomes) do
    page[WIDGETS[index]] = outcome.value or { unavailable = outcome.reason.kind }
  end
  respond(page)
end

---The first good answer. The next mirror is asked after 200 ms, or as soon as one fails.
function gateway.index()
  respond(fanout.any({ "stalled", "broken", "good" }, function(mirror)
    return get_json("/mirrors/" .. mirror)
  end, { stagger = 0.2, timeout = 5 }))
end

-- However many requests the worker has, Redis sees at most eight connections from it.
local redis_pool = fanout.pool(8)

local function units_in_stock(item)
  local client = redis:new()
  local connected, err = client:connect("127.0.0.1", REDIS_PORT)
  if not connected then
    return nil, err
  end
  local units, read_err = client:get("stock:" .. item)
  if not units then
    return nil, read_err
  end
  client:set_keepalive()
  return tonumber(units) or 0
end

---A thousand Redis look-ups through the pool.
function gateway.stock()
  local items, total = {}, 0
  for item = 1, 1000 do
    items[item] = item
  end
  local count, err = fanout.each(items, units_in_stock, {
    limit = redis_pool,
    timeout = 10,
    on_result = function(units)
      total = total + units
    end,
  })
  respond(count and { items = count, units = total }, err)
end

local cached_json = cache(get_json, 60)

---A slow service behind the cache.
function gateway.rates()
  respond(cached_json("/rates"))
end

---Long work that stops when its client leaves. The transfers would close in any case; the
---controller is what lets the deferred function run.
function gateway.report()
  local client = fanout.controller()
  assert(ngx.on_abort(function()
    client:abort("the client left")
  end))

  local parts, err = fanout.with(client.signal, function()
    fanout.defer(function()
      http.post(SERVICES .. "/report/unlock")
    end)
    return fanout.all({ "sales", "costs" }, function(part)
      return get_json("/report/" .. part)
    end)
  end)
  if client.signal.aborted then
    return ngx.exit(499)
  end
  respond(parts, err)
end

return gateway
