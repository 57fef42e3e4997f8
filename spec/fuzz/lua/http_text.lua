-- A body's lines and events must not depend on how it was cut into chunks.
local text = require("fanout.http.text")

-- Bytes from 0xF8 on stand for the words that the fuzzer would be slow to find.
local WORDS = { "data", "data: ", "event:", "id:", "\r\n", "\n\n", "\r", "\239\187\191" }

local function all(take, input, size)
  local state, at, found = text.new(), 1, {}
  local function fetch()
    at = at + size
    return at - size <= #input and input:sub(at - size, at - 1) or nil
  end
  local function next_item()
    return take(state, fetch)
  end
  for item in next_item do
    found[#found + 1] = type(item) == "table"
        and ("%q%q%q"):format(item.event, item.data, item.id or "")
      or item
  end
  return table.concat(found, "\n"), #found
end

return function(input)
  input = input:gsub("[\248-\255]", function(byte)
    return WORDS[byte:byte() - 247]
  end)
  for _, take in ipairs({ text.line, text.event }) do
    local whole, count = all(take, input, #input + 1)
    for size = 1, 3 do
      local cut, cut_count = all(take, input, size)
      assert(cut == whole and cut_count == count)
    end
  end
end
