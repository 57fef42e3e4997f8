-- A dashboard shows whatever is ready within a second; a broken or slow widget spoils only itself.
-- usage: lua dashboard.lua BASE_URL
local fanout = require("fanout")
local http = require("fanout.http")

local api = http.client({ base_url = assert(..., "usage: dashboard.lua BASE_URL") })
local widgets = { "sales", "stock", "weather", "news" }

local outcomes = fanout.all_settled(widgets, function(name)
  return api:get("/" .. http.escape(name))
end, { timeout = 1 })

for index, name in ipairs(widgets) do
  local outcome = outcomes[index]
  if outcome.status == "fulfilled" then
    print(("%s: %s"):format(name, outcome.value.body))
  else
    print(("%s: unavailable (%s)"):format(name, outcome.reason.kind))
  end
end
