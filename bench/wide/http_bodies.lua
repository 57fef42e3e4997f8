-- Wide cases: the HTTP client's uploads, hooks, cookies, iterators and URLs.

local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("bench.wide.kit")
local testing = require("fanout.testing")

local KIBIBYTE = ("x"):rep(1024)

local cases = kit.cases()

local function sent_kibibytes(servers, opts)
  return math.floor(tonumber(assert(http.post(servers.url .. "/upload", opts)).body) / 1024)
end

local function file_of(kibibytes)
  return ("%s/file/%d"):format(os.getenv("BENCH_SCRATCH"), kibibytes)
end

cases.shape("post a reader, per KiB piece", 1000, 3, function(kibibytes, servers)
  local left = kibibytes
  local function read()
    left = left - 1
    return left >= 0 and KIBIBYTE or nil
  end
  return sent_kibibytes(servers, { body = read, length = kibibytes * 1024 })
end)

cases.shape("post a file, per KiB", 1000, 3, function(kibibytes, servers)
  return sent_kibibytes(servers, { file = file_of(kibibytes) })
end)

cases.shape("post a form, per part", 200, 5, function(count, servers)
  local parts = {}
  for index = 1, count do
    parts[index] = { name = "part" .. index, value = KIBIBYTE }
  end
  return math.min(sent_kibibytes(servers, { multipart = parts }), count)
end)

local function through_client(defaults)
  return function(count, servers)
    defaults.base_url = servers.url
    local client = http.client(defaults)
    return fanout.each(kit.list(count), function(index)
      return client:get("/item/" .. index)
    end)
  end
end

cases.count(
  "client with hooks",
  1000,
  through_client({
    on_request = function(req)
      req.headers.traceparent = "00-1-2-01"
    end,
    on_done = function(_, res)
      assert(res)
    end,
  })
)

cases.count("client with cookies", 1000, through_client({ cookies = true }))

cases.shape("raw_headers, per header", 30, 200, function(count, servers)
  local raw =
    assert(http.get(servers.url .. "/headers/" .. count, { raw_headers = true })).raw_headers
  return kit.times(#raw, function(index)
    return raw[index]:find("^X%-Field")
  end)
end)

cases.count("connect_to, and a response's fields", 1000, function(count, servers)
  local address = servers.url:match("//(.*)")
  return fanout.each(kit.list(count), function()
    local res = assert(http.get("http://service.test/redirect", { connect_to = address }))
    assert(res.peer == address and res.reason == "OK" and res.reused ~= nil)
    assert(#res.redirects == 1 and res.timings.first_byte > 0)
  end)
end)

cases.count("TLS options as text", 1000, function(count, servers)
  local options = { tls = { ca = assert(fanout.fs.read(servers.ca_file)) } }
  return fanout.each(kit.list(count), function(index)
    return http.get(servers.https .. "/item/" .. index, options)
  end, { limit = 4 })
end)

cases.shape("chunks, not decoded, per KiB", 1000, 3, function(kibibytes, servers)
  local url, bytes = servers.url .. "/file/" .. kibibytes, 0
  for chunk in assert(http.get(url, { stream = true, decode = false })):chunks() do
    bytes = bytes + #chunk
  end
  return bytes / 1024
end)

cases.shape("stream, per line", 64000, 1, function(count, servers)
  local url, lines = ("%s/file/%d"):format(servers.url, count / 64), 0
  for _ in assert(http.get(url, { stream = true })):lines() do
    lines = lines + 1
  end
  return lines
end)

cases.shape("scripted stream, per event", 2000, 1, function(count)
  local chunks = {}
  for index = 1, count do
    chunks[index] = { delay = 1, body = ("id: %d\ndata: tick\n\n"):format(index) }
  end
  return testing.run(function()
    testing.http({ ["*"] = { chunks = chunks } })
    local last
    for event in assert(http.get("http://feed.test/", { stream = true })):events() do
      last = event.id
    end
    return tonumber(last)
  end)
end)

cases.count("resolve, join and redact", 10000, function(count)
  return kit.times(count, function(index)
    local url = assert(http.resolve("https://example.test/a/b", "../item?id=" .. index))
    return http.redact(assert(http.join(url, "/more")))
  end)
end)

return cases
