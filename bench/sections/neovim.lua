-- How long a headless Neovim is held while it has 200 requests in flight, from a cold start.

local origin = require("bench.harness.origin")
local process = require("bench.harness.process")
local report = require("bench.harness.report")
local sample = require("bench.harness.sample")

local ROUNDS, REQUESTS, MOST_MS = 5, 4000, 20
local COLUMNS = "%-44s %7s %-9s %s"
local HEADING = "Milliseconds for which the editor was held, at the longest\n"
  .. COLUMNS:format("job", "ours", "target", "result")

---@param settings bench.Settings
return function(settings)
  local server
  for _, scheme in ipairs({ "http", "https" }) do
    local job = "200 requests in flight in Neovim, " .. scheme
    if report.wanted(settings, job) then
      server = server or origin.start()
      local editor = { name = "Neovim" }
      function editor.run()
        -- stylua: ignore
        return process.run({
          "env", "LUA_PATH=lua/?.lua;lua/?/init.lua;;", "LUA_CPATH=build/luajit-release/?.so;;",
          "ORIGIN=" .. (scheme == "https" and server.https or server.url),
          "CA_FILE=" .. server.ca_file,
          "COUNT=" .. math.max(400, math.floor(REQUESTS * settings.scale)),
          "XDG_CACHE_HOME=" .. process.scratch,
          "nvim", "--headless", "--clean", "-n", "-c", "luafile bench/neovim/stall.lua",
        }, process.client_cpu)
      end
      sample(job, { editor }, settings.rounds or ROUNDS)
      local held = editor.median
      local verdict = not held and "failed" or held <= MOST_MS and "met" or "missed"
      report.row(
        HEADING,
        COLUMNS:format(job, report.figure(held), "<= " .. MOST_MS, verdict),
        verdict
      )
    end
  end
end
