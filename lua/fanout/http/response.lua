--- The methods of responses. C builds the tables.
local engine = require("fanout.internal.engine")
local fanout = require("fanout")
local json = require("fanout.json")
local text = require("fanout.http.text")

local native = engine.http

---@class fanout.http.Timings seconds from the start of the call; 0 for a step that was not taken
---@field dns number
---@field connect number
---@field tls number
---@field first_byte number

---@class fanout.http.Redirect
---@field status integer
---@field url string the one that answered so
---@field headers table<string, string|string[]>

--- How a call ended, for `on_done`.
---@class fanout.http.Outcome
---@field known? boolean false if it was closed over its caller's head
---@field res? fanout.http.Response
---@field err? any

---@class fanout.http.Stream
---@field handle fanout.http.Handle
---@field trailers? string[] the response's, to be filled in
---@field latest? string the chunk that was read last
---@field ended? boolean
---@field closed? boolean
---@field err? fanout.Error
---@field text? fanout.http.Text
---@field hook? any
---@field outcome? fanout.http.Outcome

---@class fanout.http.Response
---@field status integer
---@field reason string the status line's phrase; empty in HTTP/2
---@field headers table<string, string|string[]> lower-case names; look-ups ignore case
---@field raw_headers? string[] names and values in turn, as they came, if the option asked for them
---@field raw_trailers? string[] the same for the fields after the body; a stream has them at its end
---@field body? string absent from streams and downloads
---@field url string the final URL, without credentials
---@field redirects fanout.http.Redirect[]
---@field version number 1.0, 1.1 or 2
---@field peer string "address:port"
---@field reused boolean whether the connection had carried a request before
---@field timings fanout.http.Timings
---@field elapsed number seconds
---@field path? string a download's file
---@field package stream? fanout.http.Stream
local Response = {}

local metatable = { __index = Response, __name = "fanout.http.response" }

local response = {}

--- Compared by name, since a reloaded module makes a new metatable.
---@param value any
---@return boolean
function response.is(value)
  local found = getmetatable(value)
  return type(found) == "table" and found.__name == metatable.__name
end

local function check_self(self, name)
  if getmetatable(self) ~= metatable and not response.is(self) then
    engine.misuse(("%s: self must be a response, got %s"):format(name, type(self)))
  end
end

---@return fanout.http.Stream
local function stream_of(self, name)
  check_self(self, name)
  return self.stream or engine.misuse(name .. ": the request was not made with stream = true")
end

--- Decodes the body, or with `picks` only the values that those JSON Pointers lead to.
---@param picks? table<any, string>
---@return any value
---@return fanout.Error? err of kind `invalid`
function Response:json(picks)
  check_self(self, "res:json")
  local body = self.body
  if type(body) ~= "string" then
    return engine.misuse("res:json: a stream or a download has no body to decode")
  end
  local value, err = json.decode(body, picks)
  if not err then
    return value
  end
  local message = ("the body of %s is not JSON: %s"):format(native.redact(self.url), err.cause)
  return nil, fanout.error("invalid", message, { url = self.url, cause = err.cause })
end

---@param stream fanout.http.Stream
local function close(stream)
  if stream.outcome and not stream.closed then
    stream.outcome.known, stream.outcome.err = true, stream.err
  end
  stream.closed = true
  stream.handle:close()
  if stream.hook then
    stream.hook:call()
  end
end

---@param stream fanout.http.Stream
---@return string? chunk nil once `stream.ended`
local function fetch(stream)
  if stream.ended then
    return nil
  end
  local chunk, err, trailers = stream.handle:read()
  if not chunk then
    for index, item in ipairs(trailers or {}) do
      stream.trailers[index] = item
    end
    stream.ended, stream.err = true, err
    close(stream)
  end
  return chunk
end

---@param stream fanout.http.Stream
local function next_chunk(stream)
  return stream.text and text.rest(stream.text) or fetch(stream)
end

--- A stream's next chunk, nil at its end, or `nil, err`. In `for chunk in res.read, res`, which would
--- take that for the end, a failure is raised instead.
---@param ... string only the last chunk, as a `for` loop passes it
---@return string? chunk
---@return fanout.Error? err
function Response:read(...)
  local stream, previous = stream_of(self, "res:read"), ...
  if previous ~= nil and previous ~= stream.latest then
    engine.misuse("res:read: it takes no format or size, and returns the next chunk")
  end
  local chunk = next_chunk(stream)
  stream.latest = chunk
  if chunk or not stream.err then
    return chunk
  elseif select("#", ...) > 0 then
    error(stream.err, 0)
  end
  return nil, stream.err
end

local function raising(stream, read)
  return function()
    local chunk = read(stream)
    if not chunk and stream.err then
      error(stream.err, 0)
    end
    return chunk
  end
end

--- Iterates over a stream's chunks. A failure is raised.
---@return fun(): string?
function Response:chunks()
  return raising(stream_of(self, "res:chunks"), next_chunk)
end

local function iterate(self, name, unit, take)
  local stream = stream_of(self, name)
  stream.text = stream.text or text.new()
  local more = raising(stream, fetch)
  return function()
    local item = take(stream.text, more)
    if item ~= false then
      return item
    end
    local message = ("%s of %s is longer than the limit of 16 MiB"):format(
      unit,
      native.redact(self.url)
    )
    text.rest(stream.text)
    stream.ended = true
    stream.err = fanout.error("too_large", message, { url = self.url, retryable = false })
    close(stream)
    error(stream.err, 0)
  end
end

--- Iterates over a stream's lines, without their LF or CRLF. A failure is raised.
---@return fun(): string?
function Response:lines()
  return iterate(self, "res:lines", "a line", text.line)
end

--- Iterates over a stream's server-sent events. A failure is raised.
---@return fun(): fanout.http.Event?
function Response:events()
  return iterate(self, "res:events", "an event", text.event)
end

--- Changes a stream's `idle_timeout`, from its next read on.
---@param seconds number
function Response:set_idle_timeout(seconds)
  stream_of(self, "res:set_idle_timeout").handle:set_idle_timeout(seconds)
end

--- Closes a stream. It is harmless on any response, and when repeated.
---@return true
function Response:close()
  check_self(self, "res:close")
  if self.stream then
    close(self.stream)
  end
  return true
end

metatable.__close = Response.close

native.set_metatables(metatable, {
  __index = function(headers, name)
    return type(name) == "string" and rawget(headers, name:lower()) or nil
  end,
})

---@param res fanout.http.Response
---@param handle fanout.http.Handle the call that `res:read` and `res:close` act on
function response.make_stream(res, handle)
  res.stream = { handle = handle, trailers = res.raw_trailers }
end

---@param res fanout.http.Response
---@return boolean
function response.is_open(res)
  return res.stream ~= nil and not res.stream.closed and res.path == nil
end

--- Has the hook called when the stream closes, with `outcome` filled in if that is known.
---@param res fanout.http.Response
---@param hook any
---@param outcome fanout.http.Outcome
function response.on_close(res, hook, outcome)
  local stream = stream_of(res, "on_done")
  stream.hook, stream.outcome = hook, outcome
  stream.handle:on_close(hook)
end

--- Ends a call as the `pcall` of its work ended.
---@param ok boolean
---@param res any the response, or what was raised
---@param err any
---@return fanout.http.Response? res
---@return any err
function response.hand_on(ok, res, err)
  if not ok then
    error(res, 0)
  elseif not res then
    return nil, err
  end
  return res
end

return response
