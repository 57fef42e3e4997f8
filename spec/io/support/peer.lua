-- Starts peer_main.lua, and opens sockets to it.
local process = require("spec.support.process")

local MAIN = debug.getinfo(1, "S").source:match("^@(.*)%.lua$") .. "_main.lua"

local Peer = {}
Peer.__index = Peer

function Peer.start(host)
  local wanted = host and process.free_port() or 0
  host = host or "127.0.0.1"
  local child = process.start({ process.SYSTEM_LUA, "-E", MAIN, host, wanted })
  local port = child:wait_for("the peer's port", function()
    return tonumber((child:output() or ""):match("^(%d+)\n") or "")
  end)
  return setmetatable({ host = host, port = port, process = child }, Peer)
end

-- A connected socket that has given its order. `new` makes the socket.
function Peer:open(order, text, new)
  local socket = (new or require("fanout").tcp)()
  local hex = (text or ""):gsub(".", function(byte)
    return ("%02x"):format(byte:byte())
  end)
  assert(socket:connect(self.host, self.port))
  assert(socket:send(order .. " " .. hex .. "\n"))
  return socket
end

-- Waits until the server has just this many connections open.
function Peer:await(count)
  process.wait_for(count .. " open connections", function()
    local socket = self:open("count")
    local found = tonumber((socket:receive()))
    socket:close()
    return found == count
  end, 10)
end

function Peer:stop()
  self.process:stop()
end

return Peer
