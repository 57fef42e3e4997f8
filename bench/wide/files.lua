-- Wide cases: files in pieces, and downloads that are noted for resuming.

local fs = require("fanout.fs")
local http = require("fanout.http")
local kit = require("bench.wide.kit")

local KIBIBYTE = ("x"):rep(1024)

local function created(kibibytes, offset_of)
  local path = kit.scratch("pieces")
  local file = assert(fs.create(path))
  for index = 1, kibibytes do
    assert(file:write(KIBIBYTE, offset_of and offset_of(index)))
  end
  assert(file:commit())
  return path
end

local cases = kit.cases()

cases.count("file:write, backwards", 5000, function(count)
  return assert(fs.open(created(count, function(index)
    return (count - index) * 1024
  end))).size / 1024
end)

cases.shape("fs.create, sha256, open, per KiB", 1000, 3, function(kibibytes)
  local path, bytes = created(kibibytes), 0
  assert(fs.sha256(path))
  local reader = assert(fs.open(path))
  for piece in reader.read, reader do
    bytes = bytes + #piece
  end
  return bytes / 1024
end)

cases.count("download with resume", 50, function(count, servers)
  return kit.times(count, function()
    return http.download(servers.url .. "/item/1", kit.scratch("resumed"), { resume = true })
  end)
end)

return cases
