local cjson = require("cjson")
local kit = require("spec.support.kit")
local process = require("spec.support.process")
local wire = require("spec.support.wire")

describe("examples/bulk_fetch.lua", function()
  local site = wire.site({ setup = setup, teardown = teardown, before_each = before_each })

  local function command(...)
    return { os.getenv("FANOUT_LUA"), "examples/bulk_fetch.lua", ... }
  end

  -- Returns the results in the order of the file's lines, and the exit code.
  local function fetch(text, limit)
    process.write(site.dir .. "/urls", text)
    local output, code = process.run(command(site.dir .. "/urls", limit))
    local results = {}
    for line in output:gmatch("[^\n]+") do
      assert.matches("^{[ -~]*}$", line)
      table.insert(results, cjson.decode(line))
    end
    table.sort(results, function(a, b)
      return a.line < b.line
    end)
    return results, code
  end

  it(
    "reads a list with a byte-order mark, CR or CRLF, padding, comments and no last newline",
    function()
      local first, second = site:url({ size = 100000 }), site:url({ status = 204 }) .. "/a b#c"
      local results, code =
        fetch("\239\187\191" .. first .. "\r\n\r\n \t\r\n# note\r  " .. second .. " \t")
      assert.same({
        { line = 1, url = first, ok = true, status = 200, bytes = 100000 },
        { line = 5, url = second, ok = true, status = 204, bytes = 0 },
      }, results)
      assert.equal(0, code)
    end
  )

  it("reports each failure, goes on, and exits with 1", function()
    local results, code = fetch(table.concat({
      site:url({ status = 404 }):gsub("//", "//alice:hunter2@"),
      site:url({ size = 100, close = "body" }),
      site:another({ refuse = true }).origin,
      'no "URL" \233',
      site:url(),
    }, "\n"))
    local kinds = {}
    for index, result in ipairs(results) do
      kinds[index] = result.error or result.ok
    end
    assert.same({ "status", "network", "connect", "invalid", true }, kinds)
    assert.same({ 404, 1 }, { results[1].status, code })
    assert.not_matches("hunter2", cjson.encode(results))
  end)

  it("keeps to its limit", function()
    local results = fetch((site:url({ after = 3 }) .. "\n"):rep(30), 3)
    assert.same({ 30, 3 }, { #results, site:seen().peak })
  end)

  it("prints nothing for an empty list", function()
    assert.same({ {}, 0 }, { fetch("") })
  end)

  it("says what is wrong with a missing file or a bad limit", function()
    local output, code = process.run(command(site.dir .. "/absent"))
    kit.contains(output, "bulk_fetch: ")
    kit.contains(output, site.dir .. "/absent")
    assert.equal(2, code)
    assert.same(
      { "usage: bulk_fetch.lua URL_FILE [LIMIT]\n", 2 },
      { process.run(command("urls", 0)) }
    )
  end)

  it("needs no more memory for a long list and large bodies #uninstrumented", function()
    local function peak(count, size)
      site:retag()
      local padded = site:url() .. "/" .. ("x"):rep(6000) .. "\n"
      local last = site:url({ size = size, stall = "end" }) .. "\n" .. site:url({ stall = "head" })
      process.write(site.dir .. "/urls", padded:rep(count) .. last)
      local child = process.start(command(site.dir .. "/urls", 4))
      finally(function()
        child:stop()
      end)
      site:await({ answered = count + 1, active = 1 })
      return process.read("/proc/" .. child.pid .. "/status"):match("VmHWM:%s*(%d+)") / 1024,
        child:stop()
    end
    assert.near(peak(500, 1e6), (peak(3000, 1e8)), 8)
  end)
end)
