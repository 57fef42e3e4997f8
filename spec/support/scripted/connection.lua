-- One accepted socket, served by one coroutine with blocking-looking calls. Any of them raises
-- Connection.CLOSED once the socket has closed, which unwinds that coroutine.

local uv = require("luv")

local Connection = { CLOSED = {} }
Connection.__index = Connection

local count = 0

function Connection.serve(socket, handler)
  count = count + 1
  local self = setmetatable({ socket = socket, id = count, buffer = "", on_close = {} }, Connection)
  self.thread = coroutine.create(function()
    local ok, err = xpcall(handler, debug.traceback, self)
    if not ok and err ~= Connection.CLOSED then
      io.stderr:write(tostring(err), "\n")
    end
    self:close()
  end)
  self:start_reading()
  self:wake()
end

local ready = {}

-- Connections that wake each other take turns, since nested resumes would overflow the C stack.
function Connection:wake()
  table.insert(ready, self)
  if #ready > 1 then
    return
  end
  for _, connection in ipairs(ready) do
    if coroutine.status(connection.thread) == "suspended" then
      assert(coroutine.resume(connection.thread))
    end
  end
  ready = {}
end

-- The socket is read at all times, so that a client's departure is seen at once.
function Connection:start_reading()
  self.socket:read_start(function(_, data)
    if data then
      self.buffer = self.buffer .. data
    else
      self:close()
    end
    self:wake()
  end)
end

function Connection:stop_reading()
  self.socket:read_stop()
end

function Connection:close(reset)
  if self.closed then
    return
  end
  self.closed = true
  if not (reset and self.socket:close_reset()) then
    self.socket:close()
  end
  for _, listener in ipairs(self.on_close) do
    listener()
  end
end

-- Waits until `condition` holds and returns true, or returns false after `seconds`.
function Connection:wait(condition, seconds)
  local expired = false
  local timer = seconds and uv.new_timer()
  if timer then
    uv.update_time()
    timer:start(math.ceil(seconds * 1000) + 1, 0, function()
      expired = true
      self:wake()
    end)
  end
  while not (self.closed or expired or condition()) do
    coroutine.yield()
  end
  if timer then
    timer:close()
  end
  if self.closed then
    error(Connection.CLOSED)
  end
  return not expired
end

function Connection:sleep(seconds)
  self:wait(function() end, seconds)
end

-- Returns between one and `limit` bytes.
function Connection:read(limit)
  self:wait(function()
    return #self.buffer > 0
  end)
  local data = self.buffer:sub(1, limit)
  self.buffer = self.buffer:sub(#data + 1)
  return data
end

function Connection:read_through(ending)
  local last
  self:wait(function()
    last = select(2, self.buffer:find(ending, 1, true))
    return last
  end)
  return self:read(last)
end

-- Returns when the system has taken all of `data`.
function Connection:write(data)
  local written = self.socket:try_write(data) or 0
  if written == #data then
    return
  end
  local done = false
  local queued = self.socket:write(data:sub(written + 1), function(err)
    done = true
    if err then
      self:close()
    end
    self:wake()
  end)
  if not queued then
    self:close()
  end
  self:wait(function()
    return done
  end)
end

return Connection
