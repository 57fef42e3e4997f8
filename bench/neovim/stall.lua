-- Runs in Neovim: keeps 200 requests in flight, and prints the longest time, in milliseconds, that
-- the editor's loop was held meanwhile.
local vim = rawget(_G, "vim")
local uv = vim.uv or vim.loop
local fanout = require("fanout")
local http = require("fanout.http")

local IN_FLIGHT = 200

local origin, count = assert(os.getenv("ORIGIN")), tonumber(os.getenv("COUNT"))
local options = { tls = { ca_file = os.getenv("CA_FILE") } }

require("fanout.luv").attach(uv)

local urls = {}
for index = 1, count do
  urls[index] = origin .. "/item/" .. index
end

local function fetch(url)
  return assert(vim.startswith(assert(http.get(url, options)).body, url))
end

local longest, last = 0, nil

-- As a key press does, each beat waits for the loop and then for the editor's own queue.
local function beat()
  local now = uv.hrtime()
  longest, last = math.max(longest, now - (last or now)), now
end

local heart = uv.new_timer()
heart:start(1, 1, vim.schedule_wrap(beat))

fanout.detach(function()
  repeat
    fanout.sleep(0.01)
  until last
  longest = 0
  local ok, done = pcall(fanout.each, urls, fetch, { limit = IN_FLIGHT })
  beat()
  heart:close()
  io.stdout:write(ok and done == count and longest / 1e6 or tostring(done), "\n")
  vim.cmd("qall!")
end)
