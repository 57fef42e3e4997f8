local Peer = require("spec.io.support.peer")
local isolated = require("spec.support.isolated")
local process = require("spec.support.process")
local resolver = require("spec.support.resolver")

describe("in a process of its own #standalone,", function()
  local peer, names
  lazy_setup(function()
    peer, names = Peer.start(), resolver.build()
  end)
  lazy_teardown(function()
    peer:stop()
    names.remove()
  end)

  it("sockets share the look-up of a name, and report an unknown one", function()
    local source = [[
      assert.equal(20, fanout.each(kit.range(20), function()
        return fanout.tcp():connect("200.found.test", port)
      end))
      assert.same({ nil, "host not found" }, { fanout.tcp():connect("unknown.test", port) })
    ]]
    isolated.run(source, { port = peer.port }, { env = names.env })
    assert.same({ "200.found.test", "unknown.test" }, names.take())
  end)

  it("look-ups that hang hold up neither an abort, nor files, nor the exit", function()
    local source = [[
      kit.fails("timeout", fanout.each(kit.range(8), function(index)
        return fanout.tcp():connect((600000 + index) .. ".found.test", port)
      end, { timeout = 0.05 }))
      assert.equal("", fanout.fs.read("/dev/null"))
    ]]
    isolated.run(source, { port = peer.port }, { env = names.env })
    names.take()
  end)

  it("abandoned look-ups neither pile up nor keep another name waiting", function()
    local source = [[
      local function threads()
        return tonumber(process.read("/proc/self/status"):match("Threads:%s*(%d+)"))
      end
      local most = 0
      fanout.each(kit.range(1500), function(index)
        local socket = fanout.tcp()
        socket:settimeout(0.01)
        assert.same({ nil, "timeout" }, { socket:connect((600000 + index) .. ".found.test", port) })
        most = math.max(most, threads())
      end, { limit = 64 })
      assert.is_true(most > 64 and most < 400)
      assert.equal(600, fanout.each(kit.range(600), function(index)
        local socket = fanout.tcp()
        assert(socket:connect(("0"):rep(index % 200) .. math.floor(index / 200) .. ".found.test", port))
        return socket:close()
      end, { timeout = 30 }))
    ]]
    isolated.run(source, { port = peer.port }, { env = names.env })
    names.take()
  end)

  it("a connect goes on to the next address when the first does not answer", function()
    local dir = process.tmpdir()
    finally(function()
      process.remove(dir)
    end)
    local library = dir .. "/addresses.so"
    local stub = "spec/io/support/two_addresses.c"
    process.check({ "cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, stub, "-ldl" })
    -- A listener whose queue is full drops what comes, as a dead route does.
    local source = [[
      local silent = assert(require("socket").bind("127.0.0.2", port, 0))
      assert(fanout.tcp():connect("127.0.0.2", port))
      local socket = fanout.tcp()
      socket:settimeout(20)
      assert(socket:connect("two.test", port))
      assert.equal("127.0.0.1", (socket:getpeername()))
      silent:close()
    ]]
    local env = { LD_PRELOAD = library, ASAN_OPTIONS = names.env.ASAN_OPTIONS }
    isolated.run(source, { port = peer.port }, { env = env })
  end)

  it("running out of descriptors is an error that passes #uninstrumented", function()
    local source = [[
      local fs, socket, held = fanout.fs, fanout.tcp(), {}
      assert(fs.read("/dev/null"))
      repeat
        local file = io.open("/dev/null")
        held[#held + 1] = file
      until not file
      assert.equal("EMFILE", kit.fails("io", fs.read("/dev/null")).code)
      assert.same({ nil, "too many open files" }, { socket:connect("127.0.0.1", port) })
      held[1]:close()
      assert.equal(1, socket:connect("127.0.0.1", port))
    ]]
    isolated.run(source, { port = peer.port }, { limits = "-n 64" })
  end)

  it("a finalizer may close a socket while its bytes are being taken", function()
    local source = [[
      local function on_collection(fn)
        if newproxy then
          getmetatable(newproxy(true)).__gc = fn
        else
          setmetatable({}, { __gc = fn })
        end
      end
      if _VERSION == "Lua 5.5" then
        collectgarbage("param", "pause", 0)
      else
        collectgarbage("setpause", 0)
      end
      local size = 5000
      for _ = 1, 20 do
        local socket = fanout.tcp()
        assert(socket:connect("127.0.0.1", port))
        socket:send("flood\n")
        on_collection(function() socket:close() end)
        repeat
          size = size + 1 -- an interned string would be no garbage
          local data, err = socket:receive(size)
          assert(err == "closed" or #data == size and not data:find("[^x]"))
        until err
      end
    ]]
    isolated.run(source, { port = peer.port })
  end)

  it("the state can close with files and sockets in use", function()
    local dir = process.tmpdir()
    process.check({ "mkfifo", dir .. "/fifo" })
    local source = [[
      local socket = fanout.tcp()
      assert(socket:connect("127.0.0.1", port))
      fanout.run(function()
        fanout.spawn(socket.receive, socket)
        fanout.spawn(fanout.fs.read, dir .. "/fifo")
        fanout.spawn(fanout.fs.write, dir .. "/file", ("x"):rep(5e7))
        fanout.yield()
        os.exit(0, true)
      end)
    ]]
    isolated.run(source, { port = peer.port, dir = dir })
    os.remove(dir .. "/file")
    assert.same({ "fifo" }, process.list(dir))
    process.remove(dir)
  end)
end)
