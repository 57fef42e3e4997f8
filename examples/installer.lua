-- Installs packages and what they need: reads an index from mirrors, downloads each archive and
-- checks its digest, and unpacks and builds several at once. A package is built as soon as its
-- archive and its dependencies are ready. The first failure stops every download and every build.
-- usage: lua installer.lua PREFIX NAME[,NAME...] MIRROR...
--
-- /index.json is { "NAME": { "path": "/a.tar.gz", "sha256": "...", "needs": ["NAME", ...] }, ... },
-- and each archive has a script `build` that installs into $PREFIX.
local fanout = require("fanout")
local fs = require("fanout.fs")
local process = require("fanout.process")

local prefix, wanted = ...
local urls = { select(3, ...) }
if not urls[1] then
  io.stderr:write("usage: installer.lua PREFIX NAME[,NAME...] MIRROR...\n")
  os.exit(2)
end

local mirrors = fanout.mirrors(urls)
local downloads, builds = fanout.pool(4), fanout.pool(2)

--- The packages to install, each after those that it needs.
local function resolve(index)
  local order, seen = {}, {}
  local function visit(name)
    if seen[name] == "visiting" then
      error(name .. " needs itself", 0)
    elseif not (index[name] and name:find("^%w[%w._-]*$")) then -- it becomes a file's name
      error("there is no package " .. name, 0)
    elseif not seen[name] then
      seen[name] = "visiting"
      for _, needed in ipairs(index[name].needs or {}) do
        visit(needed)
      end
      seen[name], order[#order + 1] = "listed", name
    end
  end
  for name in wanted:gmatch("[^,]+") do
    visit(name)
  end
  return order
end

local function fetch(entry, archive)
  local digest = assert(entry.sha256, "the index gives no digest"):lower()
  if fs.sha256(archive) == digest then
    return true
  end
  local opts = { sha256 = digest, resume = true }
  return downloads:run(mirrors.download, mirrors, entry.path, archive, opts)
end

local function build(archive, folder)
  fanout.defer(function()
    assert(process.run({ "rm", "-rf", folder }))
  end)
  assert(process.run({ "mkdir", "-p", folder }))
  assert(process.run({ "tar", "-xf", archive, "-C", folder }))
  return process.run({ "sh", "build" }, { cwd = folder, env = { PREFIX = prefix }, timeout = 600 })
end

local function install_all()
  local index = assert(assert(mirrors:get("/index.json", { timeout = 30 })):json())
  local order, built = resolve(index), {}
  for _, name in ipairs(order) do
    built[name] = fanout.future()
  end
  assert(process.run({ "mkdir", "-p", "--", prefix .. "/cache" }))
  prefix = assert(process.run({ "realpath", "-z", "--", prefix })).stdout:sub(1, -2)

  local function install(name)
    local archive = ("%s/cache/%s.archive"):format(prefix, name)
    assert(fetch(index[name], archive))
    for _, needed in ipairs(index[name].needs or {}) do
      built[needed]:wait()
    end
    local ok, err = builds:run(build, archive, ("%s/cache/%s.build"):format(prefix, name))
    if not ok then
      error(("%s did not build: %s"):format(name, tostring(err)), 0)
    end
    built[name]:resolve()
  end

  -- The pools bound the work, so every package may wait for its turn at once.
  assert(
    fanout.each(order, install, { limit = math.huge, on_progress = fanout.progress("installing") })
  )
  return order
end

local ok, result = pcall(function()
  return assert(fanout.with(fanout.signal.os("SIGINT", "SIGTERM"), install_all))
end)
if not ok then
  io.stderr:write(tostring(result), "\n")
  os.exit(1)
end
print("installed " .. table.concat(result, ", "))
