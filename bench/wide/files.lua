-- Wide cases: files in pieces, and downloads that are resumed or split.

local fanout = require("fanout")
local fs = require("fanout.fs")
local http = require("fanout.http")
local kit = require("bench.wide.kit")
local work = require("bench.get.work")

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

---The URL path of a file of the server's, and its digest.
local function served(kibibytes)
  local name = "file/" .. kibibytes
  return "/" .. name, assert(fs.sha256(kit.scratch(name)))
end

cases.shape("download that goes on, per KiB", 1000, 3, function(kibibytes, servers)
  local name, sha256 = served(kibibytes)
  local url, path = servers.url .. "/halves" .. name, kit.scratch("continued")
  assert(http.download(url, path, { sha256 = sha256, idle_timeout = 0.3 }))
  return assert(fs.open(path)).size / 1024
end)

cases.shape("download from 3 mirrors, per KiB", 10000, 1, function(kibibytes, servers)
  local name, sha256 = served(kibibytes)
  local mirrors = fanout.mirrors(kit.list(3, function(index)
    return (servers.url:gsub("127%.0%.0%.1", work.host(index)))
  end))
  local path = kit.scratch("split")
  assert(#assert(mirrors:download(name, path, { sha256 = sha256 })).attempts > 1)
  return assert(fs.open(path)).size / 1024
end)

return cases
