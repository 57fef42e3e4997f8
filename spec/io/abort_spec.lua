local Peer = require("spec.io.support.peer")
local descriptors = require("spec.io.support.descriptors")
local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local process = require("spec.support.process")
local server = require("spec.support.server")

describe("one abort", function()
  it("ends a request, a file read, a socket read and a queued task together", function()
    local upstream, peer, dir = server.start(), Peer.start(), process.tmpdir()
    finally(function()
      upstream:stop()
      peer:stop()
      process.remove(dir)
    end)
    local tag, fifo = upstream:tag(), dir .. "/fifo"
    process.check({ "mkfifo", fifo })
    assert(http.get(upstream:url({ framing = "close" }))) -- libcurl makes sockets of its own once
    kit.memory()
    local sockets = descriptors.count("socket:")
    local stop, pool, started = fanout.controller(), fanout.pool(1), false

    local function request()
      return pool:run(http.get, upstream:url({ tag = tag, stall = "head" }))
    end
    local function queued()
      return pool:run(function()
        started = true
      end)
    end
    local function file()
      return fanout.fs.read(fifo)
    end
    local function socket()
      return peer:open("echo"):receive()
    end
    local function abort()
      descriptors.await(fifo, 1)
      process.wait_for("the request", function()
        return fanout.sleep(0.001) and upstream:seen(tag).requests == 1
      end)
      peer:await(1)
      assert.equal(1, pool:stats().queued)
      stop:abort("enough")
    end
    local work = { request, queued, file, socket, abort }
    local err = kit.fails("aborted", fanout.all(work, { signal = stop.signal }))

    assert.equal("enough", err.reason)
    assert.is_false(started)
    assert.same({ tasks = 0, timers = 0, transfers = 0, listeners = 0 }, fanout.stats())
    assert.same({ limit = 1, active = 0, queued = 0, peak = 1 }, pool:stats())
    assert.equal(0, descriptors.count(fifo))
    assert.is_true(descriptors.count("socket:") <= sockets)
    upstream:await(tag, { aborted = 1, open = 0 })
    peer:await(0)
  end)
end)
