--- Sends the sources of a body that is not in memory: readers and files.
local engine = require("fanout.internal.engine")
local fanout = require("fanout")
local fs = require("fanout.fs")

---@class fanout.http.Input what is being read for one source
---@field source fanout.http.Source
---@field file? fanout.fs.File
---@field ahead? string a piece that has been read and not yet sent
---@field count integer bytes so far
---@field used? "midway"|"ended" how an earlier call left its reader

---@class fanout.http.Upload
---@field package name string
---@field package inputs fanout.http.Input[]
local Upload = {}
Upload.__index = Upload

local IDLE_TIMEOUT = 30

--- How the last call left each reader that gave it bytes. Whoever tries again with the same reader
--- would send only the rest of the body, or none of it, as if that were the whole.
---@type table<any, "midway"|"ended">
local used = setmetatable({}, { __mode = "k" })

--- Notes a reader's piece or its end, and returns false for an end that cannot be trusted.
---@param input fanout.http.Input
---@param piece string?
local function note_use(input, piece)
  local reader = input.source.reader
  if reader and (input.count > 0 or input.used) then
    used[reader] = piece and "midway" or "ended"
  end
  local partial = input.used == "midway" or (input.used and input.count == 0)
  return piece or input.source.size or not partial
end

local function close_file(input)
  if input.file then
    input.file:close()
    input.file = nil
  end
end

local function read_file(input)
  local err
  if not input.file then
    input.file, err = fs.open(input.source.file)
  end
  if err then
    return nil, err
  end
  return input.file:read()
end

local function wrong_size(source, count)
  local fields = { retryable = false }
  if source.file then
    local message = ("%s changed its size while it was being sent"):format(source.file)
    return fanout.error("io", message, fields)
  end
  local message = count < source.size and ("ended after %d bytes, short of"):format(count)
    or "gave more than"
  return fanout.error(
    "invalid",
    ("the body's reader %s its length of %d"):format(message, source.size),
    fields
  )
end

--- A piece, nil at an end that is in the right place, or `nil, err`.
---@param name string
---@param input fanout.http.Input
local function next_piece(name, input)
  local source, piece, err = input.source, input.ahead, nil
  input.ahead = nil
  if source.reader then
    piece, err = fanout.excuse(source.reader)
  elseif not piece then
    piece, err = read_file(input)
  end
  if not piece and err ~= nil then
    return nil, err
  elseif piece and type(piece) ~= "string" then
    engine.expected(piece, name, "a piece of the body", "a string")
  end
  input.count = input.count + #(piece or "")
  if not note_use(input, piece) then
    local message = "the body's reader was used by an earlier call, and cannot start again"
    return nil, fanout.error("invalid", message, { retryable = false })
  elseif
    source.size and (input.count > source.size or (not piece and input.count < source.size))
  then
    return nil, wrong_size(source, input.count)
  elseif not piece then
    close_file(input)
  end
  return piece or nil
end

--- A request that declares no bytes is complete with its head, so that has to be known first. Files
--- such as those of /proc claim to be empty and are not.
local function settle_empty(name, input)
  local source = input.source
  source.size = source.reader and 0 or nil
  local piece, err
  repeat
    piece, err = next_piece(name, input)
  until piece ~= ""
  input.ahead, input.count = piece, 0
  source.value = not piece and "" or nil
  return err
end

local function prepare(name, input)
  local source, err = input.source, nil
  if source.file then
    input.file, err = fs.open(source.file)
    source.size = input.file and input.file.size
    -- What is not a plain file can be read only once.
    source.repeatable = source.size ~= nil
  end
  if source.size == 0 then
    return settle_empty(name, input)
  elseif source.name and source.size then
    close_file(input) -- a form may have more files than the process has descriptors
  end
  return err
end

---@param self fanout.http.Upload
local function prepare_all(self)
  for _, input in ipairs(self.inputs) do
    local err = prepare(self.name, input)
    if err ~= nil then
      return nil, err
    end
  end
  return true
end

--- Finds the sources' sizes. Where that takes a wait, it comes before C keeps the call's time.
---@param opts fanout.http.Options
---@return true?
---@return any err
function Upload:prepare(opts)
  for _, input in ipairs(self.inputs) do
    if input.source.file or input.source.size == 0 then
      local timeout = math.min(opts.timeout or math.huge, opts.idle_timeout or IDLE_TIMEOUT)
      return fanout.race({ self }, prepare_all, { timeout = timeout, signal = opts.signal })
    end
  end
  return prepare_all(self)
end

--- Feeds the call until it is cancelled, or a source fails.
---@param handle fanout.http.Handle
---@return nil
---@return any err
function Upload:feed(handle)
  while true do
    local index, again = handle:hungry()
    if index == nil then
      return nil, again
    elseif index then
      local input = self.inputs[index]
      if again then
        close_file(input)
        input.count = 0
      end
      local piece, err = next_piece(self.name, input)
      if err ~= nil then
        return nil, err
      end
      handle:write(index, piece)
    end
  end
end

function Upload:close()
  for _, input in ipairs(self.inputs) do
    close_file(input)
  end
end

---@param name string the call, for messages
---@param sources fanout.http.Source[]
---@return fanout.http.Upload
function Upload.new(name, sources)
  local inputs = {}
  for index, source in ipairs(sources) do
    inputs[index] = { source = source, count = 0, used = used[source.reader or false] }
  end
  return setmetatable({ name = name, inputs = inputs }, Upload)
end

return Upload
