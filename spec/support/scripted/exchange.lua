-- Reads one HTTP request and answers it as its script says. spec/support/server.lua lists scripts.

local Record = require("record")

local exchange = {}

local KEPT_BODY = 64 * 1024
local LINE = "0123456789abcdefghijklmnopqrstu\n"
local PIECE = 256 * 1024
local PATTERN = LINE:rep(math.floor(PIECE / #LINE) + 1)

-- Returns the request, without its body, and its script.
function exchange.read_head(connection)
  local head = connection:read_through("\r\n\r\n")
  local method, target, version = head:match("^(%S+) (.-) HTTP/([%d.]+)\r\n")
  assert(method, "not an HTTP request")
  local headers = {}
  for name, value in head:gmatch("\n([^:\r\n]+):[ \t]*([^\r\n]*)") do
    name = name:lower()
    headers[name] = headers[name] and headers[name] .. ", " .. value or value
  end
  local fields, path, query = target:gsub("^http://[^/]*", ""):match("^/?([^/?]*)([^?]*)%??(.*)")
  local script = {}
  for name, value in fields:gmatch("([%w_]+)=([^,]*)") do
    script[name] = value:gsub("%%(%x%x)", function(hex)
      return string.char(tonumber(hex, 16))
    end)
  end
  local request = { method = method, target = target, version = version, path = path }
  request.query, request.head, request.headers, request.size = query, head, headers, 0
  return request, script
end

local function read_body(connection, request, keep_all)
  local pieces = {}
  local function take(size)
    while size > 0 do
      local piece = connection:read(size)
      if keep_all or request.size < KEPT_BODY then
        pieces[#pieces + 1] = piece
      end
      size, request.size = size - #piece, request.size + #piece
    end
  end
  if request.headers["transfer-encoding"] then
    repeat
      local size = tonumber(connection:read_through("\r\n"):match("%x+"), 16)
      take(size)
      connection:read_through("\r\n")
    until size == 0
  else
    take(tonumber(request.headers["content-length"] or 0))
  end
  local body = table.concat(pieces)
  request.body = body:sub(1, KEPT_BODY)
  return body
end

-- Returns the answer's size, and a function from an offset and a length to those bytes.
local function content(script, uploaded)
  if script.size then
    return math.tointeger(tonumber(script.size)),
      function(offset, length)
        local first = offset % #LINE + 1
        return PATTERN:sub(first, first + length - 1)
      end
  end
  local text = script.echo and uploaded or script.body or "ok"
  if script.file then
    local file = assert(io.open(script.file, "rb"))
    text = file:read("a")
    file:close()
  end
  return #text, function(offset, length)
    return text:sub(offset + 1, offset + length)
  end
end

local function location(request, script)
  local hops = tonumber(script.hops or 0)
  if hops > 0 then
    return (request.target:gsub("hops=%d+", "hops=" .. hops - 1, 1))
  end
  return script.redirect
end

local function answer(connection, record, request, script, uploaded, reach)
  local target = location(request, script)
  local status = tonumber(script.status or target and 302 or 200)
  local size, slice = content(script, uploaded)
  local chunked = script.framing == "chunked"
  local bodiless = status == 204 or status == 304
  local lines = { ("HTTP/1.1 %d Scripted"):format(status) }
  lines[#lines + 1] = script.headers
  lines[#lines + 1] = target and "Location: " .. target
  if chunked then
    lines[#lines + 1] = "Transfer-Encoding: chunked"
  elseif script.framing == "close" then
    lines[#lines + 1] = "Connection: close"
  elseif not bodiless then
    lines[#lines + 1] = "Content-Length: " .. size
  end
  -- The head leaves with the first bytes of the body, as it does from most servers.
  local unsent = script.framing == "none" and "" or table.concat(lines, "\r\n") .. "\r\n\r\n"
  local function send(first, last)
    local step = script.drip and 1 or PIECE
    for offset = first, last - 1, step do
      local piece = slice(offset, math.min(step, last - offset))
      connection:write(unsent .. (chunked and ("%x\r\n%s\r\n"):format(#piece, piece) or piece))
      unsent = ""
      record:add({ sent = #piece })
      if script.drip and offset + 1 < size then
        connection:sleep(tonumber(script.drip))
      end
    end
  end
  local function flush(ending)
    if #unsent + #ending > 0 then
      connection:write(unsent .. ending)
      unsent = ""
    end
  end
  if bodiless or request.method == "HEAD" then
    return flush("")
  end
  local middle = 0
  if script.stall == "body" or script.reset == "body" or script.close == "body" then
    middle = math.floor(size / 2)
    send(0, middle)
    flush("")
    reach("body")
  end
  send(middle, size)
  flush(chunked and "0\r\n\r\n" or "")
end

function exchange.play(connection, request, script)
  local record = Record.of(script.tag or "")
  if record:begin(connection, request) > (tonumber(script.times) or math.huge) then
    script = {}
  end
  local function reach(phase)
    if script.stall == phase and phase == "upload" then
      connection:stop_reading()
      record:stall(connection)
      connection:start_reading()
    elseif script.stall == phase then
      record:stall(connection)
    end
    if script.reset == phase or script.close == phase then
      record:finish(connection, false)
      connection:close(script.reset == phase)
      error(connection.CLOSED)
    end
  end

  reach("upload")
  local uploaded = read_body(connection, request, script.echo)
  if script.after then
    record:watch(connection, function()
      return record.counts.requests >= tonumber(script.after)
    end)
  end
  if script.delay then
    connection:sleep(tonumber(script.delay))
  end
  reach("head")
  if script.raw then
    connection:write(script.raw)
  else
    answer(connection, record, request, script, uploaded, reach)
  end
  record:finish(connection, true)
  reach("end")

  local last = (request.headers.connection or ""):lower() == "close" or request.version == "1.0"
  if last or script.framing == "close" or script.raw and not script.keep then
    connection:close()
  end
end

return exchange
