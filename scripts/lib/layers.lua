-- Checks that the code keeps to the layers of docs/design.md: `layers.lua OBJECT_FOLDER`, from the
-- top of a tree. Calls between C files are read from their objects' symbols.

local LAYERS = {
  { "base" },
  { "bind" },
  { "sched" },
  { "signal" },
  { "task" },
  { "group" },
  { "debug" },
  { "host", "json", "tls" },
  { "io" },
  { "http" },
  { "module.c" },
}
local LONGEST_CIRCLE = 9
local POLICIES = "lua/fanout/policy lua/fanout/cluster* lua/fanout/download*"
local LINUX_ONLY = "^epoll_ ^eventfd ^timerfd_ ^signalfd ^pidfd_ ^memfd_ ^inotify_ ^ppoll ^prctl "
  .. "^syscall ^clone ^accept4 ^close_range ^fallocate ^sync_file_range ^renameat2 ^malloc_trim"

local objects = assert(arg[1], "usage: layers.lua OBJECT_FOLDER")
local faults = {}

local function fault(format, ...)
  faults[#faults + 1] = format:format(...)
end

---@return string[]
local function lines_of(command)
  local pipe, lines = assert(io.popen(command)), {}
  for line in pipe:lines() do
    lines[#lines + 1] = line
  end
  assert(pipe:close(), command)
  return lines
end

local function text_of(path)
  local file = assert(io.open(path))
  local text = file:read("a")
  file:close()
  return text
end

local rank = {}
for index, names in ipairs(LAYERS) do
  for _, name in ipairs(names) do
    rank[name] = index
  end
end

---@param from string a path below csrc, as is `to`
local function check_direction(from, to, how)
  local upper, lower = from:match("^[^/]*"), to:match("^[^/]*")
  if not rank[upper] then
    fault("csrc/%s is in no layer", from)
  elseif upper ~= lower and rank[lower] and rank[lower] >= rank[upper] then
    fault("csrc/%s %s csrc/%s, which is not in a layer below it", from, how, to)
  end
end

local sources = {}
for _, path in ipairs(lines_of("cd csrc && find * -name '*.[ch]' -o -name '*.cpp' | sort")) do
  sources[#sources + 1] = not path:find("%.h$") and path or nil
  for included in text_of("csrc/" .. path):gmatch('#include "([^"]+)"') do
    check_direction(path, included, "includes")
  end
end

local definer, wanted, calls = {}, {}, {}
for _, path in ipairs(sources) do
  wanted[path], calls[path] = {}, {}
  for _, line in ipairs(lines_of(("nm -gP '%s/%s.o'"):format(objects, path))) do
    local symbol, kind = line:match("^(%S+) (%a)")
    if kind == "U" then
      table.insert(wanted[path], symbol)
    elseif symbol and symbol:find("^fo_") then
      definer[symbol] = path
    end
  end
end

for _, path in ipairs(sources) do
  for _, symbol in ipairs(wanted[path]) do
    if definer[symbol] then
      calls[path][definer[symbol]] = true
      check_direction(path, definer[symbol], "uses " .. symbol .. " of")
    end
    for pattern in LINUX_ONLY:gmatch("%S+") do
      if symbol:find(pattern) and path ~= "base/sys.c" then
        fault("csrc/%s calls %s, which only Linux has, outside base/sys", path, symbol)
      end
    end
  end
end

local function reach(path, found)
  for callee in pairs(calls[path]) do
    if not found[callee] then
      found[callee] = true
      reach(callee, found)
    end
  end
  return found
end

local reaches = {}
for _, path in ipairs(sources) do
  reaches[path] = reach(path, {})
end
for _, path in ipairs(sources) do
  local circle, joins = {}, false
  for _, other in ipairs(sources) do
    if reaches[path][other] and reaches[other][path] then
      circle[#circle + 1] = other
      joins = joins or other:match("^.*/") ~= path:match("^.*/")
    end
  end
  if circle[1] == path and (joins or #circle > LONGEST_CIRCLE) then
    local why = joins and "joins two folders" or ("has more than %d files"):format(LONGEST_CIRCLE)
    fault("a circle %s: %s", why, table.concat(circle, " "))
  end
end

for _, path in ipairs(lines_of("find " .. POLICIES .. " -name '*.lua' | sort")) do
  for name in text_of(path):gmatch("[\"'](fanout%.[%w_.]+)[\"']") do
    if name == "fanout.core" or name:find("^fanout%.internal") or name:find("^fanout%.http%.") then
      fault("%s is a policy, but requires the private module %s", path, name)
    end
  end
end

for _, line in ipairs(faults) do
  print(line)
end
os.exit(#faults == 0)
