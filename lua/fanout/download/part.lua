-- The two files of a resumable download: the bytes, and the notes on them. Each piece is noted with
-- its digest and checked when it is read back, so neither file needs syncing: what a crash or
-- anything else has damaged is fetched again. Files that cannot be shown to be a download's are
-- never changed.
local Ranges = require("fanout.download.ranges")
local fanout = require("fanout")
local fs = require("fanout.fs")
local notes = require("fanout.download.notes")

local SAVE_BYTES, SAVE_SECONDS = 1024 * 1024, 0.25
local SAMPLE_BYTES = 256
local LONGEST_NOTES = 64 * 1024 * 1024 -- some 700 GiB of pieces

-- A process that has just been killed may hold its lock a moment longer.
local LOCK_TRIES, LOCK_PAUSE = 10, 0.05

local UNAVAILABLE = { EBUSY = true, EEXIST = true, ENAMETOOLONG = true }

---@class fanout.download.Part
---@field file fanout.fs.File
---@field was_empty boolean
---@field identity? fanout.download.Identity of what an earlier call left
---@field private pieces fanout.download.Piece[] that it noted
---@field private sampled boolean the notes show that the file is a download's
---@field private notes fanout.fs.File
---@field private notes_size integer
---@field private unsaved fanout.download.Ranges written, but not in the notes
---@field private saved_at number
---@field private saving boolean
---@field private epoch integer counts the files that it has held
local Part = {}
Part.__index = Part

---@param path string
---@param opts fanout.fs.CreateOptions
---@return fanout.fs.File?, fanout.Error?
local function create_locked(path, opts)
  local file, err = fs.create(path, opts)
  for _ = 2, LOCK_TRIES do
    if not err or err.code ~= "EBUSY" then
      break
    end
    fanout.sleep(LOCK_PAUSE)
    file, err = fs.create(path, opts)
  end
  return file, err
end

---@param file fanout.fs.File
---@param piece fanout.download.Piece
---@return boolean
local function has_piece(file, piece)
  return file:sha256(piece.from, piece.to - piece.from) == piece.sha256
    and #(file:read(piece.to - 1, 1) or "") == 1
end

---Notes can outlive their part file, so only its bytes show that a download wrote it.
---@param file fanout.fs.File
---@param pieces fanout.download.Piece[]
---@param samples fanout.download.Sample[]
---@return boolean
local function is_described(file, pieces, samples)
  for _, sample in ipairs(samples) do
    if notes.fingerprint(file:read(sample.from, sample.length) or "") == sample.fingerprint then
      return true
    end
  end
  for _, piece in ipairs(pieces) do
    if has_piece(file, piece) then
      return true
    end
  end
  return false
end

---@param file fanout.fs.File
local function leave_alone(file)
  if file:read(0, 1) == "" then
    file:remove()
  end
  file:close()
end

---Returns nothing if the files are in use, are not a download's, or would have too long a name.
---@param path string
---@param hashes boolean
---@return fanout.download.Part?
---@return fanout.Error?
function Part.open(path, hashes)
  local file, err = create_locked(path, { keep = ".part", sha256 = hashes })
  local notes_file
  if file then
    notes_file, err = create_locked(path, { keep = ".part.notes" })
  end
  if not (file and notes_file) then
    if file then
      leave_alone(file)
    end
    ---@cast err fanout.Error
    return nil, not UNAVAILABLE[err.code] and err or nil
  end
  local text = notes_file:read(0, LONGEST_NOTES)
  local identity, pieces, samples = notes.parse(text or "")
  local was_empty = file:read(0, 1) == ""
  if not (text and notes.is_ours(text)) then
    notes_file:close()
    return leave_alone(file)
  elseif not (was_empty or is_described(file, pieces, samples)) then
    -- A file that cannot be read just now may be the one that the notes describe.
    if text == "" or file:read(0, 1) then
      notes_file:remove()
    end
    notes_file:close()
    return file:close()
  end
  local self = setmetatable({
    file = file,
    was_empty = was_empty,
    identity = identity,
    pieces = pieces,
    notes = notes_file,
    notes_size = #text,
    unsaved = Ranges.new(),
    saved_at = fanout.now(),
    saving = false,
    sampled = not was_empty,
    epoch = 0,
  }, Part)
  if identity and text:sub(-1) ~= "\n" then
    self:append("\n")
  end
  return self, nil
end

---The pieces that are still as they were written. The last byte is left out if they may be the whole
---file, so that there is something to ask the server, whose answer says whether it still has that file.
---@return fanout.download.Ranges
function Part:intact()
  local found, size = Ranges.new(), assert(self.identity).size
  for _, piece in ipairs(self.pieces) do
    if found:gap(piece.from, piece.to) and has_piece(self.file, piece) then
      found:add(piece.from, piece.to)
    end
  end
  local only = #found.spans == 1 and found.spans[1]
  if only and only.from == 0 and only.to == (size or only.to) then
    found = Ranges.new()
    found:add(0, only.to - 1)
  end
  return found
end

---@private
---@param text string
---@return true?, fanout.Error?
function Part:append(text)
  self.notes_size = self.notes_size + #text
  return self.notes:write(text, self.notes_size - #text)
end

---Empties both files, for the bytes of another. The notes outlast the bytes that they describe.
---@param identity fanout.download.Identity
---@return true?, fanout.Error?
function Part:begin(identity)
  self.epoch, self.unsaved, self.notes_size, self.sampled = self.epoch + 1, Ranges.new(), 0, false
  local epoch = self.epoch
  local ok, err = self.file:truncate(0)
  if ok and epoch == self.epoch then
    ok, err = self.notes:truncate(0)
  end
  if ok and epoch == self.epoch then
    return self:append(notes.head(identity))
  end
  return ok, err
end

---Notes both ends of the first bytes before they are written, so that the file is known for a
---download's wherever the process is killed, and after damage to its only piece.
---@private
---@param offset number
---@param data string
---@return true?, fanout.Error?
function Part:sample(offset, data)
  local first, last = data:sub(1, SAMPLE_BYTES), data:sub(-SAMPLE_BYTES)
  self:append(notes.sample(offset, first) .. notes.sample(offset + #data - #last, last))
  return self.notes:flush()
end

---@param offset number
---@param data string
---@return true?, fanout.Error?
function Part:write(offset, data)
  local epoch = self.epoch
  if not self.sampled then
    local ok, err = self:sample(offset, data)
    if not ok or epoch ~= self.epoch then
      return ok, err
    end
    self.sampled = true
  end
  local ok, err = self.file:write(data, offset)
  if not ok or epoch ~= self.epoch then
    return ok, err
  end
  self.unsaved:add(offset, offset + #data)
  return self:save_if_due()
end

---Notes what has been written. If this is cut short, the next call notes it.
---@return true?, fanout.Error?
function Part:save()
  local epoch, due, lines = self.epoch, Ranges.new(), {}
  for _, span in ipairs(self.unsaved.spans) do
    due:add(span.from, span.to)
  end
  for index, span in ipairs(due.spans) do
    local sha256, err = self.file:sha256(span.from, span.to - span.from)
    if not sha256 then
      return nil, err
    end
    lines[index] = notes.line({ from = span.from, to = span.to, sha256 = sha256 })
  end
  if epoch ~= self.epoch then
    return true
  end
  local ok, err = self:append(table.concat(lines))
  local rest = Ranges.new()
  for _, span in ipairs(self.unsaved.spans) do
    for from, to in due:gaps(span.from, span.to) do
      rest:add(from, to)
    end
  end
  self.unsaved, self.saved_at = rest, fanout.now()
  return ok, err
end

---@return true?, fanout.Error?
function Part:save_if_due()
  local count = self.unsaved.count
  local due = count >= SAVE_BYTES or (count > 0 and fanout.now() >= self.saved_at + SAVE_SECONDS)
  if self.saving or not due then
    return true
  end
  self.saving = true
  local ok, err = self:save()
  self.saving = false
  return ok, err
end

---Leaves the files for a later call.
function Part:keep()
  self:save()
  self.notes:flush()
  if self.notes_size == 0 then
    self:remove()
  end
  self:close()
end

---Removes whichever of the files has not been committed.
function Part:remove()
  self.file:remove()
  self.notes:remove()
end

function Part:close()
  self.notes:close()
  self.file:close()
end

return Part
