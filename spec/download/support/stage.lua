-- What the download specs share: files to publish, scripted mirrors that misbehave, and a folder
-- whose `file` holds "old".
--
-- A mirror is a table, which may be changed between requests:
--
--   file = published     what it serves
--   rate, latency        bytes a second (10e6), and seconds before the headers (0.01)
--   etag = text          false for none; by default a strong one, of its own and of the file
--   headers = {}         more headers
--   cut = n, stall = n   each body fails, or stops, after n bytes
--   dies = n             after its first n requests it refuses connections
--   sized = false        a whole file comes without Content-Length
--   if_range = false     it ignores If-Range
--   ranges = "ignore", "refuse" (416), "early" or "late" (another range, truly labelled), "capped"
--            (at 100 kB), "lie" (the file's first bytes, labelled as asked), "whole" (all of it, so
--            labelled) or "garbled"
--   reply = {}           this reply, and nothing else
--   on_request(mirror)   called first; `mirror.requests` lists their headers
local process = require("spec.support.process")

local stage = {}

local files = {}

--- A file in which no two lines are the same, with its digest from a program of the system's.
function stage.publish(size, edition)
  local name = (edition or "a") .. size
  if not files[name] then
    local path = os.tmpname()
    process.check(
      ("seq -f '%s%%09.0f' %d | head -c %d >%s"):format(
        edition or "a",
        math.ceil(size / 11),
        size,
        path
      )
    )
    local sha256 = process.check({ "sha256sum", path }):match("%x+")
    files[name] = { name = name, data = process.read(path), sha256 = sha256 }
    os.remove(path)
  end
  return files[name]
end

local function chunks_of(mirror, body)
  local rate, chunks = mirror.rate or 10e6, {}
  local step = math.floor(math.max(math.min(rate / 100, 65536), #body / 2000, 1))
  local length = math.min(#body, mirror.cut or mirror.stall or #body)
  for from = 0, length - 1, step do
    local piece = body:sub(from + 1, math.min(from + step, length))
    chunks[#chunks + 1] = { delay = #piece / rate, body = piece }
  end
  if length < #body then
    chunks[#chunks + 1] = { delay = mirror.stall and 1e6 or 0, error = "network" }
  end
  return chunks
end

local function partial(mirror, from, to)
  local data, how = mirror.file.data, mirror.ranges
  from = how == "early" and math.max(from - 1000, 0)
    or how == "late" and math.min(from + 1000, to - 1)
    or from
  to = how == "capped" and math.min(to, from + 100000) or to
  local body = how == "whole" and data
    or how == "lie" and data:sub(1, to - from)
    or data:sub(from + 1, to)
  local range = how == "garbled" and "bytes soon" or ("bytes %d-%d/%d"):format(from, to - 1, #data)
  return body, range
end

local function reply_of(mirror, name, request)
  table.insert(mirror.requests, request.headers)
  if mirror.on_request then
    mirror:on_request()
  end
  local delay = mirror.latency or 0.01
  if mirror.reply or #mirror.requests > (mirror.dies or math.huge) then
    return mirror.reply or { error = "connect", delay = delay }
  end
  local body, status, headers = mirror.file.data, 200, {}
  for key, value in pairs(mirror.headers or {}) do
    headers[key] = value
  end
  headers.ETag = mirror.etag == nil and ('"%s-%s"'):format(name, mirror.file.name)
    or mirror.etag
    or nil
  local first, last = (request.headers.range or ""):match("^bytes=(%d+)%-(%d*)$")
  local condition = mirror.if_range ~= false and request.headers["if-range"]
  if
    first
    and mirror.ranges ~= "ignore"
    and (not condition or condition == (headers.ETag or headers["Last-Modified"]))
  then
    local from, to = tonumber(first), math.min((tonumber(last) or #body) + 1, #body)
    if from >= to or mirror.ranges == "refuse" then
      return { status = 416, delay = delay, headers = { ["Content-Range"] = "bytes */" .. #body } }
    end
    status, body, headers["Content-Range"] = 206, partial(mirror, from, to)
  end
  local sized = status == 200 and mirror.sized ~= false
    or status == 206 and mirror.ranges ~= "whole"
  headers["Content-Length"] = sized and tostring(#body) or nil
  return { status = status, headers = headers, delay = delay, chunks = chunks_of(mirror, body) }
end

--- Scripts the network with these mirrors, and returns their base URLs and its log.
function stage.serve(mirrors)
  local routes, urls = {}, {}
  for index, mirror in ipairs(mirrors) do
    urls[index], mirror.requests = ("http://m%d.test"):format(index), {}
    routes[urls[index] .. "/*"] = function(request)
      return reply_of(mirror, index, request)
    end
  end
  return urls, require("fanout.testing").http(routes)
end

--- Calls `fn` with a disk on which each call of a file takes `delay()` seconds. On the virtual clock
--- the real one takes none, which would hide what happens meanwhile.
function stage.with_slow_disk(delay, fn, ...)
  local fanout, fs = require("fanout"), require("fanout.fs")
  local create = fs.create
  local function late(...)
    fanout.sleep(delay())
    return ...
  end
  function fs.create(...)
    local file, err = late(create(...))
    local function method(_, name)
      return function(_, ...)
        if name == "close" then
          return file:close()
        end
        return late(file[name](file, ...))
      end
    end
    return file and setmetatable({}, { __index = method }), err
  end
  return fanout.run(function(...)
    fanout.defer(function()
      fs.create = create
    end)
    return fn(...)
  end, ...)
end

--- Starts real mirrors of a folder, as mirror_server.lua describes. Returns its process and port.
function stage.start_mirrors(dir)
  local server =
    process.start({ process.SYSTEM_LUA, "-E", "spec/download/support/mirror_server.lua", dir })
  return server,
    server:wait_for("the mirrors' port", function()
      return (server:output() or ""):match("^(%d+)\n")
    end)
end

--- The Range of each request that a mirror got, with "-" for none.
function stage.ranges(mirror)
  local ranges = {}
  for index, headers in ipairs(mirror.requests) do
    ranges[index] = (headers.range or "-"):gsub("^bytes=", "")
  end
  return ranges
end

--- `folder.path` and `folder.dir` are set while a spec runs.
function stage.folder(hooks)
  local assert, folder = require("luassert"), {}
  hooks.before_each(function()
    folder.dir = process.tmpdir()
    folder.path = folder.dir .. "/file"
    process.write(folder.path, "old")
  end)
  hooks.after_each(function()
    process.remove(folder.dir)
  end)

  --- Asserts what the file holds, and what else is in the folder.
  function folder.holds(file, ...)
    assert.same({ "file", ... }, process.list(folder.dir))
    assert.is_true(
      process.read(folder.path) == (file.data or file),
      "the file holds something else"
    )
  end
  return folder
end

return stage
