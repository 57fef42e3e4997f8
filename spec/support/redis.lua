-- A real Redis on a free loopback port, which keeps nothing on disk.
--
--   local store = redis.start()        -- or redis.start({ "--maxclients", 20 })
--   store.host, store.port
--   store:command("GET", "key")        -- what redis-cli prints, without the last newline
--   store:stop()                       -- store:stop("KILL") for a crash
--   store:restart()                    -- empty, on the same port, whether stopped or not
--   store.process:signal("STOP")       -- a store that accepts and never answers, until "CONT"

local process = require("spec.support.process")

local redis = {}

local Store = {}
Store.__index = Store

-- `opts` are those of process.start.
function redis.start(arguments, opts)
  local store = { host = "127.0.0.1", port = process.free_port(), arguments = arguments or {} }
  store.opts = opts
  return setmetatable(store, Store):restart()
end

function Store:command(...)
  return (process.check({ "redis-cli", "-h", self.host, "-p", self.port, ... }):gsub("\n$", ""))
end

function Store:stop(signal)
  if self.process then
    self.process:stop(signal)
  end
end

function Store:restart()
  self:stop()
  local command = { "redis-server", "--bind", self.host, "--port", self.port, "--save", "" }
  for _, argument in ipairs(self.arguments) do
    table.insert(command, argument)
  end
  self.process = process.start(command, self.opts):wait_port(self.port)
  return self
end

return redis
