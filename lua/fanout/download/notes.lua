-- The text that says what a part file holds. docs/downloads.md has the format, which later releases
-- must go on reading.
local errors = require("fanout.download.errors")
local headers = require("fanout.download.headers")

local notes = {}

local FIRST_LINE = "fanout-part 1\n"

---Which file some bytes belong to.
---@class fanout.download.Identity
---@field file? string equal for two responses only if they are of one file; nil if nothing tells
---@field size? number
---@field source? string the fingerprint of the URL that was asked, unless `file` is a digest
---@field validator? string

---@class fanout.download.Piece: fanout.download.Span
---@field sha256 string

---@class fanout.download.Sample a few bytes that tell a download's part file from any other file
---@field from number
---@field length number
---@field fingerprint string

-- Small enough for every product to be exact in a float.
local HASHES = { { 65599, 2147483647 }, { 92821, 2147483629 }, { 131071, 2147483587 } }

---Stands for a URL in the notes, which must not hold its password or its query.
---@param text string
---@return string
function notes.fingerprint(text)
  local parts = {}
  for index, hash in ipairs(HASHES) do
    local sum, factor, modulus = 1, hash[1], hash[2]
    for position = 1, #text do
      sum = (sum * factor + text:byte(position)) % modulus
    end
    parts[index] = ("%08x"):format(sum)
  end
  return table.concat(parts)
end

---A new password does not make it another source, and a weak one could be guessed from its hash.
---@param url string
---@return string
function notes.source(url)
  return notes.fingerprint(errors.without_credentials(url))
end

---@param identity fanout.download.Identity
---@return string
function notes.head(identity)
  local lines = { FIRST_LINE }
  for _, name in ipairs({ "file", "size", "source", "validator" }) do
    local value = identity[name]
    if value then
      lines[#lines + 1] = (name == "size" and "%s %.0f\n" or "%s %s\n"):format(name, value)
    end
  end
  return table.concat(lines) .. "\n"
end

---@param piece fanout.download.Piece
---@return string
function notes.line(piece)
  return ("%.0f %.0f %s\n"):format(piece.from, piece.to - piece.from, piece.sha256)
end

---@param offset number
---@param bytes string
---@return string
function notes.sample(offset, bytes)
  return ("sample %.0f %d %s\n"):format(offset, #bytes, notes.fingerprint(bytes))
end

---Whether the text is notes of this version, or as much of their start as was written.
---@param text string
---@return boolean
function notes.is_ours(text)
  return text:sub(1, #FIRST_LINE) == FIRST_LINE:sub(1, #text)
end

---Reads notes, which may be anything. A line that is damaged or unfinished is passed over.
---@param text string
---@return fanout.download.Identity? identity nil unless they are notes of a version that we know
---@return fanout.download.Piece[] pieces
---@return fanout.download.Sample[] samples
function notes.parse(text)
  local blank = notes.is_ours(text) and text:find("\n\n", #FIRST_LINE, true)
  if not blank then
    return nil, {}, {}
  end
  local fields, pieces, samples = {}, {}, {}
  for line in text:sub(#FIRST_LINE + 1, blank):gmatch("[^\n]+") do
    local name, value = line:match("^(%l+) (%C+)$")
    fields[name or ""] = value
  end
  local size = headers.count(fields.size)
  for line in text:sub(blank + 2):gmatch("[^\n]+") do
    local offset, length, sha256 = line:match("^(%d+) (%d+) (%x+)$")
    local from, count = headers.count(offset), headers.count(length)
    if from and count and count > 0 and #sha256 == 64 and from + count <= (size or math.huge) then
      pieces[#pieces + 1] = { from = from, to = from + count, sha256 = sha256 }
    end
  end
  for offset, length, fingerprint in text:sub(blank):gmatch("\nsample (%d+) ([1-9]%d?%d?) (%x+)") do
    local from = headers.count(offset)
    samples[#samples + 1] = from
      and { from = from, length = tonumber(length), fingerprint = fingerprint }
  end
  return { file = fields.file, size = size, source = fields.source, validator = fields.validator },
    pieces,
    samples
end

return notes
