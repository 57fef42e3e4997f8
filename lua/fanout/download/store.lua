-- Where a download's bytes go. Bytes that are not known to be of one file are kept apart, as copies,
-- each in a file of its own. The first copy to be complete and right replaces the path. With
-- `resume`, the part file holds whichever copy has the most.
--
-- A failure of the disk is kept in `error`, and ends the download.
local Part = require("fanout.download.part")
local Ranges = require("fanout.download.ranges")
local fanout = require("fanout")
local fs = require("fanout.fs")

local BLOCK = 1024 * 1024
local CLEAR_LEAD = 2 * BLOCK -- that takes the part file from a copy which is still growing

---@class fanout.download.Copy: fanout.download.Identity
---@field have fanout.download.Ranges
---@field transfers fanout.download.Transfer[] all that have been given it
---@field writers integer those of them that are running
---@field resumed? boolean it began with bytes from an earlier call
---@field unsized? boolean its size was not known until it ended
---@field dropped? boolean
---@field storage? fanout.fs.File
---@field settling? fanout.Future while `storage` is being opened or changed

---@class fanout.download.Store
---@field copies fanout.download.Copy[]
---@field error? fanout.Error
---@field part? fanout.download.Part
---@field private path string
---@field private hashes boolean
---@field private spare? fanout.fs.File
---@field private in_part? fanout.download.Copy
---@field private part_is_worthless? boolean
local Store = {}
Store.__index = Store

---@param path string
---@param hashes boolean whether a copy's digest will be asked for
---@return fanout.download.Store
function Store.new(path, hashes)
  return setmetatable({ path = path, hashes = hashes, copies = {} }, Store)
end

---Passes on the result of a call on a file, and keeps its error.
---@generic T
---@param value T
---@param err fanout.Error?
---@return T
function Store:checked(value, err)
  self.error = self.error or err
  return value
end

---@param identity fanout.download.Identity
---@return fanout.download.Copy
function Store:add(identity)
  local copy = identity --[[@as fanout.download.Copy]]
  copy.have, copy.transfers, copy.writers = Ranges.new(), {}, 0
  self.copies[#self.copies + 1] = copy
  return copy
end

---Opens a file before anything is asked for, so that nothing is fetched for a path that cannot be
---written. Returns the copy that an earlier call left, if it is `wanted`.
---@param resume boolean?
---@param wanted fun(identity: fanout.download.Identity): boolean
---@return fanout.download.Copy?
function Store:open(resume, wanted)
  local part = resume and self:checked(Part.open(self.path, self.hashes)) or nil
  self.part = part
  if not part then
    self.spare = self:checked(fs.create(self.path, { sha256 = self.hashes }))
    return nil
  end
  self.part_is_worthless = part.was_empty
  local identity = part.identity
  local have = identity and wanted(identity) and part:intact()
  if not (identity and have and have.count > 0) then
    return nil
  end
  local copy = self:add(identity)
  copy.have, copy.resumed, copy.storage, self.in_part = have, true, part.file, copy
  return copy
end

---@param copy fanout.download.Copy
function Store:drop(copy)
  for index, other in ipairs(self.copies) do
    if other == copy then
      table.remove(self.copies, index)
    end
  end
  copy.dropped = true
  if copy == self.in_part then
    self.in_part, self.part_is_worthless = nil, true
  end
  if copy.storage and not copy.settling and copy.storage ~= (self.part and self.part.file) then
    copy.storage:close()
  end
end

---@private
---@param copy fanout.download.Copy
---@return boolean
function Store:deserves_part(copy)
  local holder = self.in_part
  if not self.part or holder == copy then
    return false
  end
  return not holder
    or copy.have.count > holder.have.count + (holder.writers > 0 and CLEAR_LEAD or 0)
end

---@private
---@param copy fanout.download.Copy
function Store:move_to_part(copy)
  local part, old = assert(self.part), copy.storage
  if self.in_part then
    self:drop(self.in_part)
  end
  self.in_part, self.part_is_worthless = copy, false
  self:checked(part:begin(copy))
  for _, span in ipairs(copy.have.spans) do
    for offset = span.from, span.to - 1, BLOCK do
      local data = self:checked(assert(old):read(offset, math.min(BLOCK, span.to - offset)))
      if data and not copy.dropped then
        self:checked(part:write(offset, data))
      end
    end
  end
  copy.storage = part.file
  if old then
    old:close()
  end
end

---Returns the copy's file once it can be used, or nil if the copy was dropped or the disk failed.
---@param copy fanout.download.Copy
---@return fanout.fs.File?
function Store:storage(copy)
  while copy.settling do
    copy.settling:wait()
  end
  local moves = self:deserves_part(copy)
  if not (copy.dropped or self.error) and (moves or not copy.storage) then
    local settling = fanout.future()
    copy.settling = settling
    if moves then
      self:move_to_part(copy)
    else
      copy.storage, self.spare = self.spare, nil
      copy.storage = copy.storage or self:checked(fs.create(self.path, { sha256 = self.hashes }))
    end
    copy.settling = nil
    settling:resolve()
    if copy.dropped then
      self:drop(copy)
    end
  end
  return not (copy.dropped or self.error) and copy.storage or nil
end

---Writes the bytes that the copy lacks, and adds them to `written`.
---@param copy fanout.download.Copy
---@param offset number
---@param data string
---@param written fanout.download.Ranges
function Store:write(copy, offset, data, written)
  while copy.have:gap(offset, offset + #data) do
    local file = self:storage(copy)
    local from, to = copy.have:gap(offset, offset + #data)
    if not (file and from and to) then
      return
    end
    copy.have:add(from, to)
    written:add(from, to)
    local piece = to - from == #data and data or data:sub(from - offset + 1, to - offset)
    local ok, err
    if copy == self.in_part then
      ok, err = self.part:write(from, piece)
    else
      ok, err = file:write(piece, from)
    end
    if not copy.dropped then
      self:checked(ok, err)
    end
  end
end

---The file of a copy that has all its bytes.
---@param copy fanout.download.Copy
---@return fanout.fs.File?
function Store:whole(copy)
  local file = self:storage(copy)
  if file and (copy.resumed or copy.have.count > copy.size) then
    self:checked(file:truncate(copy.size))
  end
  return file
end

---After a failure: leaves in the part file what a later call can use.
function Store:suspend()
  if self.part and self.part_is_worthless then
    self.part:remove()
  elseif self.part then
    self.part:keep()
  end
end

---After a success: puts the copy in place, if there is one, and removes the part file.
---@param copy fanout.download.Copy?
function Store:commit(copy)
  if copy then
    self:checked(assert(copy.storage):commit())
  end
  if self.part and not self.error then
    fanout.shield(self.part.remove, self.part)
  end
end

function Store:close()
  for _, copy in ipairs(self.copies) do
    if copy.storage then
      copy.storage:close()
    end
  end
  if self.spare then
    self.spare:close()
  end
  if self.part then
    self.part:close()
  end
end

return Store
