-- Reads a key from a majority of replicas and keeps the newest version. The slowest replicas are
-- not waited for, and the read fails as soon as a majority is out of reach.
-- usage: lua quorum_read.lua KEY REPLICA_URL...
local fanout = require("fanout")
local http = require("fanout.http")

local key, replicas = ..., { select(2, ...) }
assert(replicas[1], "usage: quorum_read.lua KEY REPLICA_URL...")

local copies, err = fanout.some(math.floor(#replicas / 2) + 1, replicas, function(url)
  local res, failure = http.get(url, { query = { key = key } })
  if not res then
    return nil, failure
  end
  return res:json()
end, { timeout = 5 })

if not copies then
  io.stderr:write("no quorum: ", tostring(err), "\n")
  os.exit(1)
end

table.sort(copies, function(a, b)
  return a.version > b.version
end)
print(("%s (version %d)"):format(copies[1].value, copies[1].version))
