local process = require("spec.support.process")
local server = require("spec.support.server")

describe("examples/mirror_failover.lua", function()
  local upstream

  local function failover(...)
    return process.run({ os.getenv("FANOUT_LUA"), "examples/mirror_failover.lua", ... })
  end

  --- The outcome, the bar and the reason that the output gives for `url`.
  local function row(output, url)
    return output:match(
      "(%a+) +|([ =]+)| +%d+%-%d+ ms  " .. url:gsub("%p", "%%%0") .. "\n +([^\n]+)"
    )
  end

  setup(function()
    upstream = server.start()
  end)

  teardown(function()
    upstream:stop()
  end)

  it("says who won and why the others lost, on a timeline", function()
    local stalls, good = upstream:url({ stall = "head" }), upstream:url({ body = "hello" })
    local broken = upstream:url({ status = 500 })
    local output, code = failover(stalls, broken, good)
    assert.equal(0, code, output)

    local outcome, bar, why = row(output, stalls)
    assert.same({ "cancelled", "another mirror answered first" }, { outcome, why })
    assert.matches("^=====", bar)
    outcome, bar, why = row(output, good)
    assert.same({ "won", "status 200" }, { outcome, why })
    assert.matches("^ +=+ *$", bar)
    assert.matches("Got 5 bytes from " .. good, output, 1, true)
  end)

  it("lists every failure and exits with 1", function()
    local missing = upstream:url({ status = 404 })
    local refused = "http://127.0.0.1:" .. process.free_port() .. "/"
    local output, code = failover(missing, refused, "not a URL")
    assert.equal(1, code, output)
    for url, reason in pairs({ [missing] = "404", [refused] = "onnect", ["not a URL"] = "URL" }) do
      local outcome, _, why = row(output, url)
      assert.equal("failed", outcome, output)
      assert.matches(reason, why)
    end
  end)

  it("shows its usage when given no URL", function()
    local output, code = failover()
    assert.equal(2, code)
    assert.matches("^usage:", output)
  end)

  it("prints no password", function()
    local output, code = failover((upstream:url():gsub("//", "//user:secret@", 1)))
    assert.equal(0, code, output)
    assert.is_nil(output:find("secret"), output)
  end)
end)
