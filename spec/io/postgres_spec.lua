-- starttls against a real Postgres.
local fanout = require("fanout")
local gateway = require("spec.support.gateway")
local kit = require("spec.support.kit")
local postgres = require("spec.io.support.postgres")
local process = require("spec.support.process")
local server = require("spec.support.server")
local wire = require("spec.io.support.postgres_wire")

local query = wire.query

describe("Postgres over TLS", function()
  local upstream, front, database
  lazy_setup(function()
    upstream = server.start()
    front = gateway.start(upstream)
    database = postgres.start(front.keys)
  end)
  lazy_teardown(function()
    database:stop()
    front:stop()
    upstream:stop()
  end)

  local function connect()
    return wire.connect(database.port, front.tls)
  end

  local function await_count(condition, count)
    process.wait_for(count .. " sessions where " .. condition, function()
      fanout.sleep(0.01)
      return database:query("select count(*) from pg_stat_activity where " .. condition) == count
    end)
  end

  it("runs 16 queries at once", function()
    local holder = connect()
    query(holder, "select pg_advisory_lock(1)")
    local answers = fanout.run(function()
      fanout.spawn(function()
        await_count("wait_event = 'advisory'", "16")
        holder:close()
      end)
      return fanout.all(kit.range(16), function(index)
        local socket = connect()
        query(socket, "select pg_advisory_lock_shared(1)")
        local sql =
          "select ssl || repeat('%d', 50000) from pg_stat_ssl where pid = pg_backend_pid()"
        return query(socket, sql:format(index)), socket:close()
      end)
    end)
    for index = 1, 16 do
      assert.is_true("true" .. tostring(index):rep(50000) == answers[index])
    end
  end)

  it("stops a cancelled query, if it was told to watch the connection", function()
    local socket = connect()
    query(socket, "set client_connection_check_interval = 100")
    fanout.race({
      function()
        return query(socket, "select pg_sleep(600)")
      end,
      function()
        await_count("wait_event = 'PgSleep'", "1")
      end,
    })
    assert.equal(-1, socket:getfd())
    await_count("wait_event = 'PgSleep'", "0")
  end)
end)
