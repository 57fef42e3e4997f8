-- An invoice needs three answers. They are fetched together, and one failure cancels the others.
-- usage: lua invoice.lua BASE_URL ORDER
local fanout = require("fanout")
local http = require("fanout.http")

local base_url, order = ...
assert(order, "usage: invoice.lua BASE_URL ORDER")
local api = http.client({ base_url = base_url })

local function fetch(path)
  local res, err = api:get(path, { query = { order = order } })
  if not res then
    return nil, err
  end
  return res:json()
end

local paths = { customer = "/customer", lines = "/lines", tax = "/tax" }
local parts, err, missing = fanout.all(paths, fetch, { timeout = 5 })
if not parts then
  io.stderr:write(("no invoice without %s: %s\n"):format(missing or "answers", tostring(err)))
  os.exit(1)
end

local cents = 0
for _, line in ipairs(parts.lines) do
  cents = cents + line.quantity * line.cents
end
print(("%s owes %.2f"):format(parts.customer.name, cents * (1 + parts.tax.rate) / 100))
