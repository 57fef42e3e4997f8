-- A fresh upstream tag and list of events for each spec that runs inside nginx.
--
--   local scene = require("spec.support.resty.scene")(before_each)
--   scene.hang()          -- a transfer that the upstream stalls, under scene.tag
--   scene.note("done")    -- appends to scene.events
local http = require("fanout.http")
local site = require("spec.support.resty.site")

return function(before_each)
  local scene = {}

  before_each(function()
    scene.tag, scene.events = site.tag(), {}
  end)

  function scene.note(event)
    table.insert(scene.events, event)
  end

  function scene.hang()
    return http.get(site.url({ tag = scene.tag, stall = "head" }))
  end

  return scene
end
