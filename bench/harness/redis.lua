-- A Redis on the server's core, which stops with the scope that started it.

local nginx = require("bench.harness.nginx")
local process = require("bench.harness.process")

local redis = {}

---@return integer port
function redis.start()
  local port = nginx.free_port()
  -- stylua: ignore
  local server = process.start({
    "prlimit", "--nofile=16384", "redis-server", "--bind", "127.0.0.1", "--port", port,
    "--save", "", "--tcp-backlog", 4096, "--dir", process.scratch,
  }, process.server_cpu)
  server:await(function()
    return table.concat(server.output):find("Ready to accept")
  end)
  return port
end

return redis
