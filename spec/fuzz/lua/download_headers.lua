-- The headers that decide whether bytes may be joined. Each line is tried as each of them.
local headers = require("fanout.download.headers")

local function check_ranges(line)
  local from, to, size = headers.content_range(line)
  assert(not from or (0 <= from and from < to and to <= size and size < 2 ^ 53))
  size = headers.unsatisfied_size(line)
  assert(not size or (not from and 0 <= size and size < 2 ^ 53))
end

local function date(seconds)
  return os.date("!%a, %d %b %Y %H:%M:%S GMT", seconds)
end

-- The C library's calendar must agree on when a minute has passed, over the end of any day.
local function check_calendar(line)
  local day = 0
  for place = 1, #line do
    day = (day * 256 + line:byte(place)) % 200003
  end
  local modified = day * 86400 + 86370
  for age = 59, 60 do
    local fields = { ["last-modified"] = date(modified), date = date(modified + age) }
    assert((headers.strong_validator(fields) ~= nil) == (age == 60), fields.date)
  end
end

return function(input)
  local previous
  for line in input:gmatch("[^\n]+") do
    check_ranges(line)
    check_calendar(line)
    -- A validator goes into the notes, and into an If-Range.
    for _, fields in ipairs({ { etag = line }, { ["last-modified"] = line, date = previous } }) do
      local validator = headers.strong_validator(fields)
      assert(not validator or (validator == line and not line:find("%c") and not line:find("^W/")))
    end
    previous = line
  end
end
