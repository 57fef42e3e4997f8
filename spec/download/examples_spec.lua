local json = require("fanout.json")
local kit = require("spec.support.kit")
local process = require("spec.support.process")
local stage = require("spec.download.support.stage")

describe("examples", function()
  local folder = stage.folder({ before_each = before_each, after_each = after_each })
  local FILE = stage.publish(6000000)
  local served, server, port, mirrors = nil, nil, nil, 0

  setup(function()
    served = process.tmpdir()
    process.write(served .. "/big", FILE.data)
    process.write(served .. "/stale", stage.publish(6000000, "b").data)
    server, port = stage.start_mirrors(served)
  end)

  teardown(function()
    server:stop()
    process.remove(served)
  end)

  local function mirror(script)
    mirrors = mirrors + 1
    return ("http://127.0.0.1:%s/name=m%d,%s"):format(port, mirrors, script or "rate=1e7")
  end

  local function example(name, ...)
    return process.run({ os.getenv("FANOUT_LUA"), "examples/" .. name .. ".lua", ... })
  end

  local function succeeds(output, code)
    assert.equal(0, code, output)
    return output
  end

  describe("download.lua", function()
    local function megabytes(output, url)
      return tonumber(output:match("([%d.]+) MB +[%d.]+ MB/s  " .. url:gsub("%p", "%%%0")))
    end

    it("shows each mirror's share, and which one had another file", function()
      local good, stale = mirror() .. "/big", mirror() .. "/stale"
      local output =
        succeeds(example("download", "-o", folder.path, "--sha256", FILE.sha256, good, stale))
      folder.holds(FILE)
      assert.is_true(megabytes(output, good) > 0 and megabytes(output, stale) > 0)
      kit.contains(output, stale .. "\n  verify: ")
    end)

    it("says why it failed, and goes on from there the next time", function()
      local dying = (mirror("rate=1e7,dies=4e6") .. "/big"):gsub("//", "//user:secret@")
      local output, code =
        example("download", "-o", folder.path, "--sha256", FILE.sha256, dying, mirror() .. "/none")
      assert.equal(1, code, output)
      kit.contains(output, "404")
      assert.is_nil(output:find("secret"))
      folder.holds("old", "file.part", "file.part.notes")
      local good = mirror() .. "/big"
      output = succeeds(example("download", good, "-o", folder.path, "--sha256", FILE.sha256))
      assert.is_true(megabytes(output, good) <= 2)
      folder.holds(FILE)
    end)

    it("shows its usage for a missing URL, an unknown flag or a bad digest", function()
      for _, arguments in ipairs({
        {},
        { "--fast", "1", "http://a.test" },
        { "--sha256", "12", "http://a.test" },
      }) do
        local output, code = example("download", "-o", folder.path, kit.unpack(arguments))
        assert.same({ 2, "usage:" }, { code, output:sub(1, 6) })
      end
    end)
  end)

  it("package_download.lua passes over a mirror that lacks the file", function()
    local lacking = mirror() .. "/elsewhere"
    assert.equal(
      1,
      select(2, example("package_download", "/big", FILE.sha256, folder.path, lacking))
    )
    folder.holds("old")
    local output =
      succeeds(example("package_download", "/big", FILE.sha256, folder.path, lacking, mirror()))
    assert.matches("^failed status.*\nwon ", output)
    folder.holds(FILE)
  end)

  describe("installer.lua", function()
    -- Each of the two libraries ends only once the other has begun, so they must be built together.
    local MEETS =
      'touch "$PREFIX/%s.begun"; until [ -e "$PREFIX/%s.begun" ]; do sleep 0.01; done; echo %s >"$PREFIX/%s"'
    local PACKAGES = {
      left = { build = MEETS:format("left", "right", "L", "left") },
      right = { build = MEETS:format("right", "left", "R", "right") },
      app = {
        build = 'cat "$PREFIX/left" "$PREFIX/right" >"$PREFIX/app"',
        needs = { "left", "right" },
      },
      broken = {
        build = 'until [ -s "$PREFIX/pid" ]; do sleep 0.01; done; echo no compiler >&2; exit 3',
      },
      endless = { build = 'echo $$ >"$PREFIX/pid"; exec sleep 600' },
      forged = { build = 'touch "$PREFIX/forged"', sha256 = FILE.sha256 },
      loop = { build = "", needs = { "loop" } },
    }
    local prefix

    setup(function()
      local index = {}
      for name, package in pairs(PACKAGES) do
        process.write(served .. "/build", package.build)
        local digest = process.check(
          ("tar -czf - build | tee %s.tgz | sha256sum"):format(name),
          { cwd = served }
        )
        index[name] = {
          path = "/" .. name .. ".tgz",
          sha256 = package.sha256 or digest:match("%x+"),
          needs = package.needs,
        }
      end
      process.write(served .. "/index.json", json.encode(index))
    end)

    local function install(names)
      prefix = folder.dir .. "/a prefix"
      return example("installer", prefix, names, mirror("rate=1,dies=0"), mirror())
    end

    it("builds what is needed first, side by side", function()
      assert.equal("installed left, right, app\n", succeeds(install("app")))
      assert.equal("L\nR\n", process.read(prefix .. "/app"))
      assert.same(
        { "app.archive", "left.archive", "right.archive" },
        process.list(prefix .. "/cache")
      )
    end)

    it("stops the other builds when one fails", function()
      local output, code = install("endless,broken")
      assert.equal(1, code, output)
      assert.matches("broken did not build.*no compiler", output)
      assert.is_nil(
        process.read(("/proc/%d/stat"):format(tonumber(process.read(prefix .. "/pid"))))
      )
      assert.same({ "broken.archive", "endless.archive" }, process.list(prefix .. "/cache"))
    end)

    it("builds nothing that fails its digest or cannot be resolved", function()
      for name, text in pairs({ forged = "sha256", loop = "needs itself", ["../x"] = "no package" }) do
        local output, code = install(name)
        assert.equal(1, code, output)
        kit.contains(output, text)
      end
      assert.is_nil(process.read(prefix .. "/forged"))
    end)
  end)
end)
