-- One use of each part of fanout, for first_call_spec.lua to try as the first thing that a worker
-- does. Each takes the upstream's origin and a folder, and returns "ok".
local SHA256_OF_OK = "2689367b205c16ce32ed4200942b8b8b1e262dfc70d9bc9fbc77c49699a4f1df"

local function fanout()
  return require("fanout")
end

local function http()
  return require("fanout.http")
end

local function read(path)
  return require("spec.support.process").read(path)
end

local function ok()
  return "ok"
end

local calls = {}

function calls.get(origin)
  return assert(http().get(origin)).body
end

function calls.post(origin)
  return assert(http().post(origin, { json = { 1 } })).body
end

function calls.stream(origin)
  return assert(assert(http().get(origin, { stream = true })):read())
end

function calls.digest(origin)
  return assert(http().get(origin, { sha256 = SHA256_OF_OK })).body
end

function calls.verify(origin)
  return assert(http().get(origin, { verify = ok })).body
end

function calls.download(origin, dir)
  assert(http().download(origin, dir .. "/download"))
  return read(dir .. "/download")
end

function calls.client(origin)
  return assert(http().client({ base_url = origin }):get("/", { stream = true })):read()
end

function calls.scripted()
  return require("fanout.testing").run(function()
    require("fanout.testing").http({ ["http://a.test/"] = { body = "ok" } })
    return assert(http().get("http://a.test/", { stream = true })):read()
  end)
end

function calls.mirrors(origin, dir)
  assert(fanout().mirrors({ origin }):download("/", dir .. "/mirrored"))
  return read(dir .. "/mirrored")
end

function calls.retry(origin)
  return fanout().retry(function()
    return calls.stream(origin)
  end)
end

function calls.write(_, dir)
  assert(fanout().fs.write(dir .. "/written", "ok"))
  return read(dir .. "/written")
end

function calls.read(_, dir)
  return assert(fanout().fs.read(dir .. "/ok"))
end

function calls.lines(_, dir)
  return fanout().fs.lines(dir .. "/ok")()
end

function calls.tcp(origin)
  local socket = fanout().tcp()
  assert(socket:connect("127.0.0.1", tonumber(origin:match("%d+$"))))
  assert(socket:send("GET / HTTP/1.0\r\nConnection: close\r\n\r\n"))
  return assert(socket:receive("*a")):sub(-2)
end

function calls.process()
  return assert(require("fanout.process").run({ "printf", "ok" })).stdout
end

function calls.channel()
  local channel = fanout().channel(1)
  return channel:send("ok") and channel:receive()
end

function calls.sleep()
  return fanout().sleep(0.001) and "ok"
end

function calls.all()
  return assert(fanout().all({ ok }))[1]
end

function calls.pool()
  return fanout().pool({ limit = 1, rate = 1000 }):run(ok)
end

function calls.timeout_signal()
  return select(2, fanout().signal.timeout(0.001):wait()).kind == "timeout" and "ok"
end

function calls.detach(origin)
  return fanout().detach(calls.stream, origin):wait()
end

return calls
