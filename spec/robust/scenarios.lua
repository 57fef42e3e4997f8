-- Small programs that between them use every part of fanout, and check their own results. Each is
-- given `show`, which returns its argument after letting the trial see it or interfere. They run in
-- embed.c, in a folder of their own.
local fanout = require("fanout")
local fs = require("fanout.fs")
local http = require("fanout.http")
local json = require("fanout.json")
local testing = require("fanout.testing")

local ORIGIN = "http://127.0.0.1:" .. host.port
local FILE = tostring(host):match("%x+$") -- two states share the folder

local scenarios = {}

local function echo(...)
  fanout.yield()
  return ...
end

local function stall()
  return fanout.sleep(1000)
end

-- The call must have failed in just this way; anything else is passed on.
local function fails(kind, _, err)
  assert(fanout.is_error(err, kind), err)
end

function scenarios.tasks(show)
  fanout.run(function()
    local child, idler = show(fanout.spawn(echo, 1, 2, 3, {})), show(fanout.spawn(stall))
    local raiser = show(fanout.spawn(error, "planned"))
    assert(select(2, pcall(raiser.wait, raiser)) == "planned")
    assert(select("#", child:wait()) == 4)
    show(fanout.dump())
    idler:abort("enough")
    fails("aborted", idler:wait())
    assert(show(fanout.detach(echo, 5)):wait() == 5)
    fails("timeout", fanout.timeout(0, stall))
    assert(fanout.shield(echo, 6) == 6)
  end)
end

function scenarios.defer(show)
  local ran = 0
  local _, err = fanout.run(function()
    for _ = 1, 3 do
      fanout.defer(function()
        ran = ran + echo(show(1))
      end)
    end
    show(fanout.spawn(function()
      fanout.defer(echo)
      stall()
    end))
    echo()
    return nil, "planned"
  end)
  assert(ran == 3 and err == "planned", err)
end

function scenarios.futures(show)
  fanout.run(function()
    local good, bad = show(fanout.future()), show(fanout.future())
    fails("timeout", good:wait({ timeout = 0 }))
    show(fanout.spawn(function()
      good:resolve(1, 2, 3)
      bad:reject("planned")
    end))
    assert(fanout.all({ good, show(fanout.spawn(echo, 2)) })[2] == 2)
    assert(select(2, bad:wait()) == "planned")
    fails("deadlock", pcall(good.wait, show(fanout.future())))
  end)
end

function scenarios.combinators(show)
  local function entry(item)
    return echo(show(item))
  end
  local function refuse(item)
    return nil, "no " .. show(item)
  end
  assert(#assert(fanout.all({ 1, 2, 3, 4 }, entry, { limit = 2, on_progress = show })) == 4)
  assert(assert(fanout.all({ a = 1, b = 2 }, entry)).b == 2)
  assert(fanout.all_settled({ echo, error })[2].status == "rejected")
  assert(fanout.race({ stall, fanout.yield }))
  fails("aggregate", fanout.any({ 1, 2, 3 }, refuse, { stagger = 1 }))
  assert(#assert(fanout.some(2, { 1, 2, 3 }, entry)) == 2)
  assert(select(2, fanout.all_settled({ stall, stall }, { limit = 1, timeout = 0 })))
end

function scenarios.each(show)
  local letters, seen = ("abcde"):gmatch("."), 0
  local function note(value)
    seen = seen + #echo(show(value))
  end
  local count = fanout.each(function()
    return echo(show(letters()))
  end, function(letter)
    return echo(letter ~= "c" and letter or nil, "x")
  end, { limit = 2, ordered = true, on_result = note, on_failure = note })
  assert(count == 4 and seen == 5)
end

function scenarios.growing_list(show)
  local queue = show({ 1 })
  local count = fanout.each(queue, function(item)
    fanout.defer(echo, { timeout = 1000 })
    queue[#queue + 1] = echo(show(item)) < 3 and item + 1 or nil
  end)
  assert(count == 3)
end

function scenarios.pools(show)
  local pool = show(fanout.pool({ limit = 2, rate = 1e6 }))
  assert(fanout.all({ 1, 2, 3 }, function(item)
    return item == 1 and pool:map({ 1, 2, 3 }, echo) or pool:run(echo, show(item))
  end))
  pool:resize(1)
  fails("deadlock", pcall(pool.run, pool, pool.run, pool, echo))
  assert(pool:stats().active == 0)
end

function scenarios.changing_pools(show)
  testing.run(function()
    local pool = show(fanout.pool({ limit = 2 }))
    pool:pause(1)
    show(fanout.spawn(pool.resize, pool, { limit = 3, rate = 10 }))
    assert(#assert(pool:map({ 1, 2, 3, 4 }, show)) == 4)
    local adaptive = show(fanout.pool({ limit = 8, adaptive = true }))
    local overload = fanout.error("status", "planned", { status = 429, retry_after = 1 })
    assert(fanout.all_settled({ 1, 2, 3, 4 }, function(item)
      return echo(show(item) ~= 2, overload)
    end, { limit = adaptive })[2].reason == overload)
    assert(pool:stats().active == 0 and adaptive:stats().active == 0)
  end)
end

function scenarios.channels(show)
  fanout.run(function()
    local direct, buffered = show(fanout.channel()), show(fanout.channel(2))
    show(fanout.spawn(function()
      for item = 1, 4 do
        assert(direct:send(show({ item })))
      end
      direct:close()
    end))
    show(fanout.spawn(function()
      local count, err = fanout.each(direct, function(box)
        return buffered:send(show(box[1]))
      end, { limit = 2 })
      buffered:close(count and "planned" or err)
    end))
    local sum = 0
    local _, err = pcall(function()
      for item in show(buffered:items()) do
        sum = sum + show(item)
      end
    end)
    assert(sum == 10 and err == "planned", err)
    fails("closed", direct:send(1))
    local idle = show(fanout.channel(math.huge))
    fails("timeout", idle:receive({ timeout = 0 }))
    assert(idle:send("left behind"))
  end)
end

function scenarios.context(show)
  local key = show(fanout.context("default"))
  assert(key:with(show({ "value" }), fanout.timeout, 1000, function()
    fanout.defer(function()
      assert(show(key:get())[1] == "value")
    end)
    assert(show(fanout.deadline()) <= 1000)
    return show(fanout.detach(key.get, key)):wait()[1] == "value"
  end))
  assert(key:get() == "default")
end

function scenarios.singleflight(show)
  local runs = 0
  local shared = fanout.singleflight(function(key)
    runs = runs + 1
    return key == "stalled" and stall() or echo(show(key))
  end)
  assert(assert(fanout.all({ "a", "a", "b" }, shared))[2] == "a" and runs == 2)
  fails("timeout", fanout.timeout(0.001, shared, "stalled"))
end

function scenarios.json(show)
  local text = '{"id":123456789012345678901,"list":[1.5,[],{"a":null}],"text":"\\ud83d\\n%s"}'
  text = show(text:format(("long "):rep(1000)))
  local value = assert(json.decode(text))
  assert(tostring(show(value.id)) == "123456789012345678901")
  assert(assert(json.decode(text, { first = "/list/0" })).first == 1.5)
  value.raw = show(assert(json.raw("[true]")))
  value.counted = setmetatable({ 1, 2 }, {
    __len = function()
      return show(2)
    end,
  })
  local again = assert(json.decode(json.encode(value)))
  assert(again.id == value.id and again.text == value.text and again.raw[1] and #again.counted == 2)
  fails("invalid", json.decode(text:sub(1, -2)))
  fails("invalid", pcall(json.encode, { list = { 0 / 0 } }))
end

function scenarios.signals(show)
  fanout.run(function()
    local controller, heard = show(fanout.controller()), {}
    local sources = {
      controller.signal,
      show(fanout.signal.timeout(1000)),
      show(fanout.signal.current()),
      show(fanout.signal.os("SIGUSR2")),
    }
    local signal = show(fanout.signal.any(sources))
    signal:on_abort(function(reason)
      heard[1] = show(reason)
    end)
    show(signal:on_abort(error))()
    show(fanout.spawn(controller.abort, controller, "planned"))
    fails("aborted", fanout.with(signal, stall))
    fails("timeout", show(fanout.signal.timeout(0)):wait())
    assert(heard[1] == "planned")
  end)
end

function scenarios.policies(show)
  testing.run(function()
    testing.http({
      [ORIGIN .. "/a/*"] = { status = 503 },
      [ORIGIN .. "/b/*"] = { body = "b", delay = 1 },
    })
    local mirrors, breaker = fanout.mirrors({ ORIGIN .. "/a", ORIGIN .. "/b" }), fanout.breaker()
    assert(assert(breaker:run(mirrors.get, mirrors, show("/x"))).body == "b")
    fails(
      "status",
      fanout.retry(function()
        return http.get(show(ORIGIN .. "/a/x"))
      end, { attempts = 2 })
    )
  end)
end

function scenarios.changing_policies(show)
  testing.run(function()
    local breaker = show(fanout.breaker({ failures = 1, ratio = 0.5, on_change = show }))
    fails("timeout", fanout.timeout(1, breaker.run, breaker, fanout.excuse, stall))
    assert(breaker:state() == "closed" and show(fanout.queued()) == 0)
    fails("timeout", fanout.timeout(1, breaker.run, breaker, stall))
    assert(breaker:state() == "open")
    local mirrors = show(fanout.mirrors({ "a", "b" }, { spread = true }))
    show(fanout.spawn(mirrors.update, mirrors, { "b", "c" }))
    assert(#assert(fanout.all({ 1, 2, 3 }, function()
      return mirrors:call(echo)
    end)) == 3)
  end)
end

function scenarios.trace(show)
  assert(fanout.trace(FILE, fanout.all, { "/status=200" }, function(path)
    return http.get(ORIGIN .. show(path))
  end))
end

function scenarios.get(show)
  assert(assert(http.get(ORIGIN .. "/hops=1")).body == "ok")
  assert(fanout.all({ 1, 2 }, function(item)
    return http.post(
      ORIGIN .. "/echo=true",
      { body = "text", headers = { ["x-item"] = show(item) }, query = { a = 1 }, verify = show }
    )
  end))
  fails("status", http.get(ORIGIN .. "/status=500"))
  fails("timeout", http.get(ORIGIN .. "/stall=head", { timeout = 0.001 }))
end

-- With `http.get` itself as the mapper, an entry has no coroutine.
function scenarios.mapper(show)
  local urls = { ORIGIN .. "/hops=1", ORIGIN .. "/size=70000" }
  assert(#assert(fanout.all(urls, http.get, { on_progress = show }))[2].body == 70000)
  local opts = { on_progress = show }
  fails("status", fanout.all({ ORIGIN .. "/stall=head", ORIGIN .. "/status=500" }, http.get, opts))
end

function scenarios.decoding(show)
  -- '{"a":[1]}' in gzip, and then in zlib's format, which is what "deflate" means.
  for coding, bytes in pairs({
    gzip = "%1F%8B%08%00%00%00%00%00%02%03%AB%56%4A%54%B2%8A%36%8C%AD%05%00%5A%46%9C%BB%09%00%00%00",
    deflate = "%78%9C%AB%56%4A%54%B2%8A%36%8C%AD%05%00%0D%37%02%C1",
  }) do
    local url = ("%s/headers=Content-Encoding%%3A%s,body=%s"):format(ORIGIN, coding, bytes)
    local res = show(assert(http.get(url, { raw_headers = true })))
    assert(assert(res:json({ first = "/a/0" })).first == 1 and res.raw_headers)
    fanout.run(function()
      assert(assert(show(assert(http.get(url, { stream = true }))):read()):find("^{"))
    end)
  end
end

function scenarios.routes(show)
  local address = "127.0.0.1:" .. host.port
  local url = assert(http.resolve("http://b\195\188cher.test/a", show("/status=200")))
  assert(assert(http.get(url, { connect_to = address })).peer == address)
  assert(http.redact(assert(http.join(ORIGIN, show("/a?key=1")))):find("key=***", 1, true))
  local secure = "https://" .. address
  fails("tls", http.get(secure, { tls = { ca = show("not PEM") } }))
  fails("timeout", http.get(secure, { tls = { verify = false }, timeout = 0.005 }))
end

function scenarios.stream(show)
  fanout.run(function()
    local res, size = show(assert(http.get(ORIGIN .. "/size=1000000", { stream = true }))), 0
    show(assert(http.get(ORIGIN .. "/size=1000,stall=body", { stream = true })))
    repeat
      local chunk, err = res:read()
      assert(not err, err)
      size = size + #show(chunk or "")
    until not chunk
    assert(size == 1000000)
  end)
end

function scenarios.upload(show)
  local url, pieces = ORIGIN .. "/echo=true", ("abc"):gmatch(".")
  local function reader()
    return echo(show(pieces()))
  end
  assert(assert(http.post(url, { body = reader })).body == "abc")
  assert(fs.write(FILE, "text"))
  assert(assert(http.put(url, { file = FILE })).body == "text")
  local parts = { { name = "a", value = show("one") }, { name = "b", file = FILE } }
  assert(assert(http.post(url, { multipart = parts })).body:find("one.*text"))
  local _, err = http.post(url, {
    body = function()
      return nil, show("planned")
    end,
  })
  assert(err == "planned", err)
end

function scenarios.hooks(show)
  local calls = 0
  local client = show(http.client({
    cookies = true,
    on_request = function(request)
      request.headers["x-hook"] = echo(show("1"))
    end,
    on_done = function()
      calls = calls + 1
      show(calls)
    end,
  }))
  assert(assert(client:get(ORIGIN .. "/hops=1,headers=Set-Cookie%3Aa%3Db")).timings.first_byte)
  fails("timeout", fanout.timeout(0.001, client.get, client, ORIGIN .. "/stall=head"))
  fanout.run(function()
    show(assert(client:get(ORIGIN .. "/size=1000,stall=body", { stream = true })))
  end)
  assert(calls == 3)
end

function scenarios.iterators(show)
  local pool = show(fanout.pool(1))
  fanout.run(function()
    for method, expected in pairs({ chunks = "data:a\n\n", lines = "data:a", events = "a" }) do
      local url, seen = ORIGIN .. "/body=data%3Aa%0A%0A", ""
      local res = show(assert(pool:run(http.get, url, { stream = true })))
      for item in res[method](res) do
        seen = seen .. show(item.data or item)
      end
      assert(seen == expected)
    end
  end)
  assert(pool:stats().active == 0)
end

function scenarios.resume(show)
  assert(fs.write(FILE, ("x"):rep(1000)))
  local opts = { resume = true, sha256 = assert(fs.sha256(FILE)), on_progress = show }
  local body = "/body=" .. ("x"):rep(1000)
  os.remove(FILE)
  fails("network", http.download(ORIGIN .. body .. ",close=body", FILE, opts))
  local mirrors = show(fanout.mirrors({ ORIGIN .. "/status=404", ORIGIN .. body }))
  assert(mirrors:download("/file", FILE, opts))
  assert(#assert(fs.read(FILE)) == 1000)
end

-- One mirror is slow and the other is cut, so the file is joined from pieces.
function scenarios.split(show)
  local content = "0123456789"
  local function reply(pause, cut)
    return function(request)
      local from, last = (request.headers.range or "0-"):match("(%d+)%-(%d*)")
      from, last = tonumber(from), tonumber(last) or #content - 1
      local chunks = {}
      for place = from + 1, last + 1 do
        chunks[#chunks + 1] = { delay = pause, body = content:sub(place, place) }
      end
      chunks[4] = cut and chunks[4] and { error = "network" } or chunks[4]
      local range = request.headers.range and ("bytes %d-%d/%d"):format(from, last, #content)
      local headers = { ["Content-Length"] = last - from + 1, ["Content-Range"] = range }
      return { status = range and 206 or 200, headers = headers, chunks = show(chunks) }
    end
  end
  assert(fs.write(FILE, content))
  local opts = { sha256 = assert(fs.sha256(FILE)) }
  testing.run(function()
    testing.http({ [ORIGIN .. "/a/*"] = reply(5), [ORIGIN .. "/b/*"] = reply(0.1, true) })
    local mirrors = show(fanout.mirrors({ ORIGIN .. "/a", ORIGIN .. "/b" }))
    assert(#assert(mirrors:download("/file", FILE, opts)).attempts > 2)
  end)
end

function scenarios.download(show)
  assert(http.download(ORIGIN .. "/size=100000", FILE, { on_progress = show, verify = show }))
  fails("network", http.download(ORIGIN .. "/size=1000,close=body", FILE))
  assert(#assert(fs.read(FILE)) == 100000)
end

function scenarios.fs(show)
  assert(fs.write(FILE, "one\ntwo\nthree\n"))
  local lines, _, _, reader = fs.lines(FILE)
  show(reader)
  assert(#assert(fanout.all(show(lines), show)) == 3)
  assert(#assert(fanout.all({ FILE, FILE }, fs.read))[2] == 14)
  assert(assert(fanout.all(show((fs.list(FILE))), show))[3] == "three")
  fails("io", fs.read("missing"))
end

function scenarios.pieces(show)
  fanout.run(function()
    local file = show(assert(fs.create(FILE, { sha256 = true })))
    assert(file:write(show("one two")) and file:write("ONE", 0) and file:truncate(5))
    assert(assert(file:read(1, 3)) == "NE " and show(assert(file:path())))
    local digest = assert(file:sha256())
    assert(file:commit() and assert(fs.sha256(FILE)) == digest)
    local reader = show(assert(fs.open(FILE)))
    assert(show(assert(reader:read())) == "ONE t")
    local kept = show(assert(fs.create(FILE, { keep = ".kept" })))
    assert(kept:write("x") and kept:flush())
    kept:remove()
    assert(show(assert(fs.create(FILE))):write("never committed"))
  end)
end

function scenarios.tcp(show)
  fanout.run(function()
    local socket = show(fanout.tcp())
    assert(socket:connect("127.0.0.1", host.port))
    local reader = show(fanout.spawn(socket.receive, socket, 4))
    echo()
    assert(socket:send(show("GET /status=200 HTTP/1.1\r\n\r\n")))
    assert(assert(reader:wait()) == "HTTP")
    assert(assert(socket:receive()):find("200"))
    socket:close()
  end)
end

function scenarios.starttls(show)
  local socket = show(fanout.tcp())
  assert(socket:connect("127.0.0.1", host.port))
  socket:settimeout(0.005)
  local _, err = socket:starttls({ verify = false, server_name = show("a.test") })
  assert(err == "timeout", err)
end

function scenarios.process(show)
  local run = require("fanout.process").run
  assert(assert(run({ "cat" }, { stdin = show("text"), env = { A = 1 } })).stdout == "text")
  assert(run({ "seq", 3 }, { on_line = show }))
  fails("timeout", run({ "sleep", 60 }, { timeout = 0.001 }))
  fails("io", run({ "./missing" }))
end

-- The adapter gets empty modules, so that LuaSocket's own code is not what is tried.
function scenarios.socket_adapter(show)
  package.loaded.socket, package.loaded.ssl = {}, {}
  require("fanout.compat").install("socket")
  local socket = assert(require("socket").connect("127.0.0.1", host.port))
  show(socket.socket)
  assert(socket:send(show("GET /stall=head HTTP/1.1\r\n\r\n")))
  fails("timeout", fanout.timeout(0.001, socket.receive, socket))
  assert(select(2, socket:receive()) == "closed")
end

function scenarios.resty_adapter(show)
  fanout.run(function()
    local client = assert(require("fanout.compat.resty_http").new())
    local res =
      assert(client:request_uri(ORIGIN .. "/echo=true", { method = "PUT", body = show("a") }))
    assert(res.body == "a")
    assert(client:connect("127.0.0.1", host.port))
    res = assert(client:request({ path = show("/size=1000") }))
    assert(#show(assert(res.body_reader(10))) == 10)
    client:close()
  end)
end

return scenarios
