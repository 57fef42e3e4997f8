-- Wide cases: files, TCP and the pool that is shared through Redis.

local fanout = require("fanout")
local fs = require("fanout.fs")
local kit = require("bench.wide.kit")

local list, times = kit.list, kit.times

local function connect(port)
  local socket = fanout.tcp()
  assert(socket:connect("127.0.0.1", port))
  return socket
end

local function ping(socket)
  assert(socket:send("PING\r\n"))
  return socket:receive("*l") == "+PONG"
end

local function count_lines(path)
  local count = 0
  for _ in fs.lines(path) do
    count = count + 1
  end
  return count
end

local function written(text)
  local path = kit.scratch("text")
  assert(fs.write(path, text))
  return path
end

local cases = kit.cases()

cases.count("fs.read, small files", 1000, function(count)
  local path = written("text")
  return #assert(fanout.all(
    list(count, function()
      return path
    end),
    fs.read
  ))
end)

cases.count("fs.write, small files", 30, function(count)
  return fanout.each(list(count), function(index)
    return fs.write(kit.scratch("small" .. index), "text")
  end)
end)

cases.shape("fs.write and read, per KiB", 1000, 3, function(kibibytes)
  return #assert(fs.read(written(("x"):rep(kibibytes * 1024)))) / 1024
end)

cases.count("fs.lines, per line", 50000, function(count)
  return count_lines(written(("a line of text\r\n"):rep(count)))
end)

cases.count("fs.list, per line", 50000, function(count)
  local names = 0
  for _ in fs.list(written((" a name \r\n\r\n"):rep(count))) do
    names = names + 1
  end
  return names
end)

cases.shape("fs.lines, per KiB of one line", 100, 10, function(kibibytes)
  return count_lines(written(("x"):rep(kibibytes * 1024))) * kibibytes
end)

cases.count("tcp, round trips", 1000, function(count, servers)
  local socket = connect(servers.redis)
  socket:settimeout(10)
  socket:setoption("tcp-nodelay", true)
  local answered = times(count, function()
    return ping(socket)
  end)
  socket:close()
  return answered
end)

cases.count("tcp, pipelined lines", 10000, function(count, servers)
  local socket = connect(servers.redis)
  assert(socket:send(("PING\r\n"):rep(count)))
  local answered = times(count, function()
    return socket:receive("*l") == "+PONG"
  end)
  socket:close()
  return answered
end)

cases.shape("tcp, connections at once", 200, 1, function(count, servers)
  local sockets = assert(fanout.all(list(count), function()
    return connect(servers.redis)
  end))
  return fanout.each(sockets, function(socket)
    assert(ping(socket))
    socket:close()
  end, { limit = count })
end)

-- Debian's lua-redis runs on Lua 5.4, but is not installed for it.
package.path = package.path .. ";/usr/share/lua/5.3/?.lua"

cases.count("cluster pool:map", 200, function(count, servers)
  local pool = require("fanout.cluster").pool({
    name = "bench",
    limit = 16,
    connect = function()
      return require("redis").connect({ socket = connect(servers.redis) })
    end,
  })
  return #assert(pool:map(list(count), kit.pause))
end)

return cases
