-- Asks mirrors for the same thing, keeps the first good answer, and draws what happened.
-- usage: lua mirror_failover.lua URL...
local fanout = require("fanout")
local http = require("fanout.http")

local urls = { ... }
if #urls == 0 then
  io.stderr:write("usage: mirror_failover.lua URL...\n")
  os.exit(2)
end

local began, attempts = fanout.now(), {}

local function ask(url, index)
  local attempt = { from = fanout.now() - began }
  attempts[index] = attempt
  fanout.defer(function(_, err)
    attempt.to, attempt.err = fanout.now() - began, err
  end)
  local res, err = http.get(url)
  return res, err or index
end

-- The next mirror is asked after 200 ms, or as soon as one fails. By the time `any` returns, the
-- losers have been cancelled and their sockets are closed.
local res, winner = fanout.any(urls, ask, { stagger = 0.2 })

local function without_password(url)
  return (url:gsub("//[^/]*@", "//", 1))
end

local WIDTH, took = 30, fanout.now() - began
for index, attempt in ipairs(attempts) do
  local outcome, why = "failed", attempt.err and attempt.err.message or tostring(attempt.err)
  if index == winner then
    outcome, why = "won", "status " .. res.status
  elseif not attempt.err or fanout.is_error(attempt.err, "cancelled") then
    outcome, why = "cancelled", "another mirror answered first"
  end
  local gap = math.min(WIDTH - 1, math.floor(attempt.from / took * WIDTH))
  local bar = (" "):rep(gap) .. ("="):rep(math.max(1, math.ceil(attempt.to / took * WIDTH) - gap))
  local times = ("%.0f-%.0f ms"):format(attempt.from * 1000, attempt.to * 1000)
  print(
    ("%-9s |%-30s| %12s  %s\n%10s%s"):format(
      outcome,
      bar,
      times,
      without_password(urls[index]),
      "",
      why
    )
  )
end

if not res then
  io.stdout:flush()
  io.stderr:write("\nEvery mirror failed.\n")
  os.exit(1)
end
print(("\nGot %d bytes from %s."):format(#res.body, without_password(urls[winner])))
