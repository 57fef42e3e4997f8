-- Puts one nginx worker through rounds of requests to a handler, with a scripted upstream and a
-- Redis behind it. After each round the worker must come to rest, with every stalled connection
-- closed as those two see it, and with nothing unexpected in its error log.
local cjson = require("cjson")
local client = require("spec.support.stress.client")
local gateway = require("spec.support.gateway")
local host = require("spec.support.resty.host")
local process = require("spec.support.process")
local redis = require("spec.support.redis")
local rounds = require("spec.support.stress.rounds")
local server = require("spec.support.server")

local worker = {}

-- What a download with `resume` leaves on purpose.
local KEPT = "resumed.part*"

local SERVER = [[
  set $upstream_port ${UPSTREAM};
  set $redis_port ${REDIS};
  set $tls_port ${TLS};
  set $ca_file ${CA_FILE};
  lua_check_client_abort on;
  location = /work { content_by_lua_block { require("${HANDLER}").serve() } }
  location = /small { content_by_lua_block { require("fanout").sleep(0.001) ngx.print("small") } }
  location = /dump {
    content_by_lua_block {
      local fanout, handler = require("fanout"), require("${HANDLER}")
      local counts = { fanout.stats(), handler.pool:stats(), handler.pending and handler.pending() }
      ngx.say(require("cjson").encode(counts))
      ngx.print(fanout.dump())
    }
  }
  location = /gauge {
    content_by_lua_block {
      local handler = require("${HANDLER}")
      local reading = require("spec.support.stress.gauge").read(handler.pool)
      reading.live = reading.live + math.abs(handler.pending and handler.pending() or 0)
      ngx.print(require("cjson").encode(reading))
    }
  }
]]

--- The job has `handler` (a module with `serve`, `pool` and perhaps `pending`), `width` and `check` as for `client.drive`,
--- `round()` to give a round's `next_request`, `total()` for the requests so far,
--- `expected_log`, and `report` for lines of progress.
function worker.run(job)
  local forever = { lifetime = 24 * 3600 }
  local upstream, store = server.start(forever), redis.start(nil, forever)
  local front = gateway.start(upstream, forever)
  local web = host.start({
    server = SERVER,
    vars = {
      UPSTREAM = upstream.port,
      REDIS = store.port,
      HANDLER = job.handler,
      TLS = front.ports.h1,
      CA_FILE = front.tls.ca_file,
    },
    lifetime = forever.lifetime,
  })
  local files = web.prefix .. "/files"
  process.check({ "mkdir", files })
  local ok, result = pcall(rounds.run, function()
    local before = job.total()
    client.drive(web.port, job.width, job.round(), job.check)
    local reading = process.wait_for("the worker to come to rest", function()
      local gauge = cjson.decode((host.get(web, "/gauge")))
      return gauge.live == 0 and gauge
    end)
    upstream:await("stalled", { open = 0 })
    process.wait_for("Redis to have no blocked client", function()
      return store:command("INFO", "clients"):find("blocked_clients:0")
    end)
    process.wait_for("the worker to have no child, and no unfinished file", function()
      return process.read(("/proc/%d/task/%d/children"):format(reading.pid, reading.pid)) == ""
        and process.check({ "find", files, "-name", "*.*", "!", "-name", KEPT, "-type", "f" })
          == ""
    end)
    host.check_log(web, job.expected_log)
    return job.total() - before, reading
  end, job.report)
  if not ok then
    result = result .. "\nstill live:\n" .. host.get(web, "/dump")
  end
  local clean, complaint = pcall(host.finish, web, job.expected_log)
  front:stop()
  upstream:stop()
  store:stop()
  if not (ok and clean) then
    error((ok and "" or result .. "\n") .. (complaint or ""), 0)
  end
  return result
end

return worker
