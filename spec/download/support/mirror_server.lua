-- Mirrors of a folder, each with a bandwidth that all its connections share. It is written on luv,
-- so that what it counts does not rest on fanout. It prints its port, on which it listens at
-- 127.0.0.1 to 127.0.0.4, since some clients tell mirrors apart by host alone.
--
-- usage: lua5.4 mirror_server.lua FOLDER
--
--   /name=a,rate=1e6,dies=5e6/FILE   the mirror `a`: bytes a second, and the bytes after which it
--                                    drops every connection
--   /sent/PREFIX                     the body bytes and the requests of the mirrors so named
local uv = require("luv")

local folder = assert(arg[1], "usage: mirror_server.lua FOLDER")
local TICK_MS, LARGEST_WRITE = 2, 256 * 1024
local mirrors = {}

local function mirror_of(script)
  local fields = {}
  for name, value in script:gmatch("(%w+)=([^,]+)") do
    fields[name] = tonumber(value) or value
  end
  mirrors[fields.name] = mirrors[fields.name]
    or { rate = fields.rate, dies = fields.dies, sent = 0, requests = 0, credit = 0, queue = {} }
  return mirrors[fields.name]
end

local function is_dead(mirror)
  return mirror.dies and mirror.sent >= mirror.dies
end

local function hang_up(client)
  if not client:is_closing() then
    client:close()
  end
end

local function answer_counts(client, prefix)
  local sent, requests = 0, 0
  for name, mirror in pairs(mirrors) do
    if name:sub(1, #prefix) == prefix then
      sent, requests = sent + mirror.sent, requests + mirror.requests
    end
  end
  local body = ("%d %d"):format(sent, requests)
  client:write(("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s"):format(#body, body))
end

local function answer(client, head)
  local script, name = head:match("^GET /([^/]*)/(%S*)")
  if script == "sent" then
    return answer_counts(client, name)
  end
  local mirror, file = mirror_of(script), io.open(folder .. "/" .. name, "rb")
  mirror.requests = mirror.requests + 1
  if is_dead(mirror) then
    return hang_up(client)
  elseif not file then
    return client:write("HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
  end
  local size = file:seek("end")
  local first, last = head:lower():match("\nrange: bytes=(%d+)%-(%d*)")
  local from, to = tonumber(first) or 0, math.min((tonumber(last) or size) + 1, size)
  local status = first
    and ("206 Partial Content\r\nContent-Range: bytes %d-%d/%d"):format(from, to - 1, size)
  local lines = 'HTTP/1.1 %s\r\nAccept-Ranges: bytes\r\nETag: "%s"\r\nContent-Length: %d\r\n\r\n'
  client:write(lines:format(status or "200 OK", script:match("name=([^,]+)"), to - from))
  file:seek("set", from)
  table.insert(mirror.queue, { client = client, file = file, left = to - from })
end

-- Shares out the bandwidth since the last tick. What nobody could take is not saved up.
local function send(mirror, seconds)
  mirror.credit = math.min(mirror.credit + mirror.rate * seconds, math.max(mirror.rate * 0.05, 1))
  local waiting = mirror.queue
  mirror.queue = {}
  for index, body in ipairs(waiting) do
    local client = body.client
    if is_dead(mirror) then
      hang_up(client)
    end
    local share =
      math.min(math.floor(mirror.credit / (#waiting - index + 1)), body.left, LARGEST_WRITE)
    if share > 0 and not client:is_closing() and client:get_write_queue_size() == 0 then
      client:write(body.file:read(share))
      body.left, mirror.credit, mirror.sent =
        body.left - share, mirror.credit - share, mirror.sent + share
    end
    if body.left == 0 or client:is_closing() then
      body.file:close()
    else
      table.insert(mirror.queue, body)
    end
  end
  if #waiting == 0 then
    mirror.credit = 0
  end
end

local function serve(client)
  local head = ""
  client:nodelay(true)
  client:read_start(function(_, data)
    if not data then
      return hang_up(client)
    end
    head = head .. data
    if head:find("\r\n\r\n", 1, true) then
      answer(client, head)
      head = ""
    end
  end)
end

local port = 0
for host = 1, 4 do
  local listener = uv.new_tcp()
  assert(listener:bind("127.0.0." .. host, port))
  port = listener:getsockname().port
  assert(listener:listen(1024, function()
    local client = uv.new_tcp()
    assert(listener:accept(client))
    serve(client)
  end))
end

local ticked = uv.hrtime()
uv.new_timer():start(TICK_MS, TICK_MS, function()
  local seconds = (uv.hrtime() - ticked) / 1e9
  ticked = uv.hrtime()
  for _, mirror in pairs(mirrors) do
    send(mirror, seconds)
  end
end)

uv.new_signal():start("sigpipe", function() end)
print(port)
io.stdout:flush()
uv.run()
