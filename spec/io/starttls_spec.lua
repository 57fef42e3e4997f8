local fanout = require("fanout")
local gateway = require("spec.support.gateway")
local isolated = require("spec.support.isolated")
local kit = require("spec.support.kit")
local process = require("spec.support.process")
local server = require("spec.support.server")

describe("starttls", function()
  local upstream, front, peer, port, socket
  lazy_setup(function()
    upstream = server.start()
    front = gateway.start(upstream)
    peer =
      process.start({ process.SYSTEM_LUA, "-E", "spec/io/support/tls_peer_main.lua", front.keys })
    port = peer:wait_for("the peer's port", function()
      return (peer:output() or ""):match("^(%d+)\n")
    end)
  end)
  lazy_teardown(function()
    peer:stop()
    front:stop()
    upstream:stop()
  end)
  after_each(function()
    socket = socket and socket:close() and nil
  end)

  local function open(order, certificate)
    socket = socket or fanout.tcp()
    socket:close()
    socket:settimeout(20)
    assert(socket:connect("127.0.0.1", port))
    assert(socket:send((certificate or "server") .. " " .. order .. "\n"))
    assert.equal("go", socket:receive())
    return socket
  end

  local function secure(order)
    assert.same({ 1 }, { open(order):starttls(front.tls) })
    return socket
  end

  local function refused(text, ok, err)
    assert.is_nil(ok)
    kit.contains(err, text)
    assert.same({ nil, "closed", 0 }, { socket:send("a password") })
  end

  it("carries on a plain conversation under TLS", function()
    assert.equal(8, secure("echo"):send("one\ntwo\n"))
    assert.same({ "one", "two\n" }, { socket:receive(), socket:receive(4) })
  end)

  it("sends in one task while another receives", function()
    local data = server.bytes(10000000)
    secure("echo")
    local results = assert(fanout.all({
      function()
        return socket:send(data)
      end,
      function()
        return socket:receive(#data)
      end,
    }))
    assert.is_true(#data == results[1] and data == results[2])
  end)

  it("goes on from where a send timed out, and announces its end", function()
    local data, first, timeouts = ("x"):rep(20000000), 1, 0
    secure("count"):settimeout(0)
    repeat
      local sent, err, reached = socket:send(data, first)
      first, timeouts = (sent or reached) + 1, timeouts + (err == "timeout" and 1 or 0)
      socket:settimeout(0.002)
    until err ~= "timeout"
    socket:settimeout(20)
    assert(socket:shutdown("send"))
    assert.same({ "whole 20000000", true }, { socket:receive(), timeouts > 0 })
  end)

  local function await_delivery(size)
    peer:wait_for("the data", function()
      return fanout.sleep(0.005) and peer:output():find(" " .. size .. "\n")
    end, 10)
    kit.contains(peer:output(), "whole " .. size)
  end

  it("delivers all that it sent before close, though it never read", function()
    for _, size in ipairs({ 100, 1000000, 8000000 }) do
      assert(secure("sink"):send(("x"):rep(size)))
      socket:close()
      await_delivery(size)
    end
  end)

  it("does so when the script ends right after that #standalone", function()
    local source = [[
      local socket = fanout.tcp()
      assert(socket:connect("127.0.0.1", port) and socket:send("server sink\n") and socket:receive())
      assert(socket:starttls({ verify = false }) and socket:send(("x"):rep(999999)))
      socket:close()
    ]]
    isolated.run(source, { port = port })
    await_delivery(999999)
  end)

  it("refuses an unknown authority by default, and closes", function()
    refused("certificate verify failed", open("tell"):starttls())
    refused("certificate verify failed", open("tell"):starttls({ ca_file = front.other_ca_file }))
  end)

  it("refuses a certificate for another host", function()
    refused("mismatch", open("tell", "misnamed"):starttls(front.tls))
    local opts = { ca_file = front.tls.ca_file, server_name = "elsewhere.test" }
    refused("mismatch", open("tell"):starttls(opts))
  end)

  it("asks for server_name and checks it, but never asks for an address", function()
    for name, asked in pairs({ ["elsewhere.test."] = "elsewhere.test", [false] = "nil" }) do
      assert(open("name", "misnamed"):starttls({ ca_file = front.tls.ca_file, server_name = name }))
      assert.equal(asked, socket:receive())
    end
    assert.equal("nil", secure("name"):receive())
  end)

  it("checks nothing with verify = false", function()
    assert(open("tell", "misnamed"):starttls({ verify = false }))
    assert.equal("the text", socket:receive("*a"))
  end)

  it("presents a client certificate, from files or as text", function()
    local ca, cert, key = front.tls.ca_file, front.cert_file, front.key_file
    for _, opts in ipairs({
      { ca_file = ca, cert_file = cert, key_file = key },
      { ca = process.read(ca), cert = process.read(cert), key = process.read(key) },
    }) do
      assert(open("mutual"):starttls(opts))
      assert.equal("the text", socket:receive("*a"))
    end
    kit.contains(select(2, secure("mutual"):receive()), "certificate required")
  end)

  it("names a file that it cannot use", function()
    refused("absent.pem", open("tell"):starttls({ ca_file = front.keys .. "/absent.pem" }))
  end)

  it("does not take a cut connection for the end of the data", function()
    assert.same({ nil, "closed", "the text" }, { secure("cut"):receive("*a") })
  end)

  it("does not take plain bytes from before the handshake for the server's", function()
    refused("before the TLS handshake", open("inject"):starttls(front.tls))
    assert.same({ nil, "closed", "" }, { socket:receive() })
  end)

  it("fails against a server that does not speak TLS", function()
    socket = fanout.tcp()
    assert(socket:connect("127.0.0.1", front.nginx.port))
    refused("TLS failed", socket:starttls(front.tls))
  end)

  it("closes when the handshake times out or is cancelled", function()
    open("stall"):settimeout(0.02)
    refused("timeout", socket:starttls(front.tls))
    refused("timeout", fanout.timeout(0.02, socket.starttls, open("stall"), front.tls))
    refused("closed", socket:starttls(front.tls))
  end)

  it("gives the peer's certificate", function()
    assert.is_nil((open("tell"):peer_certificate()))
    assert.same(
      { process.read(front.keys .. "/server.pem"), "ecdsa-with-SHA256" },
      { secure("tell"):peer_certificate() }
    )
  end)

  it("makes many handshakes at once", function()
    local function get()
      local client = fanout.tcp()
      assert(client:connect("127.0.0.1", front.ports.h1))
      assert(client:starttls(front.tls))
      assert(client:send("GET / HTTP/1.0\r\n\r\n"))
      assert.equal("HTTP/1.1 200 Scripted", client:receive())
      return client:close()
    end
    assert.equal(60, fanout.each(kit.range(60), get))
  end)

  it("trusts what the HTTP client trusts by default #standalone", function()
    local source = [[
      local socket = fanout.tcp()
      assert(socket:connect("127.0.0.1", port))
      assert(socket:starttls())
      assert(http.get("https://127.0.0.1:" .. port))
    ]]
    local env = { SSL_CERT_FILE = front.tls.ca_file, CURL_CA_BUNDLE = false }
    isolated.run(source, { port = front.ports.h1 }, { env = env })
  end)

  it("raises for misuse", function()
    open("echo")
    for text, opts in pairs({
      cafile = { cafile = "x" },
      ["tls.verify"] = { verify = "no" },
      ["server_name must be"] = { server_name = "" },
    }) do
      kit.misuse(function()
        socket:starttls(opts)
      end, text)
    end
    assert(socket:starttls(front.tls))
    kit.misuse(function()
      socket:starttls(front.tls)
    end, "TLS already")
  end)
end)
