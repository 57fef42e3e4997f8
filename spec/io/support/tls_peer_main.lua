-- A server that starts TLS on request, for one client at a time. It takes a folder of keys, and
-- prints its port. A client's first line is "CERTIFICATE ORDER", which it answers with "go":
--   echo    send everything back                name    send the name that the client asked for
--   tell    send a text and end in good order   cut     send a text and just close
--   mutual  demand a certificate, then tell     inject  add plain bytes to "go"
--   stall   never start the handshake           count   read to the end, and report how it came
--   sink    read to the end after a pause, and print how it came
local socket = require("socket")
local ssl = require("ssl")

local keys = arg[1]

local orders = {}

function orders.echo(client)
  client:settimeout(0)
  repeat
    local data, err, partial = client:receive(65536)
    client:settimeout(nil)
    client:send(data or partial)
    client:settimeout(0)
    local more = data or err == "wantread" and socket.select({ client })
  until not more
end

function orders.name(client)
  client:send(tostring(client:getsniname()) .. "\n")
end

function orders.tell(client)
  client:send("the text")
end

orders.mutual = orders.tell

function orders.cut(client, plain, descriptor)
  orders.tell(client)
  plain:setfd(descriptor)
  plain:shutdown("both")
  plain:setfd(-1)
end

function orders.count(client)
  local data, _, partial = client:receive("*a")
  client:send((data and "whole " or "cut ") .. #(data or partial) .. "\n")
end

function orders.sink(client)
  socket.sleep(0.2)
  local data, _, partial = client:receive("*a")
  io.stdout:write(data and "whole " or "cut ", #(data or partial), "\n"):flush()
end

local function serve(plain)
  local name, order = (plain:receive() or ""):match("^(%a+) (%a+)$")
  plain:send(order == "inject" and "go\nforged\n" or "go\n")
  if not orders[order] then
    return plain:receive("*a")
  end
  local descriptor = plain:getfd()
  local client = assert(ssl.wrap(plain, {
    mode = "server",
    protocol = "any",
    certificate = ("%s/%s.pem"):format(keys, name),
    key = ("%s/%s.key"):format(keys, name),
    cafile = keys .. "/ca.pem",
    verify = order == "mutual" and { "peer", "fail_if_no_peer_cert" } or "none",
  }))
  if client:dohandshake() then
    orders[order](client, plain, descriptor)
  else
    -- Closing with bytes unread would reset the connection, and might overtake the alert.
    plain:setfd(descriptor)
    plain:receive("*a")
    plain:setfd(-1)
  end
  client:close()
end

local listener = assert(socket.bind("127.0.0.1", 0))
io.stdout:write(select(2, listener:getsockname()), "\n"):flush()
while true do
  local plain = assert(listener:accept())
  serve(plain)
  plain:close()
end
