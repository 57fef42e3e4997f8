-- Node's servers, and relays and proxies that misbehave, each on a loopback port of its own.
--
--   local peers = node.start(keys)          -- a folder from gateway.certificates()
--   local web = peers:open("https", { streams = 10 })
--   local relay = peers:open("relay", { to = web.port, first = "reset" })
--   http.get(relay:url({ id = 7, size = 100 }), { tls = peers.tls })   -- node.body(7, 0, 100)
--   web:seen(), relay:silence(), peers:stop()
--
--   https   HTTP/2 and HTTP/1.1 over TLS. `name` of a certificate, `mutual`, `streams` allowed
--   h2c     HTTP/2 without TLS
--   http    HTTP/1.1 without TLS. With `host = "::1"` and `once`, it takes one connection there
--           and the rest on 127.0.0.1.
--   relay   `to` a port. `first` is a fault for its first connection: "reset", "close", "silence"
--           or "stall". One chunk in `every` meets one at random, by `seed`. `latency` each way.
--           It resets a connection whose client has sent more than `most` bytes.
--   proxy   an HTTP proxy; `secure` and `name` for TLS, `status` to refuse each tunnel with
--   socks   a SOCKS 5 proxy
--
-- A request's query has an `id`, and may have `size`, `delay`, `unsized` for no Content-Length,
-- and `cut` to stop half way: "loudly", or "quietly" for HTTP/2's NO_ERROR.
--
-- `seen` has `connections` and `open`. A server adds `requests`, `posts`, `twice` (POSTs with an id
-- that had come before), `resumed`, and the latest `headers`, `server_name` and `client`; a proxy
-- the latest `target` and `headers`; a relay `faults`. `silence` makes a relay's open connections
-- go silent. All of these block the process.

local json = require("fanout.json")
local process = require("spec.support.process")

local node = {}

local MAIN = debug.getinfo(1, "S").source:match("^@(.*)%.lua$") .. "/main.js"

local Peers, Peer = {}, {}
Peers.__index, Peer.__index = Peers, Peer

local function query(fields)
  local parts = {}
  for name, value in pairs(fields or {}) do
    table.insert(parts, name .. "=" .. tostring(value))
  end
  return table.concat(parts, "&")
end

-- What a request with that id, which sent that many bytes, is answered with.
function node.body(id, sent, size)
  local word = ("%d:%d;"):format(id, sent or 0)
  size = math.max(size or 0, #word)
  return word:rep(math.ceil(size / #word)):sub(1, size)
end

-- `opts` are those of process.start.
function node.start(keys, opts)
  local child = process.start({ "node", MAIN, keys }, opts)
  local port = child:wait_for("Node's port", function()
    return (child:output() or ""):match("^(%d+)\n")
  end)
  return setmetatable(
    { process = child, port = port, tls = { ca_file = keys .. "/ca.pem" } },
    Peers
  )
end

function Peers:ask(command, fields)
  local url = ("http://127.0.0.1:%d/%s?%s"):format(self.port, command, query(fields))
  local output, code = process.run({ "curl", "-qsS", "--noproxy", "*", url })
  assert(code == 0, output .. self.process:output())
  return assert(json.decode(output))
end

function Peers:open(kind, opts)
  opts = opts or {}
  opts.kind, opts.port = kind, opts.host and process.free_port()
  local secure = kind == "https" or kind == "relay" or opts.secure
  local scheme = kind == "socks" and "socks5" or secure and "https" or "http"
  local port = self:ask("open", opts)
  return setmetatable(
    { peers = self, port = port, origin = scheme .. "://127.0.0.1:" .. port },
    Peer
  )
end

function Peers:stop()
  self.process:stop()
end

function Peer:url(fields)
  return self.origin .. "/?" .. query(fields or { id = 0 })
end

function Peer:seen()
  return self.peers:ask("seen", { port = self.port })
end

function Peer:silence()
  return self.peers:ask("silence", { port = self.port })
end

-- Declares hooks that keep a set of peers for a `describe`, and returns what will hold it.
function node.site(hooks)
  local site = setmetatable({}, Peers)
  hooks.setup(function()
    site.keys = require("spec.support.gateway").certificates()
    for name, value in pairs(node.start(site.keys)) do
      site[name] = value
    end
  end)
  hooks.teardown(function()
    site:stop()
    process.remove(site.keys)
  end)
  return site
end

return node
