-- starttls against a real Postgres, with just enough of its protocol to run a query.
local fanout = require("fanout")
local gateway = require("spec.support.gateway")
local kit = require("spec.support.kit")
local postgres = require("spec.io.support.postgres")
local process = require("spec.support.process")
local server = require("spec.support.server")

local TLS_REQUEST, VERSION_3 = "\4\210\22\47", "\0\3\0\0"

local function send(socket, tag, body)
  local size = #body + 4
  assert(socket:send(tag .. string.char(0, 0, math.floor(size / 256), size % 256) .. body))
end

-- Reads until the server is ready, and returns the one column of the last row.
local function read_answer(socket)
  local value
  repeat
    local tag, a, b, c, d = assert(socket:receive(5)):byte(1, 5)
    local body = assert(socket:receive(((a * 256 + b) * 256 + c) * 256 + d - 4))
    tag = string.char(tag)
    assert(tag ~= "E", body)
    value = tag == "D" and body:sub(7) or value
  until tag == "Z"
  return value
end

local function query(socket, sql)
  send(socket, "Q", sql .. "\0")
  return read_answer(socket)
end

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
    local socket = fanout.tcp()
    assert(socket:connect("127.0.0.1", database.port))
    send(socket, "", TLS_REQUEST)
    assert.equal("S", socket:receive(1))
    assert(socket:starttls(front.tls))
    send(socket, "", VERSION_3 .. "user\0app\0database\0postgres\0\0")
    read_answer(socket)
    return socket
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
