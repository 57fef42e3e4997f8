-- The scripted server's process: its listeners, and the control requests by which specs query it.
-- It prints its port and runs until it is killed. spec/support/server.lua is its client.

package.path = arg[0]:gsub("main%.lua$", "?.lua;") .. package.path

local Connection = require("connection")
local Record = require("record")
local exchange = require("exchange")
local uv = require("luv")

local BACKLOG = 65535

-- Answers are Lua source, which every interpreter reads without a library.
local function serialize(value)
  if type(value) ~= "table" then
    return type(value) == "string" and ("%q"):format(value) or tostring(value)
  end
  local fields = {}
  for key, field in pairs(value) do
    fields[#fields + 1] = ("[%s]=%s"):format(serialize(key), serialize(field))
  end
  return "{" .. table.concat(fields, ",") .. "}"
end

local controls = {}

local function serve_http(connection)
  while true do
    local request, script = exchange.read_head(connection)
    if script.control then
      local value, failure = controls[script.control](script, connection)
      local body = failure or serialize(value)
      local head = "HTTP/1.1 %d Control\r\nConnection: close\r\nContent-Length: %d\r\n\r\n"
      return connection:write(head:format(failure and 504 or 200, #body) .. body)
    end
    exchange.play(connection, request, script)
  end
end

local function serve_silently(connection, tag)
  connection:read(1)
  Record.of(tag):begin(connection, {})
  Record.of(tag):stall(connection)
end

-- libuv takes one connection off the queue unasked, and the queue holds one more than its length.
local function fill_backlog(listener, connection)
  assert(listener:listen(0, function() end))
  local address = listener:getsockname()
  for _ = 1, 2 do
    local connected = false
    uv.new_tcp():connect(address.ip, address.port, function()
      connected = true
      connection:wake()
    end)
    connection:wait(function()
      return connected
    end)
  end
  return address.port
end

function controls.listen(opts, connection)
  local new_socket = opts.unix and uv.new_pipe or uv.new_tcp
  local listener = new_socket()
  if opts.unix then
    assert(listener:bind(opts.unix))
  else
    assert(listener:bind(opts.host or "127.0.0.1", tonumber(opts.port or 0)))
  end
  if opts.refuse then
    return listener:getsockname().port
  elseif opts.full then
    return fill_backlog(listener, connection)
  end
  assert(listener:listen(BACKLOG, function()
    local socket = new_socket()
    if not listener:accept(socket) then
      return socket:close()
    end
    if not opts.unix then
      socket:nodelay(true)
    end
    Connection.serve(socket, function(accepted)
      return (opts.silent and serve_silently or serve_http)(accepted, opts.silent)
    end)
  end))
  return opts.unix or listener:getsockname().port
end

function controls.unique(_, connection)
  return connection.id
end

function controls.release(script)
  Record.of(script.tag):release()
  return Record.of(script.tag):snapshot()
end

function controls.await(script, connection)
  local record, wanted = Record.of(script.tag or ""), {}
  for name, value in pairs(script) do
    if name ~= "control" and name ~= "tag" and name ~= "timeout" then
      if not record.counts[name] then
        return nil, "no count is named " .. name
      end
      wanted[name] = tonumber(value)
    end
  end
  local reached = record:watch(connection, function()
    for name, count in pairs(wanted) do
      if record.counts[name] ~= count then
        return false
      end
    end
    return true
  end, tonumber(script.timeout or 20))
  if not reached then
    return nil, ("expected %s but saw %s"):format(serialize(wanted), serialize(record.counts))
  end
  return record:snapshot()
end

-- A write to a client that has left must fail, not end the process.
uv.new_signal():start("sigpipe", function() end)

print(controls.listen({}))
io.stdout:flush()
uv.run()
