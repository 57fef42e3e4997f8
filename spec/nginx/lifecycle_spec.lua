-- The life of nginx's processes: start, fork, reload and exit, and the phases outside a request.
local client = require("spec.support.stress.client")
local host = require("spec.support.resty.host")
local process = require("spec.support.process")
local server = require("spec.support.server")

-- Answers with the upstream's body for the script in the path, fetched three times at once.
local RELAY = [[
  location / {
    content_by_lua_block {
      local fanout, http = require "fanout", require "fanout.http"
      local url = "${UPSTREAM}" .. ngx.var.uri
      local responses = assert(fanout.all({ url, url, url }, http.get))
      fanout.sleep(0.001)
      ngx.print(responses[3].body, " ", ngx.worker.pid())
    }
  }
]]

local upstream, web, tag, expected_log

setup(function()
  upstream = server.start()
end)

teardown(function()
  upstream:stop()
end)

before_each(function()
  tag, expected_log = upstream:tag(), {}
end)

after_each(function()
  if web then
    local started = web
    web = nil
    host.finish(started, expected_log)
  end
end)

local function start(options)
  options.server = RELAY .. (options.server or "")
  options.vars = options.vars or {}
  options.vars.UPSTREAM, options.vars.TAG = upstream.origin, tag
  web = host.start(options)
end

local function assert_relayed(body, status)
  assert.equal(200, status, body)
  return tonumber((assert(body:match("^ok (%d+)$"))))
end

local function relay()
  return assert_relayed(host.get(web, server.path({ tag = tag })))
end

local function await_log(text)
  table.insert(expected_log, text)
  process.wait_for(text .. " in the error log", function()
    return web:error_log():find(text, 1, true)
  end)
end

local function await_exit(pid)
  process.wait_for("worker " .. pid .. " to exit", function()
    return not process.read("/proc/" .. pid .. "/status")
  end)
end

describe("init_by_lua", function()
  local INIT = [[
    init_by_lua_block {
      local fanout, http = require "fanout", require "fanout.http"
      local state = { pool = fanout.pool(2), controller = fanout.controller() }
      state.expiry = fanout.signal.timeout(0.2)
      state.settings = assert(fanout.any({ "/status=500", "/tag=${TAG},body=settings" }, function(path)
        return state.pool:run(http.get, "${UPSTREAM}" .. path)
      end)).body
      assert(require("fanout.fs").read("${PREFIX}/nginx.conf"))
      package.loaded.state = state
    }
  ]]
  local STATE = [[
    location = /state {
      content_by_lua_block {
        local fanout, state = require "fanout", require "state"
        assert(fanout.with(state.controller.signal, state.pool.run, state.pool, fanout.sleep, 0.001))
        assert(require("fanout.fs").read("${PREFIX}/nginx.conf"))
        ngx.print(state.settings, " ", select(2, state.expiry:wait()).kind)
      }
    }
  ]]

  it("blocks on its calls, and what it made works after the fork", function()
    start({ http = INIT, server = STATE })
    assert.equal("settings timeout", (host.get(web, "/state")))
  end)

  it("shares no connection with a worker", function()
    start({ http = INIT, server = STATE })
    relay()
    local log = upstream:seen(tag).log
    assert.equal(4, #log)
    for index = 2, 4 do
      assert.not_equal(log[1].connection, log[index].connection)
    end
  end)

  it("runs again at each reload, and the master's descriptors stay flat", function()
    start({ http = INIT, server = STATE })
    local function reload()
      local old = web:workers()[1]
      web:reload()
      await_exit(old)
      relay()
      return host.descriptors(web.process.pid)
    end
    local first = reload()
    reload()
    assert.equal(first, reload())
    assert.equal("settings timeout", (host.get(web, "/state")))
  end)
end)

describe("init_worker_by_lua", function()
  it("cannot wait, but can detach", function()
    start({
      http = [[
        init_worker_by_lua_block {
          local fanout = require "fanout"
          local state = { refusal = select(2, pcall(fanout.sleep, 0.001)) }
          state.task = fanout.detach(require("fanout.http").get, "${UPSTREAM}/body=warmed")
          package.loaded.state = state
        }
      ]],
      server = [[
        location = /state {
          content_by_lua_block {
            ngx.print(assert(require("state").task:wait()).body, " ", require("state").refusal)
          }
        }
      ]],
    })
    assert.matches("^warmed .*fanout%.detach", (host.get(web, "/state")))
  end)
end)

describe("other phases", function()
  it("wait in server_rewrite_by_lua", function()
    start({
      server = [[
        server_rewrite_by_lua_block { assert(require("fanout.http").get("${UPSTREAM}/tag=${TAG}")) }
      ]],
    })
    relay()
    assert.equal(4, upstream:seen(tag).answered)
  end)

  it("wait in ssl_certificate_by_lua", function()
    local dir, port = process.tmpdir(), process.free_port()
    finally(function()
      process.remove(dir)
    end)
    process.check(
      "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout key.pem -out cert.pem",
      { cwd = dir }
    )
    start({
      vars = { DIR = dir, TLS_PORT = port },
      http = [[
        server {
          listen 127.0.0.1:${TLS_PORT} ssl;
          ssl_certificate ${DIR}/cert.pem;
          ssl_certificate_key ${DIR}/key.pem;
          ssl_certificate_by_lua_block {
            local urls = { "${UPSTREAM}/tag=${TAG}" }
            assert(require("fanout").all(urls, require("fanout.http").get))
          }
          return 200 secure;
        }
      ]],
    })
    local curl = { "curl", "-qsk", "--noproxy", "*", "https://127.0.0.1:" .. port }
    assert.equal("secure", process.check(curl))
    assert.equal(1, upstream:seen(tag).answered)
  end)

  it("point to detach in balancer_by_lua and exit_worker_by_lua", function()
    start({
      vars = { UPSTREAM_PORT = upstream.port },
      http = [[
        upstream chosen {
          server 127.0.0.1:${UPSTREAM_PORT};
          balancer_by_lua_block {
            ngx.log(ngx.WARN, "balancer: ", select(2, pcall(require("fanout").sleep, 0.001)))
          }
        }
        exit_worker_by_lua_block {
          ngx.log(ngx.WARN, "exiting: ", select(2, pcall(require("fanout").sleep, 0.001)))
        }
      ]],
      server = "location = /proxied { proxy_pass http://chosen; }",
    })
    assert.equal("ok", (host.get(web, "/proxied")))
    web:quit()
    expected_log = { "balancer: ", "exiting: " }
    assert.matches("balancer: [^\n]*fanout%.detach", web:error_log())
    assert.matches("exiting: [^\n]*fanout%.detach", web:error_log())
  end)
end)

describe("the default on_error handler", function()
  it("writes the message and the traceback to the error log", function()
    start({
      server = [[
        location = /detach {
          content_by_lua_block {
            local fanout = require "fanout"
            fanout.detach(function() error(fanout.error("invalid", "nobody collected this")) end)
          }
        }
      ]],
    })
    host.get(web, "/detach")
    await_log("nobody collected this")
    assert.matches("%[error%].*nobody collected this.*content_by_lua", web:error_log())
  end)
end)

describe("several workers", function()
  it("each run a loop of their own", function()
    local port = process.free_port()
    start({
      workers = 3,
      vars = { SHARED_PORT = port },
      http = [[
        init_by_lua_block { require("fanout").sleep(0.001) }
        server { listen 127.0.0.1:${SHARED_PORT} reuseport; ]] .. RELAY .. "}",
    })
    local served, left = {}, 200
    client.drive(port, 8, function()
      left = left - 1
      return left >= 0 and { path = server.path() }
    end, function(_, outcome, body)
      served[assert_relayed(body, tonumber(outcome))] = true
    end)
    for _, pid in ipairs(web:workers()) do
      assert.is_true(served[pid])
    end
  end)

  it("include a working replacement for one that was killed", function()
    start({ http = [[init_by_lua_block { require("fanout").sleep(0.001) }]] })
    local first = relay()
    process.check("kill -s KILL " .. first)
    await_log("exited on signal 9")
    assert.not_equal(first, relay())
  end)
end)

describe("a reload", function()
  it("loses no request under load, and the old workers exit", function()
    start({})
    local served, workers, reloads = {}, {}, 0
    client.drive(web.port, 16, function()
      return #workers < 4 and { path = server.path({ delay = 0.005 }) }
    end, function(_, outcome, body)
      local pid = assert_relayed(body, tonumber(outcome))
      served[pid] = (served[pid] or 0) + 1
      if served[pid] == 50 then
        table.insert(workers, pid)
        if reloads < 3 then
          reloads = reloads + 1
          web.process:signal("HUP")
        end
      end
    end)
    for index = 1, 3 do
      await_exit(workers[index])
    end
  end)

  it("lets the old worker finish its transfers while the new one serves", function()
    start({})
    local answer = host.send(web, server.path({ tag = tag, stall = "head" }))
    upstream:await(tag, { stalled = 3 })
    web:reload()
    local new = relay()
    upstream:release(tag)
    local old = assert_relayed(answer())
    assert.not_equal(new, old)
    await_exit(old)
  end)
end)

describe("a graceful quit", function()
  local function begin_quit()
    web.process:signal("QUIT")
    process.wait_for("the worker to stop accepting", function()
      return #web:workers() == 0
    end)
  end

  it("finishes the requests in flight", function()
    start({})
    local answer = host.send(web, server.path({ tag = tag, stall = "head" }))
    upstream:await(tag, { stalled = 3 })
    begin_quit()
    upstream:release(tag)
    assert_relayed(answer())
  end)

  it("finishes a detached task", function()
    start({
      server = [[
        location = /detach {
          content_by_lua_block {
            local fanout, http = require "fanout", require "fanout.http"
            fanout.detach(function()
              assert(http.get("${UPSTREAM}/tag=${TAG},stall=head"))
              return fanout.detach(http.get, "${UPSTREAM}/tag=${TAG}"):wait()
            end)
          }
        }
      ]],
    })
    host.get(web, "/detach")
    upstream:await(tag, { stalled = 1 })
    begin_quit()
    upstream:release(tag)
    upstream:await(tag, { answered = 2 })
  end)

  it("is not held up by idle connections or a timeout signal", function()
    start({
      server = [[
        location = /signal {
          content_by_lua_block { package.loaded.kept = require("fanout").signal.timeout(3600) }
        }
      ]],
    })
    relay()
    assert.equal(200, select(2, host.get(web, "/signal")))
    assert.equal(0, web:quit(10))
  end)

  it("cuts hanging work off at worker_shutdown_timeout", function()
    start({ main = "worker_shutdown_timeout 100ms;" })
    local answer = host.send(web, server.path({ tag = tag, stall = "head" }))
    upstream:await(tag, { stalled = 3 })
    assert.equal(0, web:quit(10))
    assert.not_equal(200, select(2, answer()))
    upstream:await(tag, { aborted = 3, open = 0 })
  end)
end)

describe("a fast stop", function()
  it("ends a worker that has work in flight without a crash", function()
    start({})
    local answer = host.send(web, server.path({ tag = tag, stall = "head" }))
    upstream:await(tag, { stalled = 3 })
    assert.equal(0, web.process:stop("TERM"))
    assert.equal(0, select(2, answer()))
  end)
end)

describe("with lua_code_cache off", function()
  before_each(function()
    expected_log = { "lua_code_cache is off" }
    start({
      http = "lua_code_cache off; lua_check_client_abort on;",
      server = [[
        location = /detach {
          content_by_lua_block {
            require("fanout").detach(require("fanout.http").get, "${UPSTREAM}/tag=${TAG},delay=0.01")
          }
        }
        location = /stream {
          content_by_lua_block {
            local function on_done(_, _, err) ngx.log(ngx.WARN, "done: ", err.kind) end
            local client = require("fanout.http").client({ on_done = on_done })
            ngx.ctx.kept = assert(client:get("${UPSTREAM}/size=64,stall=body", { stream = true }))
          }
        }
      ]],
    })
  end)

  it("descriptors stay flat over many Lua states", function()
    local pid = relay()
    local before = host.descriptors(pid)
    for _ = 1, 50 do
      assert.equal(pid, relay())
    end
    process.wait_for("the descriptors to close", function()
      return host.descriptors(pid) <= before
    end)
  end)

  it("states live side by side, and one that dies releases its work", function()
    local answer = host.send(web, server.path({ tag = tag, stall = "head" }))
    upstream:await(tag, { stalled = 3 })
    local other = upstream:tag()
    local url = web:url(server.path({ tag = other, stall = "head" }))
    local leaver = process.start({ "curl", "-qs", "--noproxy", "*", url })
    upstream:await(other, { stalled = 3 })
    leaver:stop()
    upstream:await(other, { aborted = 3, open = 0 })
    relay()
    upstream:release(tag)
    assert_relayed(answer())
  end)

  it("on_done hears of a stream that the handler left open", function()
    host.get(web, "/stream")
    await_log("done: aborted")
  end)

  it("a detached task outlives its request", function()
    host.get(web, "/detach")
    upstream:await(tag, { answered = 1 })
  end)
end)
