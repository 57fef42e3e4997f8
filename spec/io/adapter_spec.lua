-- The adapter changes modules for the whole process, so each spec runs in a process of its own.
local isolated = require("spec.support.isolated")
local redis = require("spec.support.redis")
local wire = require("spec.support.wire")

local INSTALL = [[require("fanout.compat").install("socket") local socket = require("socket") ]]

local function run(source, values, before)
  isolated.run((before or "") .. INSTALL .. source, values)
end

describe("the LuaSocket adapter", function()
  local site =
    wire.site({ setup = setup, teardown = teardown, before_each = before_each, tls = true })

  describe("with lua-redis", function()
    local store
    lazy_setup(function()
      store = redis.start()
    end)
    lazy_teardown(function()
      store:stop()
    end)

    local CONNECT = [[
      package.path = package.path .. ";/usr/share/lua/5.1/?.lua"
      local function connect() return require("redis").connect("127.0.0.1", port) end
    ]]

    it("lets one client wait while another works", function()
      local source = [[
        local results = assert(fanout.all({
          function() return connect():blpop("jobs", 20)[2] end,
          function() fanout.sleep(0.01) return connect():rpush("jobs", "first") end,
        }))
        assert.equal("first", results[1])
      ]]
      run(CONNECT .. source, { port = store.port })
    end)

    it("closes the connection of a command that timed out", function()
      local source = [[
        local client, observer = connect(), connect()
        kit.fails("timeout", fanout.timeout(0.05, client.blpop, client, "nothing", 0))
        process.wait_for("Redis to notice", function()
          return observer:info("clients").clients.blocked_clients == "0"
        end)
        kit.contains(kit.raises(client.ping, client), "closed")
      ]]
      run(CONNECT .. source, { port = store.port })
    end)
  end)

  describe("with socket.http", function()
    for _, scheme in ipairs({ "http", "https" }) do
      local function url(script)
        return site:url(script, scheme == "https" and "h1" or nil)
      end

      it("makes " .. scheme .. " requests side by side", function()
        local source = [[
          local request = require("socket.http").request
          local bodies = assert(fanout.all(kit.range(8), function(index)
            local body, status = request(url, ("%d"):format(index):rep(30000))
            return status == 200 and body
          end))
          assert.is_true(("8"):rep(30000) == bodies[8])
        ]]
        run(source, { url = url({ after = 8, echo = true }) })
        assert.equal(8, site:seen().peak)
      end)

      it("returns a cancelled " .. scheme .. " request as a failure, which still sticks", function()
        local source = [[
          local request, seen = require("socket.http").request, nil
          fanout.race({
            function()
              seen = { request(url) }
              seen.later = kit.raises(fanout.yield).kind
            end,
            function() return http.get(arrived) end,
          })
          assert.same({ nil, "cancelled", later = "cancelled" }, seen)
          assert(http.get(closed))
        ]]
        run(source, {
          url = url({ stall = "head" }),
          arrived = site.upstream:await_url(site.tag, { requests = 1 }),
          closed = site.upstream:await_url(site.tag, { open = 0 }),
        })
      end)
    end

    it("returns a refusal as LuaSocket does", function()
      local source = [[
        assert.same({ nil, "connection refused" }, { require("socket.http").request(url) })
      ]]
      run(source, { url = site:another({ refuse = true }).origin })
    end)

    it("verifies the chain and the name when ssl.https is asked to", function()
      local source = [[
        local function get(url, cafile)
          return select(2, require("ssl.https").request({ url = url, verify = "peer", cafile = cafile }))
        end
        assert.equal(200, get(good, ca))
        kit.contains(get(good), "certificate verify failed")
        kit.contains(get(misnamed, ca), "mismatch")
      ]]
      local ca = site.front.tls.ca_file
      run(source, { good = site:url({}, "h1"), misnamed = site:url({}, "misnamed"), ca = ca })
    end)
  end)

  local WRAPS = [[
    local ssl = require("ssl")
    local plain = assert(socket.connect("127.0.0.1", port))
    local context = assert(ssl.newcontext({
      mode = "client", protocol = "any", verify = { "peer" },
      cafile = keys .. "/ca.pem", certificate = keys .. "/client.pem", key = keys .. "/client.key",
    }))
    local secure = assert(ssl.wrap(plain, context))
    plain:close()
    assert(secure:send("GET / HTTP/1.0\r\n\r\n"))
    assert.equal("HTTP/1.1 200 Scripted", secure:receive())
    assert.is_true(secure:dohandshake())
    assert.is_true(secure:getpeerverification())
    assert.equal(process.read(keys .. "/server.pem"), secure:getpeercertificate():pem())
    assert.equal("ecdsa-with-SHA256", secure:getpeercertificate():getsignaturename())
    assert.near(os.time(), socket.gettime(), 5)
  ]]

  it("wraps a socket as LuaSec does", function()
    run(WRAPS, { port = site.front.ports.mutual, keys = site.front.keys })
  end)

  it("does so where neither library is installed", function()
    local uninstall = [[
      package.path, package.loaded.socket = "lua/?.lua;lua/?/init.lua", nil
    ]]
    local source = WRAPS .. "assert.is_nil(socket.udp)"
    run(source, { port = site.front.ports.mutual, keys = site.front.keys }, uninstall)
  end)

  it("sleeps on fanout's clock, and may be installed twice", function()
    run([[
      require("fanout.compat").install("socket")
      kit.run(function()
        fanout.all({ 100, 100 }, socket.sleep)
        assert.equal(100, kit.elapsed())
        kit.fails("timeout", fanout.timeout(1, socket.sleep, 100))
      end)
    ]])
  end)

  it("leaves servers and select to LuaSocket", function()
    run([[
      local listener = assert(socket.bind("127.0.0.1", 0))
      local client = assert(socket.connect4("127.0.0.1", (select(2, listener:getsockname()))))
      assert(assert(listener:accept()):send("hello\n"))
      assert.equal(client, socket.select({ client }, nil, 20)[1])
      assert.equal("hello", client:receive())
      assert.matches("^tcp{client}", tostring(client))
      assert.is_nil((socket.tcp6():connect(listener:getsockname())))
    ]])
  end)
end)
