-- A page made of several services' answers. It fails without a required part, and does not wait long
-- for an optional one.
local fanout = require("fanout")
local json = require("fanout.json")
local upstream = require("upstream")

local REQUIRED, REQUIRED_SECONDS = { "profile", "orders" }, 3
local OPTIONAL, OPTIONAL_SECONDS = { "messages", "adverts", "suggestions" }, 0.5

local widgets = upstream.client("widgets")

---@param user string
---@return table<string, any>? page
---@return fanout.Error? err
return function(user)
  local page = {}

  local function fetch(name)
    local res, err = widgets:get("/" .. name, { query = { user = user }, accept = { 200 } })
    if res then
      -- The gateway does not look inside a part, so it is checked but not decoded.
      page[name], err = json.raw(res.body)
    end
    return page[name], err
  end

  local ok, err = fanout.all({
    function()
      return fanout.all(REQUIRED, fetch, { timeout = REQUIRED_SECONDS })
    end,
    function()
      for index, outcome in
        ipairs(fanout.all_settled(OPTIONAL, fetch, { timeout = OPTIONAL_SECONDS }))
      do
        page[OPTIONAL[index]] = outcome.value or { unavailable = outcome.reason.kind }
      end
    end,
  })
  return ok and page, err
end
