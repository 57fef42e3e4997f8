-- A real forward proxy on a free loopback port. It adds a Via header to plain requests.
--
--   local proxy = tinyproxy.start()       -- or tinyproxy.start("BasicAuth user password")
--   proxy.url, proxy.port, proxy:log(), proxy:stop()

local process = require("spec.support.process")

local tinyproxy = {}

local Proxy = {}
Proxy.__index = Proxy

function tinyproxy.start(extra)
  local dir, port = process.tmpdir(), process.free_port()
  local config = "Listen 127.0.0.1\nPort %d\nTimeout 60\nLogLevel Connect\n%s\n"
  process.write(dir .. "/conf", config:format(port, extra or ""))
  local child = process.start({ "tinyproxy", "-d", "-c", dir .. "/conf" }):wait_port(port)
  process.remove(dir)
  return setmetatable({ url = "http://127.0.0.1:" .. port, port = port, process = child }, Proxy)
end

function Proxy:log()
  return self.process:output()
end

function Proxy:stop()
  self.process:stop("KILL")
end

return tinyproxy
