-- 48,000 lookups against Redis over 16 connections. It only reads: the keys user:1, user:2, ...
-- usage: lua database_fanout.lua HOST PORT [COUNT]
local fanout = require("fanout")

-- Debian's lua-redis runs on Lua 5.4, but is not installed for it.
package.path = package.path .. ";/usr/share/lua/5.3/?.lua"
local redis = require("redis")

local host, port, count = arg[1], tonumber(arg[2] or ""), tonumber(arg[3] or 48000)
assert(port and count, "usage: database_fanout.lua HOST PORT [COUNT]")

local function connect()
  local socket = fanout.tcp()
  socket:settimeout(10)
  assert(socket:connect(host, port))
  return redis.connect({ socket = socket })
end

-- A connection goes back only after a whole exchange. One whose task was cancelled is closed.
local idle = {}
local function lookup(id)
  local client = table.remove(idle) or connect()
  local user = client:get("user:" .. id)
  table.insert(idle, client)
  return user
end

local observer = connect()
local function connections()
  return tonumber(observer:info("clients").clients.connected_clients)
end

local ids = {}
for id = 1, count do
  ids[id] = id
end

local others, began = connections(), fanout.now()
local users =
  assert(fanout.all(ids, lookup, { limit = 16, on_progress = fanout.progress("users") }))

local found = 0
for _, user in ipairs(users) do
  found = found + (user and 1 or 0)
end
print(("%d lookups in %.1f s, %d found"):format(#users, fanout.now() - began, found))
-- No connection has been closed, so the server's count now is its peak.
print(("peak connections, as Redis counted them: %d"):format(connections() - others))
