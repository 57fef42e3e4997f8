-- Fetches every URL in a file, a few at a time, and prints one line of JSON for each as it ends.
-- Neither the list nor a body is ever held whole, so memory stays flat. Exits with 1 if any failed.
--
--   lua examples/bulk_fetch.lua urls.txt [LIMIT] > results.jsonl

local cjson = require("cjson")
local fanout = require("fanout")
local fs = require("fanout.fs")
local http = require("fanout.http")

local path, limit = arg[1], tonumber(arg[2] or 16)
if not path or not limit or limit < 1 or limit % 1 ~= 0 then
  io.stderr:write("usage: bulk_fetch.lua URL_FILE [LIMIT]\n")
  os.exit(2)
end

---Like `fs.lines`, but a lone CR ends a line too.
---@return fun(): string?, any
local function lines()
  local next_line, next_part = fs.lines(path), function() end
  return function()
    local part = next_part()
    if part then
      return part
    end
    local line, err = next_line()
    if not line then
      return nil, err
    end
    next_part = (line .. "\r"):gmatch("([^\r]*)\r")
    return next_part()
  end
end

---Iterates over the file's URLs, past byte-order marks, padding, blank lines and # comments.
---@return fun(): { line: integer, url: string }?, any
local function entries()
  local next_line, number = lines(), 0
  return function()
    while true do
      local line, err = next_line()
      if not line then
        return nil, err
      end
      number = number + 1
      local url = line:gsub("^\239\187\191", ""):match("%S.*")
      if url and url:sub(1, 1) ~= "#" then
        return { line = number, url = url:match(".*%S") }
      end
    end
  end
end

---@param entry { url: string }
local function fetch(entry)
  local res, err = http.get(entry.url, { stream = true, timeout = 60 })
  if not res then
    return nil, err
  end
  local bytes = 0
  while true do
    local chunk, read_error = res:read()
    if read_error then
      return nil, read_error
    elseif not chunk then
      return { ok = true, status = res.status, bytes = bytes }
    end
    bytes = bytes + #chunk
  end
end

---@param result table
---@param entry { line: integer, url: string }
local function report(result, _, entry)
  result.line, result.url = entry.line, entry.url:gsub("//[^/?#]*@", "//", 1)
  -- Escaped as in a URL, bytes in any encoding leave the line valid JSON.
  local json = cjson.encode(result):gsub("[\128-\255]", function(byte)
    return ("%%%02X"):format(byte:byte())
  end)
  assert(io.stdout:write(json, "\n"))
  assert(io.stdout:flush())
end

local failures = 0
local fetched, err = fanout.each(entries(), fetch, {
  limit = limit,
  on_result = report,
  on_failure = function(failure, key, entry)
    failures = failures + 1
    local message = tostring(failure)
    report(
      { ok = false, error = failure.kind, status = failure.status, message = message },
      key,
      entry
    )
  end,
})
if not fetched then
  io.stderr:write("bulk_fetch: ", tostring(err), "\n")
  os.exit(2)
end
os.exit(failures == 0 and 0 or 1)
