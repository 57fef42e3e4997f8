-- The scripts that Redis runs for a cluster pool. Each answers with one integer, and may be sent
-- twice for the same token. Times are microseconds on Redis's clock. Every key expires by itself.
--
-- There are three keys: leases (a sorted set of tokens by expiry), waiters (a hash) and turn (the
-- rate's next start). Only the first is passed, as cluster clients route a script by one key and
-- refuse more. Their names and contents are shared with every other release.
--
-- A full Redis refuses a script whose first write takes memory, so each begins with a removal.
local scripts = {}

local KEYS = [[
local leases, token = KEYS[1], ARGV[1]
local prefix = leases:sub(1, -#"leases" - 1)
local waiters, turn = prefix .. "waiters", prefix .. "turn"
]]

local COMMON = KEYS
  .. [[
local time = redis.call("TIME")
local now = time[1] * 1e6 + time[2]
local function milliseconds(moment)
  return string.format("%.0f", moment / 1e3 + 1)
end
redis.call("ZREMRANGEBYSCORE", leases, "-inf", now)
local function room(limit)
  redis.call("ZREM", leases, token)
  return limit - redis.call("ZCARD", leases)
end
local function grant(expiry)
  redis.call("ZADD", leases, expiry, token)
  local last = redis.call("ZRANGE", leases, -1, -1, "WITHSCORES")[2]
  redis.call("PEXPIREAT", leases, milliseconds(last))
end
]]

-- ARGV: token, limit, lease, slots its process holds, interval between starts, dead tokens...
-- Answers -1, or grants a slot and answers how long its holder must wait for its turn to start.
--
-- A process learns of its own free slots at once, but of others' only when it next asks. Strict
-- order would leave every slot idle meanwhile, so one is kept back only for a waiter that ranks
-- higher: one that has waited long, oldest first, and then one whose process holds fewer.
scripts.acquire = COMMON
  .. [[
local PATIENCE, PRESENCE = 5e5, 5e5
local lease, held, interval = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
for i = 6, #ARGV do
  redis.call("ZREM", leases, ARGV[i])
end
local free = room(ARGV[2])

local function rank(waiter)
  return now - waiter.since > PATIENCE and waiter.since - now or waiter.held
end
local me, others = { since = now, held = held, seen = now }, {}
local fields = redis.call("HGETALL", waiters)
for i = 1, #fields, 2 do
  local waiter = cmsgpack.unpack(fields[i + 1])
  if fields[i] == token then
    me.since = waiter.since
  elseif now - waiter.seen > PRESENCE then
    redis.call("HDEL", waiters, fields[i])
  else
    others[#others + 1] = waiter
  end
end
for _, waiter in ipairs(others) do
  if rank(waiter) < rank(me) then
    free = free - 1
  end
end
if free < 1 then
  redis.call("HSET", waiters, token, cmsgpack.pack(me))
  redis.call("PEXPIREAT", waiters, milliseconds(now + PRESENCE))
  return -1
end

redis.call("HDEL", waiters, token)
local start = now
if interval > 0 then
  start = math.max(now, tonumber(redis.call("HGET", turn, "next")) or 0)
  redis.call("HSET", turn, "next", start + interval, "last", start, "token", token)
  redis.call("PEXPIREAT", turn, milliseconds(start + interval))
end
grant(start + lease)
return math.ceil(start - now)
]]

-- ARGV: token, limit, lease. Answers 1, or 0 if the slot is lost. A lease that Redis has forgotten
-- is granted again if there is room.
scripts.renew = COMMON
  .. [[
if not redis.call("ZSCORE", leases, token) and room(ARGV[2]) < 1 then
  return 0
end
grant(now + ARGV[3])
return 1
]]

-- ARGV: token, and 1 if its work never started. Gives up its slot, its place and an unused turn.
scripts.release = KEYS
  .. [[
redis.call("ZREM", leases, token)
if ARGV[2] == "1" then
  redis.call("HDEL", waiters, token)
  local latest = redis.call("HMGET", turn, "token", "last")
  if latest[1] == token then
    redis.call("HSET", turn, "next", latest[2], "token", "")
  end
end
return 1
]]

return scripts
