-- Just enough of the Postgres protocol to run a query over TLS.
local fanout = require("fanout")

local wire = {}

local TLS_REQUEST, VERSION_3 = "\4\210\22\47", "\0\3\0\0"

local function send(socket, tag, body)
  local size = #body + 4
  assert(socket:send(tag .. string.char(0, 0, math.floor(size / 256), size % 256) .. body))
end

-- Reads until the server is ready, and returns the one column of the last row.
local function read_answer(socket)
  local value
  repeat
    local tag, a, b, c, d = assert(socket:receive(5)):byte(1, 5)
    local body = assert(socket:receive(((a * 256 + b) * 256 + c) * 256 + d - 4))
    tag = string.char(tag)
    assert(tag ~= "E", body)
    value = tag == "D" and body:sub(7) or value
  until tag == "Z"
  return value
end

function wire.query(socket, sql)
  send(socket, "Q", sql .. "\0")
  return read_answer(socket)
end

function wire.connect(port, tls)
  local socket = fanout.tcp()
  assert(socket:connect("127.0.0.1", port))
  send(socket, "", TLS_REQUEST)
  assert(socket:receive(1) == "S")
  assert(socket:starttls(tls))
  send(socket, "", VERSION_3 .. "user\0app\0database\0postgres\0\0")
  read_answer(socket)
  return socket
end

return wire
