local Peer = require("spec.io.support.peer")
local fanout = require("fanout")
local kit = require("spec.support.kit")
local process = require("spec.support.process")
local server = require("spec.support.server")

-- Blocks until the kernel holds this many bytes for the socket.
local function await_queue(socket, size)
  local row = (":%04X %%x+:%%x+ 01 %%x+:%08X"):format(select(2, socket:getsockname()), size)
  process.wait_for(size .. " bytes", function()
    return process.read("/proc/net/tcp"):find(row)
  end)
end

describe("tcp", function()
  local peer
  lazy_setup(function()
    peer = Peer.start()
  end)
  lazy_teardown(function()
    peer:stop()
  end)
  after_each(function()
    peer:await(0)
  end)

  describe("returns what LuaSocket does", function()
    local function compare(name, order, text, calls)
      it(name, function()
        local function results(new)
          local socket, all = peer:open(order, text, new), {}
          for index, call in ipairs(calls) do
            all[index] = { socket[call[1]](socket, kit.unpack(call, 2, 4)) }
          end
          socket:close()
          return all
        end
        assert.same(results(require("socket").tcp), results(fanout.tcp))
      end)
    end
    local R = "receive"

    compare("for lines", "tell", "a\r\n\nb\rc\0\nrest", { { R }, { R, "*l" }, { R }, { R }, { R } })
    compare("for counts", "tell", "ab\r\ncde", { { R, 0 }, { R, 4 }, { R, "1" }, { R, 9 } })
    compare("for all that is left", "tell", "a\r\nb", { { R, 1 }, { R, "*a" }, { R, "*a" } })
    compare("for bytes that come one by one", "drip", "one\r\ntwo", { { R }, { R, 3 } })
    compare("for prefixes", "tell", "a\nbcdef", {
      { R, "*l", ">" },
      { R, 3, ">" },
      { R, 1, ">>" },
      { R, 9, ">" },
    })
    compare("for timeouts", "say", "a\npart", {
      { R },
      { "settimeout", 0.01 },
      { R },
      { R, 1, "part" },
      { "settimeout", 0 },
      { R, "*a" },
    })
    compare("for parts of a string", "echo", "", {
      { "send", "abcdef", 2, 3 },
      { "send", "abcdef", -2 },
      { "send", "abcdef", 0, 99 },
      { "send", "abcdef", 5, 2 },
      { "send", "" },
      { "send", 12 },
      { R, 12 },
    })
    compare("for options and closing", "echo", "", {
      { "setoption", "keepalive", true },
      { "setoption", "tcp-nodelay", false },
      { "setoption", "linger", { on = true, timeout = 0 } },
      { "close" },
      { "close" },
      { R },
      { "send", "x" },
    })
    compare("for what it knows of itself", "say", "ab\ncd", {
      { "getpeername" },
      { "getfamily" },
      { "gettimeout" },
      { "settimeout", 5 },
      { "settimeout", 7, "t" },
      { "gettimeout" },
      { "setoption", "keepalive", true },
      { "getoption", "keepalive" },
      { "setoption", "tcp-keepcnt", 4 },
      { "getoption", "tcp-keepcnt" },
      { "getoption", "linger" },
      { R },
      { "dirty" },
      { R, 2 },
      { "dirty" },
      { "close" },
      { "getfd" },
    })
    compare("for a half-closed socket", "echo", "", { { "shutdown", "send" }, { R } })
    compare("for a reset", "reset", "", { { R } })
  end)

  it("reports a refused connection, and can connect afterwards", function()
    local socket = fanout.tcp()
    assert.same({ nil, "connection refused" }, { socket:connect(peer.host, process.free_port()) })
    assert.same({ nil, "host not found" }, { socket:connect(peer.host .. "\0x", peer.port) })
    assert.equal(1, socket:setoption("keepalive", true))
    assert.equal(1, socket:connect(peer.host, tostring(peer.port)))
    assert.same({ nil, "already connected" }, { socket:connect(peer.host, peer.port) })
    socket:close()
  end)

  it("counts the bytes each way", function()
    local socket = peer:open("echo")
    socket:setstats(10, 100, 50)
    socket:send("..one\r\ntwo", 3)
    socket:receive()
    local received, sent, age = socket:getstats()
    assert.same({ 15, 108, true }, { received, sent, age >= 50 and age < 100 })
    socket:close()
  end)

  it("connects from the address that it was bound to", function()
    local socket, port = fanout.tcp(), process.free_port()
    assert.same({ nil, "host not found" }, { socket:bind("nowhere", 0) })
    assert(socket:bind("::1", 0))
    assert.is_nil((socket:connect(peer.host, peer.port)))
    assert(socket:setoption("reuseaddr", true))
    assert(socket:bind("127.0.0.2", port))
    assert(socket:connect(peer.host, peer.port))
    assert.same({ "127.0.0.2", port, "inet" }, { socket:getsockname() })
    socket:close()
  end)

  it("connects over IPv6", function()
    local other = Peer.start("::1")
    local socket = other:open("tell", "six\n")
    assert.equal("six", socket:receive())
    socket:close()
    other:stop()
  end)

  it("times out, or is cancelled, while connecting", function()
    local upstream = server.start()
    finally(function()
      upstream:stop()
    end)
    local port, socket = upstream:listen({ full = true }), fanout.tcp()
    kit.fails("timeout", fanout.timeout(0.01, socket.connect, socket, "127.0.0.1", port))
    socket:settimeout(0.01)
    assert.same({ nil, "timeout" }, { socket:connect("127.0.0.1", port) })
  end)

  it("sends in one task while another receives", function()
    local socket, data = peer:open("echo"), server.bytes(20000000)
    local results = assert(fanout.all({
      function()
        return socket:send(data)
      end,
      function()
        return socket:receive(#data)
      end,
    }))
    assert.equal(#data, results[1])
    assert.is_true(data == results[2])
    socket:close()
  end)

  it("says how far a send got before its timeout", function()
    local socket, data = peer:open("deaf"), ("x"):rep(30000000)
    socket:settimeout(0.02)
    local sent, err, reached = socket:send(data)
    assert.same({ nil, "timeout" }, { sent, err })
    assert.is_true(reached > 0 and reached < #data)
    socket:close()
  end)

  it("does not time out on what has come already", function()
    local socket, data = fanout.tcp(), ("x"):rep(50000)
    socket:settimeout(0)
    assert(socket:connect(peer.host, peer.port))
    socket:settimeout(20)
    assert(socket:send("echo\n" .. data))
    await_queue(socket, #data)
    socket:settimeout(0)
    assert.is_true(data == socket:receive(#data))
    socket:close()
  end)

  it("does not take a reset that a send has met for the end of the data", function()
    local socket = peer:open("cut", "part")
    process.wait_for("the reset", function()
      return not socket:send("x")
    end)
    assert.same({ nil, "closed", "part" }, { socket:receive("*a") })
    socket:close()
  end)

  it("survives sending to a peer that has gone", function()
    local socket = peer:open("tell", "bye\n")
    assert.equal("bye\n", socket:receive("*a"))
    process.wait_for("the send to fail", function()
      return not socket:send("x")
    end)
    assert.same({ nil, "closed", 0 }, { socket:send("x") })
    socket:close()
  end)

  it("refuses a line past the limit, and closes", function()
    local line, err = peer:open("flood"):receive()
    assert.is_nil(line)
    kit.contains(err, "16 MiB")
  end)

  it("lets a deadline pass while the peer is always ready", function()
    local socket = peer:open("flood")
    kit.fails(
      "timeout",
      fanout.timeout(0.02, function()
        while socket:receive(0) do
          socket:receive(1)
        end
      end)
    )
  end)

  it("closes when a receive is cancelled", function()
    local socket = peer:open("echo")
    kit.fails("timeout", fanout.timeout(0.01, socket.receive, socket))
    assert.same({ nil, "closed", 0 }, { socket:send("x") })
  end)

  it("closes when its task was cancelled between a request and the reply", function()
    local socket, stop = peer:open("echo"), fanout.controller()
    kit.fails(
      "aborted",
      fanout.with(stop.signal, function()
        socket:send("meant for the first task\n")
        stop:abort()
        socket:receive()
      end)
    )
    assert.same({ nil, "closed", "" }, { socket:receive() })
  end)

  describe("after a sender was cancelled while it waited on something else", function()
    local function abandon(socket)
      local stop = fanout.controller()
      fanout.with(stop.signal, function()
        socket:send("meant for the first task\n")
        stop:abort()
        fanout.sleep(60)
      end)
      return socket
    end

    it("does not give the reply to the next request", function()
      local socket = abandon(peer:open("echo"))
      socket:send("second\n")
      assert.same({ nil, "closed", "" }, { socket:receive() })
    end)

    it("does not give it the rest of a reply, but spares one that was read whole", function()
      for reply, expected in pairs({ ["a1\na2\n"] = "closed", ["a1\n"] = "second" }) do
        local socket, stop = peer:open("echo"), fanout.controller()
        fanout.with(stop.signal, function()
          socket:send(reply)
          socket:receive()
          stop:abort()
          fanout.sleep(60)
        end)
        socket:send("second\n")
        local line, err = socket:receive()
        assert.equal(expected, line or err)
        socket:close()
      end
    end)

    it("lets a cleanup read the reply, and goes on", function()
      local socket = abandon(peer:open("echo"))
      assert.equal("meant for the first task", socket:receive())
      socket:send("second\n")
      assert.equal("second", socket:receive())
      socket:close()
    end)

    it("stays open if nothing is ever read", function()
      local socket = abandon(peer:open("echo"))
      assert.same({ 1, 1 }, { socket:send("x"), socket:send("y") })
      socket:close()
    end)

    it("stays open if a task of its own does the reading", function()
      local socket = peer:open("echo")
      fanout.all({ "receive", "send" }, function(method)
        return socket[method](socket, method == "send" and "first\n" or nil)
      end)
      abandon(socket):send("third\n")
      assert.same({ "meant for the first task", "third" }, { socket:receive(), socket:receive() })
      socket:close()
    end)
  end)

  it("outlives the task that opened it", function()
    local socket
    fanout.run(function()
      socket = peer:open("echo")
      return nil, "failed"
    end)
    socket:send("still here\n")
    assert.equal("still here", socket:receive())
    socket:close()
  end)

  it("raises for a second reader, and leaves the first alone", function()
    local socket = peer:open("echo")
    assert(fanout.run(function()
      local first = fanout.spawn(socket.receive, socket)
      fanout.yield()
      kit.misuse(function()
        socket:receive()
      end, "another task is reading")
      socket:send("yours\n")
      assert.equal("yours", first:wait())
      return socket:close()
    end))
  end)

  it("wakes a reader when another task closes it", function()
    local socket = peer:open("echo")
    local outcomes = fanout.all_settled({ "receive", "close" }, function(method)
      return socket[method](socket)
    end)
    assert.equal("closed", outcomes[1].reason)
  end)

  it("closes when it is collected", function()
    local sockets = { peer:open("echo") }
    peer:await(#sockets)
    sockets[1] = nil
    kit.memory()
  end)

  it("is not inherited by a child process", function()
    local socket = peer:open("echo")
    local child = process.start({ "sleep", "60" })
    socket:close()
    peer:await(0)
    child:stop()
  end)

  it("raises for misuse", function()
    local socket = fanout.tcp()
    for text, call in pairs({
      ["the host"] = { "connect", {}, 80 },
      ["the port"] = { "connect", "127.0.0.1", 65536 },
      ["the data"] = { "send", {} },
      ["a position"] = { "send", "x", 0 / 0 },
      ["the pattern"] = { "receive", -1 },
      ["the prefix"] = { "receive", 1, {} },
      ["the timeout"] = { "settimeout", 0 / 0 },
      ["the mode"] = { "settimeout", 1, "x" },
      ["unknown option"] = { "setoption", "fast", true },
      ["a boolean"] = { "setoption", "keepalive", "yes" },
    }) do
      kit.misuse(function()
        socket[call[1]](socket, call[2], call[3])
      end, text)
    end
    kit.misuse(function()
      socket.close(io.stdout)
    end, "self")
  end)

  it("raises when the constructor is given an address", function()
    kit.misuse(function()
      fanout.tcp("127.0.0.1", 1)
    end, "socket:connect")
  end)
end)
