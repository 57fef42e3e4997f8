-- An event stream from the first replica that produces an event. Until then another can take over,
-- and the client sees nothing of it. After that it cannot, or events would be lost or repeated.
local fanout = require("fanout")
local upstream = require("upstream")

local REPLICAS = { "east", "west", "north" }

local service = upstream.client("events")

local function open(replica)
  local res, err = service:get("/" .. replica, { stream = true, accept = { 200 } })
  if not res then
    return nil, err
  end
  local next_event = res:events()
  local ok, first = fanout.pcall(next_event)
  if not ok or not first then
    return nil, first or fanout.error("network", replica .. " ended before its first event")
  end
  return { first = first, next_event = next_event }
end

---Calls `deliver` with each event. A stream that breaks after its first event raises.
---@param deliver fun(event: fanout.http.Event)
---@return true? ok
---@return fanout.Error? err if no replica produced an event
return function(deliver)
  local stream, err = fanout.any(REPLICAS, open, { stagger = 0.2, timeout = 5 })
  if not stream then
    return nil, err
  end
  deliver(stream.first)
  for event in stream.next_event do
    deliver(event)
  end
  return true
end
