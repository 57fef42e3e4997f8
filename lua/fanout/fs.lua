-- Files, read and written off the event loop.
local native = require("fanout.internal.engine").fs

local fs = {}

---Returns the whole file. Further arguments are ignored, so it serves as a mapper.
---@type fun(path: string): string?, fanout.Error?
fs.read = native.read

---Replaces the file in one step: readers see the old contents or the new, never a part.
---@type fun(path: string, data: string): true?, fanout.Error?
fs.write = native.write

---Iterates over a file's lines, without their endings. The first pull opens the file. A failed pull
---returns `nil, err`, except to a `for` loop, which would take that for the end: there it raises.
---@param path string
---@return fun(): string?, fanout.Error? iterator
---@return nil
---@return nil
---@return userdata closer closes the file when a Lua 5.4 loop is left early
function fs.lines(path)
  local reader = native.reader(path)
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
        native.fill(reader)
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

return fs
