-- Cluster pools across nginx workers and other processes.
local host = require("spec.support.resty.host")
local isolated = require("spec.support.isolated")
local process = require("spec.support.process")
local redis = require("spec.support.redis")
local server = require("spec.support.server")

describe("a cluster pool", function()
  local store
  before_each(function()
    store = redis.start()
  end)
  after_each(function()
    store:stop()
  end)

  local function await_leases(name, count)
    process.wait_for(count .. " leases", function()
      return tonumber(store:command("ZCARD", "fanout:{pool:" .. name .. "}:leases")) == count
    end)
  end

  -- Runs two scripts and two nginx workers until all have started a job, and then for `jobs` more.
  -- Returns that stretch of the log, as { at, active, started, label }, and the peak over all of it.
  local function observe(opts, seconds, jobs)
    local call = ("require('spec.io.support.member').load(%d, %s, %%s, %g)"):format(
      store.port,
      opts,
      seconds
    )
    local web = host.start({
      workers = 2,
      http = ("init_worker_by_lua_block { ngx.timer.at(0, function() %s end) }"):format(
        call:format("'worker' .. ngx.worker.id()")
      ),
    })
    finally(function()
      web:stop()
    end)
    local scripts = { isolated.start(call:format("'a'")), isolated.start(call:format("'b'")) }
    local function length()
      return tonumber(store:command("LLEN", "log"))
    end
    process.wait_for("all four to work", function()
      return store:command("SCARD", "labels") == "4"
    end)
    local first = length() + 1
    local last = process.wait_for("the jobs", function()
      return length() >= first + 2 * jobs and length()
    end)
    store:command("SET", "stop", "1")
    scripts[1]()
    scripts[2]()
    host.finish(web)

    local events, active, peak, index = {}, 0, 0, 0
    for at, step, label in store:command("LRANGE", "log", 0, -1):gmatch("(%S+) (%S+) (%S+)") do
      index, active = index + 1, active + tonumber(step)
      peak = math.max(peak, active)
      if index >= first and index <= last then
        table.insert(
          events,
          { at = tonumber(at), active = active, started = step == "1", label = label }
        )
      end
    end
    return events, peak
  end

  it("keeps four processes, two of them nginx workers, at and under one limit", function()
    local events, peak = observe("{ name = 'shared', limit = 16 }", 0.25, 128)
    local area, starts = 0, {}
    for index = 2, #events do
      local event, before = events[index], events[index - 1]
      area = area + before.active * (event.at - before.at)
      starts[event.label] = (starts[event.label] or 0) + (event.started and 1 or 0)
    end
    local average = area / (events[#events].at - events[1].at)
    assert.equal(16, peak)
    assert(average >= 14, "the average was " .. average)
    for _, label in ipairs({ "a", "b", "worker0", "worker1" }) do
      assert(starts[label] >= 12, label .. " was starved")
    end
  end)

  it("keeps the same four at and under one rate", function()
    local starts = {}
    for _, event in ipairs((observe("{ name = 'paced', limit = 16, rate = 40 }", 0, 80))) do
      starts[#starts + 1] = event.started and event.at or nil
    end
    -- A start is noted a little after its turn, so each process can be one late at the window's edge.
    local allowed = 40 * (starts[#starts] - starts[1]) + 1
    assert(#starts <= allowed + 4, #starts .. " starts, of " .. allowed)
    assert(#starts >= allowed * 14 / 16, #starts .. " starts, of " .. allowed)
  end)

  it("can be used before nginx forks, and its workers leave the master's socket alone", function()
    local web = host.start({
      vars = { REDIS = store.port },
      http = [[
        init_by_lua_block {
          local connect = require("spec.io.support.client")(${REDIS})
          pool = require("fanout.cluster").pool({ name = "f", limit = 1, connect = connect })
          assert(pool:run(os.time))
          inherited = connect().network.socket
        }
      ]],
      server = [[
        location / {
          content_by_lua_block {
            ngx.print((select(2, inherited:send("PING\r\n"))), " ", assert(pool:run(tostring, "in")))
          }
        }
      ]],
    })
    finally(function()
      web:stop()
    end)
    assert.same({ "closed in", 200 }, { host.get(web, "/") })
    host.finish(web)
  end)

  it("gives back the slot of an nginx request that died", function()
    local web = host.start({
      vars = { REDIS = store.port },
      http = [[
        init_by_lua_block {
          local member = require("spec.io.support.member")
          local opts = { name = "d", limit = 1, lease = 600 }
          released = member.pool(${REDIS}, opts)
          opts.release = nil
          kept = require("fanout.cluster").pool(opts)
        }
      ]],
      server = [[
        location /die { content_by_lua_block { _G[ngx.var.args]:run(ngx.exit, 503) } }
        location /next { content_by_lua_block { ngx.print(assert(_G[ngx.var.args]:run(tostring, "in"))) } }
      ]],
    })
    finally(function()
      web:stop()
    end)
    for _, pool in ipairs({ "released", "kept", "kept" }) do
      assert.equal(503, select(2, host.get(web, "/die?" .. pool)))
      await_leases("d", 0)
      assert.same({ "in", 200 }, { host.get(web, "/next?" .. pool) })
    end
    host.finish(web)
  end)

  it("keeps the slot of a stream until it closes, or its request ends", function()
    local upstream = server.start()
    local web = host.start({
      vars = { REDIS = store.port, URL = upstream:url({ stall = "body" }) },
      http = [[
        init_by_lua_block {
          local member = require("spec.io.support.member")
          pool = member.pool(${REDIS}, { name = "s", limit = 1, lease = 2 })
          other = member.pool(${REDIS}, { name = "s", limit = 1 })
          lasting = member.pool(${REDIS}, { name = "s", limit = 1, lease = 600 })
          kept = {}
          function open(pool)
            return assert(pool:run(require("fanout.http").get, "${URL}", { stream = true }))
          end
        }
      ]],
      server = [[
        location /close {
          content_by_lua_block {
            local res = open(pool)
            local _, err = require("fanout").timeout(2.2, other.run, other, error)
            res:close()
            ngx.print(err.kind, " ", assert(other:run(tostring, "in")))
          }
        }
        location /leave { content_by_lua_block { table.insert(kept, open(lasting)) ngx.print("open") } }
      ]],
    })
    finally(function()
      web:stop()
      upstream:stop()
    end)
    assert.same({ "timeout in", 200 }, { host.get(web, "/close") })
    assert.same({ "open", 200 }, { host.get(web, "/leave") })
    await_leases("s", 0)
    host.finish(web)
  end)
end)
