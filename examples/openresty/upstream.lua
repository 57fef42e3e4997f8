-- The clients for the services behind the gateway. Every call that one makes carries the request's
-- trace and what is left of its deadline, and is counted, with no argument passed down for either.
local fanout = require("fanout")
local http = require("fanout.http")
local metrics = require("metrics")

local SERVICES = os.getenv("SERVICES_URL") or "http://services.internal"

local upstream = {}

---The `traceparent` header of the request that is being served.
upstream.trace = fanout.context()

local function on_request(req)
  req.started = fanout.now()
  req.headers.traceparent = upstream.trace:get()
  local seconds = fanout.deadline()
  if seconds < math.huge then
    req.headers["x-deadline-ms"] = math.floor(seconds * 1000 + 0.5)
  end
end

---@param service string its path below SERVICES_URL, and its label in the metrics
---@return fanout.http.Client
function upstream.client(service)
  return http.client({
    base_url = SERVICES .. "/" .. service,
    -- A redirect is a service's answer to the gateway. Following one could turn "log in" into 200.
    redirects = 0,
    on_request = on_request,
    on_done = function(req, res, err)
      local outcome = res and res.status or fanout.is_error(err) and (err.status or err.kind)
      metrics.observe(service, outcome or "error", fanout.now() - req.started)
    end,
  })
end

return upstream
