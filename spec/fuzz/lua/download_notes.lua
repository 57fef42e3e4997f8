-- Any text is no notes, or else gives pieces inside the file, which can be written and read again.
local notes = require("fanout.download.notes")

local function write(identity, pieces)
  local lines = { notes.head(identity) }
  for _, piece in ipairs(pieces) do
    assert(0 <= piece.from and piece.from < piece.to and piece.to <= (identity.size or 2 ^ 53))
    assert(#piece.sha256 == 64)
    lines[#lines + 1] = notes.line(piece)
  end
  return table.concat(lines)
end

return function(input)
  local identity, pieces, samples = notes.parse(input)
  for _, sample in ipairs(samples) do
    assert(identity and sample.from < 2 ^ 53 and sample.length > 0 and sample.length < 1000)
  end
  if identity then
    local text = write(identity, pieces)
    assert(write(notes.parse(text)) == text)
  else
    assert(#pieces == 0)
  end
end
