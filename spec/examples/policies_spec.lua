local kit = require("spec.support.kit")
local process = require("spec.support.process")
local server = require("spec.support.server")

local LUA = os.getenv("FANOUT_LUA")
local SHA256_OF_OK = "2689367b205c16ce32ed4200942b8b8b1e262dfc70d9bc9fbc77c49699a4f1df"

local function command(name, ...)
  return { LUA, "examples/" .. name .. ".lua", ... }
end

-- Runs an example on the virtual clock, against `routes` given as Lua source.
local function simulate(name, routes, arguments)
  local source = ([[
    local testing = require("fanout.testing")
    testing.run(function()
      local began = require("fanout").now()
      testing.http(%s)
      assert(loadfile("examples/%s.lua"))(%s)
      print(("took %%.0f s"):format(require("fanout").now() - began))
    end)
  ]]):format(routes, name, arguments)
  return process.run({ LUA, "-e", source })
end

describe("the example", function()
  local upstream
  lazy_setup(function()
    upstream = server.start()
  end)
  lazy_teardown(function()
    upstream:stop()
  end)

  describe("invoice", function()
    local function invoice(tax)
      local routes = [[{
        ["http://shop/customer?order=7"] = { delay = 2, body = '{"name":"Acme"}' },
        ["http://shop/lines?order=7"] = { delay = 2, body = '[{"quantity":2,"cents":500}]' },
        ["http://shop/tax?order=7"] = %s,
      }]]
      return simulate("invoice", routes:format(tax), '"http://shop", "7"')
    end

    it("makes its three calls together", function()
      assert.same({ "Acme owes 12.00\ntook 2 s\n", 0 }, { invoice([[{ body = '{"rate":0.2}' }]]) })
    end)

    it("names the call that failed", function()
      local output, code = invoice("{ status = 503 }")
      kit.contains(output, "no invoice without tax")
      assert.equal(1, code)
    end)
  end)

  it("dashboard survives a failing and a slow widget", function()
    local routes = [[{
      ["http://api/*"] = { body = "fine" },
      ["http://api/stock"] = { status = 500 },
      ["http://api/weather"] = { delay = 20 },
    }]]
    assert.equal(
      "sales: fine\nstock: unavailable (status)\nweather: unavailable (timeout)\nnews: fine\n"
        .. "took 1 s\n",
      (simulate("dashboard", routes, '"http://api"'))
    )
  end)

  describe("shutdown", function()
    it("finishes if left alone", function()
      assert.equal("step 1\nlock released\nfinished\n", process.check(command("shutdown", 1)))
    end)

    it("cleans up and stops on SIGTERM", function()
      local child = process.start(command("shutdown", 1000))
      child:wait_for("the first step", function()
        return (child:output() or ""):find("step 1")
      end)
      assert.equal(0, child:stop("TERM"))
      kit.contains(child:output(), "\nlock released\nstopped by SIGTERM\n")
    end)
  end)

  describe("send_emails", function()
    it("sends 8,000 at its rate, and logs the failures", function()
      local routes = [[{ ["http://mail/send"] = function(request)
        return { delay = 0.1, status = request.body:find("user4000@") and 500 or 200 }
      end }]]
      local output = simulate("send_emails", routes, '"http://mail/send"')
      assert.matches("^failed user4000@example.com: [^\n]*500[^\n]*\n7999 sent, 1 failed\n", output)
      kit.contains(output, "took 80 s")
    end)

    it("finishes what is in flight after SIGTERM, and says where to resume", function()
      local tag = upstream:tag()
      local child =
        process.start(command("send_emails", upstream:url({ tag = tag, stall = "head" })))
      finally(function()
        child:stop("KILL")
      end)
      upstream:await(tag, { requests = 20 })
      child:signal("TERM")
      upstream:release(tag)
      assert.equal(0, child:wait())
      local seen = upstream:seen(tag)
      local expected = "%d sent, 0 failed\nstopped by SIGTERM; resume from %d\n"
      assert.equal(expected:format(seen.requests, seen.requests + 1), child:output())
      assert.equal(0, seen.aborted)
    end)
  end)

  it("package_download passes over a mirror with the wrong bytes", function()
    local dir = process.tmpdir()
    finally(function()
      process.remove(dir)
    end)
    local file, wrong, good = dir .. "/p.tar", upstream:url({ body = "no" }), upstream:url()
    local _, code = process.run(command("package_download", "/p.tar", SHA256_OF_OK, file, wrong))
    assert.same({ 1, {} }, { code, process.list(dir) })

    local output =
      process.check(command("package_download", "/p.tar", SHA256_OF_OK, file, wrong, good))
    assert.matches("^failed [^\n]+\nwon ", output)
    assert.equal("ok", process.read(file))
  end)

  it("quorum_read takes the newest of a majority, or says that there is none", function()
    local old = upstream:url({ body = '{"version":1,"value":"old"}' })
    local new = upstream:url({ body = '{"version":2,"value":"new"}', delay = 0.02 })
    local stalled, broken = upstream:url({ stall = "head" }), upstream:url({ status = 500 })
    assert.equal("new (version 2)\n", process.check(command("quorum_read", "k", stalled, old, new)))

    local output, code = process.run(command("quorum_read", "k", stalled, broken, broken))
    kit.contains(output, "no quorum")
    assert.equal(1, code)
  end)

  it("policy_spec passes under busted", function()
    local busted = process.check("command -v busted"):match("[^\n]+")
    local output = process.check({ LUA, busted, "examples/policy_spec.lua" })
    kit.contains(output, "2 successes / 0 failures / 0 errors")
  end)
end)
