-- One run shared by several requests.
local fanout = require("fanout")
local site = require("spec.support.resty.site")

-- Starts a request that calls `shared`, and waits until it has joined the run.
local function join(shared, tag)
  local called = false
  local client = site.open(function()
    ngx.print(fanout.run(function()
      local call = fanout.spawn(shared, tag)
      fanout.sleep(0.01)
      called = true
      return call:wait()
    end))
  end)
  site.await("the call", function()
    return called
  end)
  return client
end

it("a singleflight run outlives its first caller's request, in a cosocket too", function()
  local runs, tag = 0, site.tag()
  local shared = fanout.singleflight(function(key)
    runs = runs + 1
    site.stall(key)
    return "shared"
  end)
  local first, second, third = join(shared, tag), join(shared, tag), join(shared, tag)
  site.seen(tag, { requests = 1 })
  local tasks = fanout.stats().tasks
  first:close()
  site.await("the first request to end", function()
    return fanout.stats().tasks < tasks
  end)
  site.release(tag)
  assert.same({ "shared", "shared", 1 }, { site.answer(second), site.answer(third), runs })
end)

it("a singleflight run is cancelled when the last request disconnects", function()
  local shared, tag = fanout.singleflight(site.stall), site.tag()
  local first, second = join(shared, tag), join(shared, tag)
  site.seen(tag, { requests = 1, open = 1 })
  first:close()
  second:close()
  site.seen(tag, { open = 0 })
end)
