-- Small programs that between them use every part of fanout, and check their own results. Each is
-- given `show`, which returns its argument after letting the trial see it or interfere. They run in
-- embed.c, in a folder of their own.
local fanout = require("fanout")
local fs = require("fanout.fs")
local http = require("fanout.http")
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

function scenarios.pools(show)
  local pool = show(fanout.pool({ limit = 2, rate = 1e6 }))
  assert(fanout.all({ 1, 2, 3 }, function(item)
    return item == 1 and pool:map({ 1, 2, 3 }, echo) or pool:run(echo, show(item))
  end))
  pool:resize(1)
  fails("deadlock", pcall(pool.run, pool, pool.run, pool, echo))
  assert(pool:stats().active == 0)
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
  fails("io", fs.read("missing"))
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

return scenarios
