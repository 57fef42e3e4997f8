-- Downloads the files of a list from mirrors, with default options, and checks their digests.
-- usage: lua fanout.lua LIST FOLDER LIMIT MIRROR...
local fanout = require("fanout")

local list, folder, limit = ...
local mirrors = fanout.mirrors({ select(4, ...) })

assert(fanout.each(fanout.fs.lines(list), function(line)
  local sha256, name = line:match("^(%x+)  (.+)$")
  return mirrors:download("/" .. name, folder .. "/" .. name, { sha256 = sha256 })
end, { limit = tonumber(limit) }))
