-- Bodies that are read in pieces. A reader takes the most bytes wanted, and returns a piece, nil at
-- the end, or `nil, err`.

---@alias fanout.compat.Reader fun(most?: integer): string?, string?

---What a reader needs of a cosocket. A count may give fewer bytes.
---@class fanout.compat.Source
---@field receive fun(self: fanout.compat.Source, what: "*l"|integer): string?, string?

local source = {}

local DEFAULT_SIZE, LONGEST_LINE = 65536, 8192

---@class fanout.compat.Pieces: fanout.compat.Source
---@field pull fun(): string?, string?
---@field text string
---@field taken integer bytes of `text`
local Pieces = {}
Pieces.__index = Pieces

---@param pull fun(): string?, string?
---@return fanout.compat.Pieces
function source.of_pieces(pull)
  return setmetatable({ pull = pull, text = "", taken = 0 }, Pieces)
end

---@param most number
---@return string? piece nil at the end
---@return string? err
function Pieces:take(most)
  while self.taken == #self.text do
    local piece, err = self.pull()
    if not piece then
      return nil, err
    end
    self.text, self.taken = piece, 0
  end
  local text, first = self.text, self.taken + 1
  self.taken = math.min(#text, self.taken + most)
  return (first == 1 and self.taken == #text) and text or text:sub(first, self.taken)
end

---Waits until there are `count` bytes, or the end. After a failure it also returns what had come.
---@param count number
---@return string? bytes nil at the end
---@return string? err
---@return string? partial
function Pieces:fill(count)
  local parts, wanted = {}, count
  while wanted > 0 do
    local piece, err = self:take(wanted)
    if err then
      return nil, err, table.concat(parts)
    elseif not piece then
      break
    end
    parts[#parts + 1], wanted = piece, wanted - #piece
  end
  return parts[2] and table.concat(parts) or parts[1]
end

function Pieces:receive(what)
  if what ~= "*l" then
    return self:take(what --[[@as integer]])
  end
  local line = ""
  while #line < LONGEST_LINE do
    local byte, err = self:take(1)
    if not byte or byte == "\n" then
      return byte and line, err
    end
    line = byte == "\r" and line or line .. byte
  end
  return nil, "a line of the chunked encoding is longer than 8 KiB"
end

---@param from fanout.compat.Source
---@param length integer
---@param size? integer of a piece, unless a call gives one
---@return fanout.compat.Reader
function source.read_counted(from, length, size)
  return function(most)
    if length == 0 then
      return nil
    end
    local piece, err = from:receive(math.min(length, most or size or DEFAULT_SIZE))
    if not piece then
      return nil, err or "closed"
    end
    length = length - #piece
    return piece
  end
end

---Undoes the chunked encoding.
---@param from fanout.compat.Source
---@param size? integer
---@return fanout.compat.Reader
function source.read_chunked(from, size)
  local chunk, ended = nil, false
  return function(most)
    while not ended do
      if chunk then
        local piece, err = chunk(most)
        if piece or err then
          return piece, err
        end
        local rest, rest_err = from:receive("*l")
        if rest ~= "" then
          return nil, rest_err or "a chunk does not end where its size says"
        end
      end
      local line, err = from:receive("*l")
      local digits = line and line:match("^%x+")
      if not digits or #digits > 12 then
        return nil, err or "unable to read chunksize"
      end
      local length = tonumber(digits, 16)
      chunk, ended = source.read_counted(from, length, size), length == 0
      while ended and line and line ~= "" do
        line = from:receive("*l")
      end
    end
    return nil
  end
end

return source
