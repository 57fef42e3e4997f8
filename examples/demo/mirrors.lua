-- Three mirrors on free loopback ports: one stalls, one answers 500, one is good. Prints their URLs
-- on one line, and ends with a second line once the stalled one's client has hung up. It is written
-- on luv, so that what it reports does not rest on fanout.
local uv = require("luv")

local PATIENCE_MS = 10000

local function finish(code, report)
  print(report)
  os.exit(code)
end

local function after(ms, action)
  uv.new_timer():start(ms, 0, action)
end

local function answer(ms, status, body)
  local head = "HTTP/1.1 %s\r\nContent-Length: %d\r\nConnection: close\r\n\r\n"
  return function(client)
    client:read_start(function()
      client:read_stop()
      after(ms, function()
        client:write(head:format(status, #body) .. body)
      end)
    end)
  end
end

local function stall(client)
  local since = uv.hrtime()
  client:read_start(function(_, data)
    if not data then
      local ms = (uv.hrtime() - since) / 1e6
      finish(0, ("The stalled mirror saw its socket close after %.0f ms."):format(ms))
    end
  end)
end

local function listen(name, serve)
  local server = uv.new_tcp()
  assert(server:bind("127.0.0.1", 0))
  assert(server:listen(16, function()
    local client = uv.new_tcp()
    assert(server:accept(client))
    serve(client)
  end))
  return ("http://127.0.0.1:%d/%s"):format(server:getsockname().port, name)
end

print(
  listen("stalls", stall),
  listen("broken", answer(40, "500 Internal Server Error", "out of order\n")),
  listen("good", answer(80, "200 OK", "hello from the good mirror\n"))
)
io.stdout:flush()

after(PATIENCE_MS, function()
  finish(1, "The stalled mirror's socket was never closed.")
end)
uv.run()
