-- Files, read and written off the event loop.
local check = require("fanout.check")
local list_item = require("fanout.list_item")
local native = require("fanout.internal.engine").fs

---@class fanout.fs
local fs = {}

---Returns the whole file. Further arguments are ignored, so it serves as a mapper.
---@type fun(path: string): string?, fanout.Error?
fs.read = native.read

---Replaces the file in one step: readers see the old contents or the new, never a part.
---@type fun(path: string, data: string): true?, fanout.Error?
fs.write = native.write

---Returns the file's SHA-256 in hex. Further arguments are ignored, so it serves as a mapper.
---@type fun(path: string): string?, fanout.Error?
fs.sha256 = native.sha256

---A file that is being made. Its calls take effect in the order in which they were made.
---@class fanout.fs.File
---@field write fun(self: fanout.fs.File, data: string, offset?: integer): true?, fanout.Error?
---@field read fun(self: fanout.fs.File, offset?: integer, size?: integer): string?, fanout.Error?
---@field sha256 fun(self: fanout.fs.File, offset?: integer, size?: integer): string?, fanout.Error?
---@field truncate fun(self: fanout.fs.File, size: integer): true?, fanout.Error?
---@field flush fun(self: fanout.fs.File): true?, fanout.Error?
---@field path fun(self: fanout.fs.File): string?, fanout.Error?
---@field commit fun(self: fanout.fs.File): true?, fanout.Error?
---@field remove fun(self: fanout.fs.File): true?, fanout.Error?
---@field close fun(self: fanout.fs.File)

---@class fanout.fs.CreateOptions
---@field keep? string a suffix: the file is `path .. keep`, is locked, and outlasts its closing
---@field sha256? boolean hashes while writing, so that `file:sha256()` has less to read back

local check_create_options = check.options("fs.create", {
  keep = check.rule('a suffix such as ".part"', function(value)
    return type(value) == "string"
      and value ~= ""
      and not value:find("/", 1, true)
      and not value:find("\0", 1, true)
  end),
  sha256 = check.boolean,
})

---Starts a file that replaces `path` when it is committed.
---@param path string
---@param opts? fanout.fs.CreateOptions
---@return fanout.fs.File? file
---@return fanout.Error? err
function fs.create(path, opts)
  opts = check_create_options(opts)
  return native.create(path, opts.keep, opts.sha256)
end

---A file that is being read in pieces.
---@class fanout.fs.Reader
---@field size? integer when it was opened; nil for a pipe
---@field package reader userdata
local Reader = {}
Reader.__index = Reader

local a_reader = check.instance("a file from fs.open", Reader)

---Returns the next piece, nil at the end, or `nil, err`; a `for` loop has the error raised.
---@param ... string? the control value of a `for` loop
---@return string? piece
---@return fanout.Error? err
function Reader:read(...)
  check.argument("reader:read", "self", self, a_reader)
  local piece, err = "", nil
  while piece == "" do
    piece, err = native.take(self.reader)
    if piece == "" then
      native.fill(self.reader, "reader:read")
    end
  end
  if err and select("#", ...) == 1 then
    error(err)
  end
  return piece, err
end

function Reader:close()
  check.argument("reader:close", "self", self, a_reader)
  native.close(self.reader)
end

Reader.__close = Reader.close

---Opens a file to be read in pieces.
---@param path string
---@return fanout.fs.Reader? reader
---@return fanout.Error? err
function fs.open(path)
  local reader = native.reader(path, "fs.open")
  native.fill(reader, "fs.open")
  local size, err = native.size(reader)
  if err then
    return nil, err
  end
  return setmetatable({ reader = reader, size = size }, Reader), nil
end

---@param path string
---@param call string
---@return fun(...): string?, fanout.Error?
---@return nil
---@return nil
---@return userdata
local function lines_of(path, call)
  local reader = native.reader(path, call)
  local batch, taken, count = {}, 0, 0

  local function refill(raising)
    -- Another task that shares the iterator may refill it while this one waits.
    while taken == count do
      local found, err = native.split(reader, batch)
      if not found then
        if not err then
          return nil
        elseif raising then
          error(err)
        end
        return nil, err
      end
      taken, count = 0, found
      if found == 0 then
        native.fill(reader, call)
      end
    end
    taken = taken + 1
    return batch[taken]
  end

  local function next_line(...)
    local index = taken + 1
    if index > count then
      return refill(select("#", ...) == 2) -- a `for` loop passes its state and control values
    end
    taken = index
    return batch[index]
  end

  return next_line, nil, nil, reader
end

---Iterates over a file's lines, without their endings. The first pull opens the file. A failed pull
---returns `nil, err`, except to a `for` loop, which would take that for the end: there it raises.
---@param path string
---@return fun(): string?, fanout.Error? iterator
---@return nil
---@return nil
---@return userdata closer closes the file when a Lua 5.4 loop is left early
function fs.lines(path)
  return lines_of(path, "fs.lines")
end

---Iterates over the items of a list with one on each line: as `fs.lines`, but without the white
---space around an item, and without blank lines and comments.
---@param path string
---@return fun(): string?, fanout.Error? iterator
---@return nil
---@return nil
---@return userdata closer
function fs.list(path)
  local next_line, _, _, reader = lines_of(path, "fs.list")
  local function next_item(...)
    while true do
      local line, err = next_line(...)
      if not line then
        return nil, err
      end
      local item = list_item(line)
      if item then
        return item
      end
    end
  end
  return next_item, nil, nil, reader
end

return fs
