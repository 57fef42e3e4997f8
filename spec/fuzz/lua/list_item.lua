-- A line of a list loses only the space around it, unless it is a comment.
local list_item = require("fanout.list_item")

local NO_BREAK_SPACE = "\194\160"

local function visible(text)
  return (text:gsub(NO_BREAK_SPACE, " "):gsub("[ \t-\r]", ""))
end

return function(line)
  local item = list_item(line)
  if item then
    assert(line:find(item, 1, true) and visible(item) == visible(line))
    assert(list_item(item) == item and not item:find("^[ \t-\r]") and not item:find("[ \t-\r]$"))
  else
    assert(visible(line) == "" or visible(line):find("^#"))
  end
  assert(list_item(" " .. NO_BREAK_SPACE .. line .. "\t" .. NO_BREAK_SPACE) == item)
end
