-- Mirrors that answer in 18 to 22 ms, but stall for 2 s on 5% of requests. Prints one line of base
-- URLs: three good ones, one that sends wrong bytes, and one that refuses connections until a good
-- one is asked for /revive.

local uv = require("luv")

local STALL_SHARE, STALL_MS = 0.05, 2000

local revive

local function serve(client, body)
  local timer, head = uv.new_timer(), ""
  client:nodelay(true)
  client:read_start(function(_, data)
    if not data then
      timer:close()
      return client:close()
    end
    head = head .. data
    if not head:find("\r\n\r\n", 1, true) then
      return
    end
    local delay = math.random() < STALL_SHARE and STALL_MS or math.random(18, 22)
    if head:find("^GET /revive") then
      revive()
      delay = 0
    end
    head = ""
    timer:start(delay, 0, function()
      client:write(("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s"):format(#body, body))
    end)
  end)
end

---@return string url
---@return function listen
local function bind(body)
  local listener = uv.new_tcp()
  assert(listener:bind("127.0.0.1", 0))
  return "http://127.0.0.1:" .. listener:getsockname().port,
    function()
      assert(listener:listen(1024, function()
        local client = uv.new_tcp()
        assert(listener:accept(client))
        serve(client, body)
      end))
    end
end

local urls = {}
for index, body in ipairs({ "ok", "ok", "ok", "wrong" }) do
  local url, listen = bind(body)
  listen()
  urls[index] = url
end
urls[5], revive = bind("ok")

uv.new_signal():start("sigpipe", function() end)
print(table.concat(urls, " "))
io.stdout:flush()
uv.run()
