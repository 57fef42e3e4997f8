-- An nginx that loads the fanout under test, as seen from outside: a quick client, and the
-- check that its error log holds nothing unexpected.
local nginx = require("spec.support.nginx")
local process = require("spec.support.process")
local socket = require("socket")

local host = {}

-- Longer than any spec waits, and shorter than the minute that stands for "never" in many.
local PATIENCE = 55

--- Takes the options of `nginx.start`.
function host.start(options)
  options.lua = { path = package.path, cpath = package.cpath }
  options.sanitize = true
  options.main = "env PATH;\n" .. (options.main or "")
  local web = nginx.start(options)
  web.log_checked = 0
  return web
end

--- Sends a request without waiting, and returns a function that waits for its body and status.
--- When no answer comes, the body says why and the status is 0.
function host.send(web, path)
  local client = assert(socket.connect("127.0.0.1", web.port))
  client:settimeout(PATIENCE)
  assert(client:send(("GET %s HTTP/1.0\r\n\r\n"):format(path)))
  return function()
    local line, err = client:receive()
    local status, length = line and tonumber(line:match(" (%d+)")), nil
    while line and line ~= "" do
      length = tonumber(line:match("^Content%-Length: (%d+)")) or length
      line, err = client:receive()
    end
    local body = length == 0 and "" or nil
    if line and not body then
      body, err = client:receive(length or "*a")
    end
    client:close()
    return body or "no answer: " .. err, body and status or 0
  end
end

function host.get(web, path)
  return host.send(web, path)()
end

local function contains_any(entry, texts)
  for _, text in ipairs(texts) do
    if entry:find(text, 1, true) then
      return true
    end
  end
  return false
end

--- Raises unless each entry logged since the last check contains one of the `expected` texts.
--- A worker's crash is such an entry.
function host.check_log(web, expected)
  local log = web:error_log()
  local fresh = log:sub(web.log_checked + 1):gsub("\n(%d+/%d+/%d+ %d+:)", "\0%1")
  web.log_checked = #log
  for entry in fresh:gmatch("%Z+") do
    if not contains_any(entry, expected or {}) then
      error("unexpected in nginx's error log: " .. entry, 0)
    end
  end
end

--- Lets nginx exit gracefully, which it must do with success and a clean log.
function host.finish(web, expected)
  local exited, status = pcall(web.quit, web)
  web:stop()
  host.check_log(web, expected)
  assert(exited and status == 0, "nginx did not exit cleanly: " .. tostring(status))
end

function host.descriptors(pid)
  return #process.list(("/proc/%d/fd"):format(pid))
end

return host
