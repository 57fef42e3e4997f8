--- The methods of responses. C builds the tables.
local encode = require("fanout.http.encode")
local engine = require("fanout.internal.engine")
local fanout = require("fanout")

---@class fanout.http.Response
---@field status integer
---@field headers table<string, string|string[]> lower-case names; look-ups ignore case
---@field body? string absent from streams and downloads
---@field url string the final URL, without credentials
---@field version number 1.0, 1.1 or 2
---@field elapsed number seconds
---@field path? string a download's file
---@field package stream? { handle: any, latest: string?, ended: boolean?, err: table? }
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
  if not response.is(self) then
    engine.misuse(("%s: self must be a response, got %s"):format(name, type(self)))
  end
end

--- Decodes the body.
---@return any value
---@return table? err of kind `invalid`
function Response:json()
  check_self(self, "res:json")
  local body = self.body
  if type(body) ~= "string" then
    engine.misuse("res:json: a stream or a download has no body to decode")
  end
  ---@cast body string
  -- lua-cjson would stop at a NUL, and refuse a byte-order mark.
  local ok, value = false, "it contains NUL"
  if not body:find("\0", 1, true) then
    ok, value =
      pcall(encode.cjson().decode, body:sub(1, 3) == "\239\187\191" and body:sub(4) or body)
  end
  if ok then
    return value
  end
  local message = ("the body of %s is not JSON: %s"):format(self.url, value)
  return nil, fanout.error("invalid", message, { url = self.url })
end

--- A stream's next chunk, nil at its end, or `nil, err`.
---@param previous? string only the last chunk, as `for chunk in res.read, res` passes it
---@return string? chunk
---@return table? err
function Response:read(previous)
  check_self(self, "res:read")
  local stream = self.stream
  if not stream then
    return engine.misuse("res:read: the request was not made with stream = true")
  elseif previous ~= nil and previous ~= stream.latest then
    return engine.misuse("res:read: it takes no format or size, and returns the next chunk")
  elseif not stream.ended then
    local chunk, err = stream.handle:read()
    if chunk then
      stream.latest = chunk
      return chunk
    end
    stream.ended, stream.err = true, err
    stream.handle:close()
  end
  if stream.err then
    return nil, stream.err
  end
  return nil
end

--- Closes a stream. It is harmless on any response, and when repeated.
---@return true
function Response:close()
  check_self(self, "res:close")
  if self.stream then
    self.stream.handle:close()
  end
  return true
end

metatable.__close = Response.close

engine.http.set_metatables(metatable, {
  __index = function(headers, name)
    return type(name) == "string" and rawget(headers, name:lower()) or nil
  end,
})

---@param res fanout.http.Response
---@param handle userdata the call that `res:read` and `res:close` act on
function response.make_stream(res, handle)
  res.stream = { handle = handle }
end

return response
