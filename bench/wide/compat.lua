-- Wide cases: the resty.http adapter.

local adapter = require("fanout.compat.resty_http")
local kit = require("bench.wide.kit")

local function connected(servers)
  local client = adapter.new()
  local scheme, host, port = (table.unpack or unpack)(client:parse_uri(servers.url))
  assert(client:connect({ scheme = scheme, host = host, port = port }))
  return client
end

local cases = kit.cases()

cases.count("request_uri", 500, function(count, servers)
  return kit.times(count, function(index)
    return adapter.new():request_uri(servers.url .. "/item/" .. index)
  end)
end)

cases.count("connect, request, read_body", 500, function(count, servers)
  return kit.times(count, function(index)
    local client = connected(servers)
    return assert(client:request({ path = "/item/" .. index })):read_body()
      and client:set_keepalive()
  end)
end)

cases.shape("headers of a response", 30, 200, function(count, servers)
  local res = assert(adapter.new():request_uri(servers.url .. "/headers/" .. count))
  return tonumber(res.headers["x-field-" .. count]:match("%d+"))
end)

cases.shape("body_reader, per KiB", 1000, 5, function(kibibytes, servers)
  local read = assert(connected(servers):request({ path = "/file/" .. kibibytes })).body_reader
  local count = 0
  while read(1024) do
    count = count + 1
  end
  return count
end)

return cases
