-- Wide cases: the HTTP client. The server's side of each is in sections/wide.lua.

local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("bench.wide.kit")
local work = require("bench.get.work")

local list = kit.list

---A case's body that makes `count` calls, 64 at a time; each must return a true value.
local function calls(call)
  return function(count, servers)
    return fanout.each(list(count), function(index)
      return assert(call(servers.url, index, servers))
    end)
  end
end

local function get_item(base, index, options)
  local url = base .. "/item/" .. index
  work.check(url, http.get(url, options))
  return true
end

local function fields(count)
  local map = {}
  for index = 1, count do
    map["x-field-" .. index] = "value & more " .. index
  end
  return map
end

local THIRTY = fields(30)
local KIBIBYTE = ("x"):rep(1024)

local function sent(res, err)
  return tonumber(assert(res, err).body)
end

local function burst(name)
  return function(count, servers)
    local options = { tls = { ca_file = servers.ca_file } }
    return fanout.each(list(count), function(index)
      return get_item(servers[name], index, options)
    end, { limit = count })
  end
end

local function file_url(servers, kibibytes)
  return ("%s/file/%d"):format(servers.url, kibibytes)
end

local cases = kit.cases()

cases.count("get, in turn", 500, function(count, servers)
  return kit.times(count, function(index)
    return get_item(servers.url, index)
  end)
end)

cases.shape("get, as many hosts", 100, 5, function(count, servers)
  return fanout.each(list(count), function(index)
    return get_item(servers.url:gsub("127%.0%.0%.1", work.host(index)), index)
  end)
end)

cases.count(
  "get, 30 headers each way",
  1000,
  calls(function(base)
    return assert(http.get(base .. "/headers/30", { headers = THIRTY })).headers["X-Field-30"]
  end)
)

cases.shape("get, per header each way", 30, 200, function(count, servers)
  local res = assert(http.get(servers.url .. "/headers/" .. count, { headers = fields(count) }))
  return kit.times(count, function(index)
    return res.headers["x-field-" .. index]
  end)
end)

cases.shape("get, per query field", 30, 200, function(count, servers)
  local res = assert(http.get(servers.url .. "/item/1", { query = fields(count) }))
  return select(2, res.body:gsub("=", "="))
end)

cases.count(
  "get, connection closes",
  300,
  calls(function(base)
    return http.get(base .. "/close")
  end)
)

cases.count(
  "get, TLS connection closes",
  50,
  calls(function(_, _, servers)
    return http.get(servers.https .. "/close", { tls = { ca_file = servers.ca_file } })
  end)
)

cases.shape("get, burst", 200, 3, burst("url"))

cases.shape("get, burst over HTTP/2", 200, 3, burst("http2"))

cases.count(
  "get, redirected",
  500,
  calls(function(base)
    return assert(http.get(base .. "/redirect")).url == base .. "/item/1"
  end)
)

cases.count(
  "get, status 503",
  1000,
  calls(function(base)
    return fanout.is_error(select(2, http.get(base .. "/broken")), "status")
  end)
)

cases.count(
  "get, bad URL",
  5000,
  calls(function()
    return fanout.is_error(select(2, http.get("no scheme")), "invalid")
  end)
)

cases.shape("get, aborted together", 200, 1, function(count, servers)
  local outcomes = fanout.all_settled(list(count), function()
    return http.get(servers.url .. "/stall", { timeout = 0.2 })
  end, { limit = count })
  return kit.times(count, function(index)
    return fanout.is_error(outcomes[index].reason, "timeout")
  end)
end)

cases.count(
  "get, accept, verify and json",
  1000,
  calls(function(base)
    return http.get(base .. "/json", {
      accept = { 200 },
      verify = function(res)
        return res:json().id == 1
      end,
    })
  end)
)

cases.count(
  "head, put, patch, delete, request",
  1000,
  calls(function(base, index)
    local call = ({ "head", "put", "patch", "delete" })[index % 5]
    local url = base .. "/item/1"
    return call and http[call](url) or http.request({ method = "OPTIONS", url = url })
  end)
)

cases.count("client with defaults", 1000, function(count, servers)
  local client = http.client({ base_url = servers.url, headers = fields(3), timeout = 20 })
  return fanout.each(list(count), function(index)
    return client:get("/item/" .. index)
  end)
end)

cases.count(
  "post, 1 KiB body",
  1000,
  calls(function(base)
    return sent(http.post(base .. "/length", { body = KIBIBYTE })) == 1024
  end)
)

cases.count(
  "post, json and form of 30 fields",
  1000,
  calls(function(base, index)
    return sent(http.post(base .. "/length", { [index % 2 == 0 and "json" or "form"] = THIRTY }))
      > 0
  end)
)

cases.shape("post, per KiB", 1000, 5, function(kibibytes, servers)
  return sent(http.post(servers.url .. "/upload", { body = KIBIBYTE:rep(kibibytes) })) / 1024
end)

cases.shape("get, per KiB", 1000, 10, function(kibibytes, servers)
  return #assert(http.get(file_url(servers, kibibytes))).body / 1024
end)

cases.shape("get, gzip, per KiB", 1000, 3, function(kibibytes, servers)
  return #assert(http.get(servers.url .. "/gzip/" .. kibibytes)).body / 1024
end)

cases.shape("get, stream, per KiB", 1000, 10, function(kibibytes, servers)
  local res, bytes = assert(http.get(file_url(servers, kibibytes), { stream = true })), 0
  for chunk in res.read, res do
    bytes = bytes + #chunk
  end
  res:close()
  return bytes / 1024
end)

cases.shape("download, per KiB", 1000, 3, function(kibibytes, servers)
  local path = kit.scratch("download")
  assert(http.download(file_url(servers, kibibytes), path))
  local file = assert(io.open(path))
  local bytes = file:seek("end")
  file:close()
  return bytes / 1024
end)

return cases
