local example = require("spec.io.support.example")
local json = require("fanout.json")
local kit = require("spec.support.kit")
local process = require("spec.support.process")
local server = require("spec.support.server")
local testing = require("fanout.testing")

local PATH, STORE = "examples/paginated_load.lua", "https://store.test/rows"
local PAGES, PER_PAGE = 40, 33

describe("the example paginated_load", function()
  local stored, listed, most_ahead
  before_each(function()
    stored, listed, most_ahead = {}, 0, 0
  end)

  -- The ids are too large for a float, and the store takes a second for each batch.
  local function load(first_page, routes, stop_after)
    routes["https://api.test/pages/*"] = function(request)
      local number, items = tonumber(request.url:match("%d+$")), {}
      for index = 1, PER_PAGE do
        items[index] = ("../records/%04d"):format((number - 1) * PER_PAGE + index)
      end
      listed = listed + PER_PAGE
      most_ahead = math.max(most_ahead, listed - #stored)
      local next_page = number < PAGES and tostring(number + 1) or json.null
      return { body = json.encode({ items = items, next = next_page }), delay = 0.01 }
    end
    routes["https://api.test/records/*"] = function(request)
      return { body = '{"id":123456789012345' .. request.url:match("%d+$") .. "}", delay = 0.01 }
    end
    routes[STORE] = routes[STORE]
      or function(request)
        for id in request.body:gmatch('"id":123456789012345(%d+)') do
          stored[#stored + 1] = tonumber(id)
        end
        return { delay = 1 }
      end
    local lines, code = kit.run(function()
      testing.http(routes)
      return example(PATH, { first_page, STORE }, stop_after and kit.abort_after(stop_after))
    end)
    table.sort(stored)
    return lines, code
  end

  it("stores each record once, and never runs far ahead of a slow store", function()
    local flaky = { { status = 503 }, { body = '{"id":1234567890123450007}' } }
    local lines, code =
      load("https://api.test/pages/1", { ["https://api.test/records/0007"] = flaky })
    assert.same({ { "1320 records stored" }, 0 }, { lines, code })
    assert.same(kit.range(PAGES * PER_PAGE), stored)
    -- Two channels, the fetches, a batch and a page.
    assert.is_true(most_ahead > 50 and most_ahead <= 8 + 50 + 8 + 50 + PER_PAGE)
  end)

  it("stores all that it has listed when it is stopped, and goes on from there", function()
    local lines, code = load("https://api.test/pages/1", {}, 5.5)
    assert.same({ 3, true }, { code, listed < PAGES * PER_PAGE })
    assert.same(kit.range(listed), stored)
    assert.equal(0, select(2, load(lines[#lines]:match("^go on from (.*)"), {})))
    assert.same(kit.range(PAGES * PER_PAGE), stored)
  end)

  for stage, url in pairs({
    listing = "https://api.test/pages/9",
    fetching = "https://api.test/records/0300",
    storing = STORE,
  }) do
    it("ends every stage and says why when " .. stage .. " fails", function()
      local lines, code = load("https://api.test/pages/1", { [url] = { status = 403 } })
      kit.contains(lines[2], "403")
      assert.same({ 1, true }, { code, listed < PAGES * PER_PAGE })
    end)
  end

  it("stops in that way on a real SIGTERM", function()
    local upstream = server.start()
    local tag, store = upstream:tag(), upstream:tag()
    local page = { items = { upstream:url({ body = "{}" }) }, next = "/second" }
    local first = upstream:url({ tag = tag, stall = "head", body = json.encode(page) })
    local child =
      process.start({ os.getenv("FANOUT_LUA"), PATH, first, upstream:url({ tag = store }) })
    finally(function()
      child:stop()
      upstream:stop()
    end)
    upstream:await(tag, { stalled = 1 })
    child:signal("TERM")
    child:wait_for("the signal", function()
      return child:output():find("stopping")
    end)
    upstream:release(tag)
    assert.equal(3, child:wait())
    kit.contains(child:output(), "1 records stored\ngo on from " .. upstream.origin .. "/second")
    assert.equal("[{}]", upstream:seen(store).log[1].body)
  end)
end)
