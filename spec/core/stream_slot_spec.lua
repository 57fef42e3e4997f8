local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local testing = require("fanout.testing")

local URL = "http://a.example/"

local function open()
  return http.get(URL, { stream = true })
end

local function it_streams(name, fn)
  it(
    name,
    kit.virtual(function()
      testing.http({ [URL] = { chunks = { { delay = 1, body = "a" }, { delay = 1, body = "b" } } } })
      fn(fanout.pool(1))
    end)
  )
end

describe("a stream that leaves a pool", function()
  it_streams("keeps its slot until it ends", function(pool)
    local opened = fanout.all(kit.range(3), function()
      local res, at = assert(pool:run(open)), kit.elapsed()
      assert.same({ 1, 1 }, { pool:stats().active, fanout.stats().transfers })
      while res:read() do
        assert.equal(1, pool:stats().peak)
      end
      return at
    end)
    assert.same({ 0, 2, 4 }, opened)
  end)

  it_streams(
    "keeps the slots of all the pools that it leaves, until the last closes",
    function(inner)
      local outer = fanout.pool(1)
      local both = outer:run(fanout.timeout, 5, inner.run, inner, fanout.all, { open, open })
      both[1]:close()
      assert.same({ 1, 1 }, { inner:stats().active, outer:stats().active })
      both[2]:close()
      assert.same({ 0, 0 }, { inner:stats().active, outer:stats().active })
    end
  )

  it_streams("keeps the slot of a winner", function(pool)
    local res = fanout.any({ open }, { limit = pool })
    assert.equal(1, pool:stats().active)
    res:close()
    assert.equal(0, pool:stats().active)
  end)

  it_streams("gives it back when the task that owns it fails", function(pool)
    fanout.run(function()
      return nil, pool:run(open)
    end)
    assert.equal(0, pool:stats().active)
  end)

  it_streams("does not keep it when it was only dropped", function(pool)
    for _ = 1, 2 do
      assert.equal(
        200,
        pool:run(function()
          return open().status
        end)
      )
    end
  end)

  it_streams("lets a batch that returns more streams than there are slots finish", function(pool)
    assert.equal(3, #pool:map(kit.range(3), open))
  end)

  it_streams("is named to whoever looks for why the pool is full", function(pool)
    local res = pool:run(open)
    fanout.spawn(pool.run, pool, type, 1)
    fanout.yield()
    kit.contains(fanout.dump(), "which an open stream keeps")
    res:close()
  end)
end)
