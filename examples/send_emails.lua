-- Sends 8,000 emails at 100 a second. A failure is logged and the batch goes on. After SIGTERM no
-- more are started, those in flight finish, and the last line says where to resume.
-- usage: lua send_emails.lua API_URL [FIRST]
local fanout = require("fanout")
local http = require("fanout.http")

local api_url, first = ...
assert(api_url, "usage: send_emails.lua API_URL [FIRST]")
first = tonumber(first) or 1

local addresses = {}
for number = first, 8000 do
  addresses[#addresses + 1] = ("user%d@example.com"):format(number)
end

local function send(address)
  -- A POST is retried only if it was never sent or got a 429, so nobody is mailed twice.
  return fanout.retry(function()
    return http.post(api_url, { json = { to = address, subject = "Your statement" } })
  end)
end

local sent, failed = 0, 0
local _, stopped = fanout.each(addresses, send, {
  limit = fanout.pool({ limit = 20, rate = 100 }),
  stop = fanout.signal.os("SIGINT", "SIGTERM"),
  on_progress = fanout.progress("sending"),
  on_result = function()
    sent = sent + 1
  end,
  on_failure = function(err, _, address)
    failed = failed + 1
    print(("failed %s: %s"):format(address, tostring(err)))
  end,
})

print(("%d sent, %d failed"):format(sent, failed))
if stopped then
  print(("stopped by %s; resume from %d"):format(stopped.reason, first + sent + failed))
end
