-- One line of a list as people save it.

local NO_BREAK_SPACE = "\194\160" -- which comes along with text that is copied from a web page

---@param line string
---@param from integer
---@return integer length of the space that starts there, or 0
local function space_at(line, from)
  local byte = line:byte(from) or 0
  if byte == 32 or (byte >= 9 and byte <= 13) then
    return 1
  end
  return byte == 194 and line:sub(from, from + 1) == NO_BREAK_SPACE and 2 or 0
end

---A name may start with "#" too, as "#1234" does, and must not be lost.
---@param text string
---@return boolean
local function is_comment(text)
  return text:sub(1, 1) == "#"
    and (text == "#" or text:find("^#[#%s]") ~= nil or text:find("://", 1, true) ~= nil)
end

---@param line string
---@return string? item without the space around it; nil for a blank line or a comment
return function(line)
  local first, last = 1, #line
  while space_at(line, first) > 0 do
    first = first + space_at(line, first)
  end
  while last > first and (space_at(line, last) == 1 or space_at(line, last - 1) == 2) do
    last = last - (space_at(line, last) == 1 and 1 or 2)
  end
  local text = line:sub(first, last)
  return text ~= "" and not is_comment(text) and text or nil
end
