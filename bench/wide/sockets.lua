-- Wide cases: TLS on sockets, and the adapter for LuaSocket and LuaSec.

local fanout = require("fanout")
local kit = require("bench.wide.kit")

require("fanout.compat").install("socket")
local socket, ssl = require("socket"), require("ssl")

local function https_port(servers)
  return tonumber(servers.https:match("%d+$"))
end

local function secured(servers)
  local connection = fanout.tcp()
  assert(connection:connect("127.0.0.1", https_port(servers)))
  assert(connection:starttls({ ca_file = servers.ca_file }))
  return connection
end

local function wrapped(servers)
  local plain = assert(socket.connect("127.0.0.1", https_port(servers)))
  local params = { mode = "client", protocol = "any", verify = "peer", cafile = servers.ca_file }
  local connection = assert(ssl.wrap(plain, params))
  assert(connection:dohandshake())
  return connection
end

local function head(connection)
  assert(connection:send("HEAD /json HTTP/1.1\r\nHost: bench\r\n\r\n"))
  local status = assert(connection:receive("*l"))
  repeat
    local line = assert(connection:receive("*l"))
  until line == ""
  return status == "HTTP/1.1 200 OK"
end

local cases = kit.cases()

for _, way in ipairs({ { "starttls", secured }, { "LuaSec adapter", wrapped } }) do
  local name, connect = way[1], way[2]

  cases.count(name .. ", connections at once", 50, function(count, servers)
    return fanout.each(kit.list(count), function()
      local connection = connect(servers)
      assert(head(connection))
      connection:close()
    end, { limit = count })
  end)

  cases.count(name .. ", round trips", 1000, function(count, servers)
    local connection = connect(servers)
    local answered = kit.times(count, function()
      return head(connection)
    end)
    connection:close()
    return answered
  end)
end

cases.count("LuaSocket adapter, round trips", 1000, function(count, servers)
  local connection = assert(socket.connect("127.0.0.1", servers.redis))
  local answered = kit.times(count, function()
    return connection:send("PING\r\n") and connection:receive("*l") == "+PONG"
  end)
  connection:close()
  return answered
end)

return cases
