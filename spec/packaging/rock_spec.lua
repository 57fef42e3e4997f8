local process = require("spec.support.process")
local server = require("spec.support.server")

local INTERPRETERS = { ["5.4"] = "lua5.4", ["5.1"] = "luajit" }
local DEVELOPMENT, RELEASE = "fanout-scm-1.rockspec", "fanout-0.2.0-1.rockspec"

describe("the rock", function()
  local upstream, dir, clone, tree

  local function luarocks(cwd, version, ...)
    local env = { LUA_PATH = false, LUA_CPATH = false, CMAKE_BUILD_PARALLEL_LEVEL = 2 }
    -- `make` tests the optimized build. The rest test how the sources arrive, and can skip the wait.
    env.CMAKE_BUILD_TYPE = ... ~= "make" and "Debug"
    local command = { "luarocks", "--lua-version", version, "--tree", tree, ... }
    return process.check(command, { cwd = cwd, env = env })
  end

  --- Writes a copy of a rockspec that points at the clone, outside it.
  local function publish(rockspec)
    local text, count = process.read("rockspec/" .. rockspec):gsub("/path/to/fanout", clone)
    assert.equal(1, count)
    process.write(dir .. "/" .. rockspec, text)
  end

  --- Runs Lua outside the checkout, where it can find only what the tree holds.
  local function installed(interpreter, version, ...)
    local lua = tree .. "/share/lua/" .. version
    local env = {
      LUA_PATH = lua .. "/?.lua;" .. lua .. "/?/init.lua",
      LUA_CPATH = tree .. "/lib/lua/" .. version .. "/?.so",
    }
    return process.run({ interpreter, ... }, { cwd = dir, env = env })
  end

  local function assert_example_runs(version)
    local tag = upstream:tag()
    local output, code = installed(
      INTERPRETERS[version],
      version,
      "mirror_failover.lua",
      upstream:url({ tag = tag, stall = "head" }),
      upstream:url({ status = 500 }),
      upstream:url({ body = "installed" })
    )
    assert.equal(0, code, output)
    assert.matches("Got 9 bytes", output)
    upstream:await(tag, { requests = 1, open = 0 })

    local list = "find . -name '*.lua' | sort"
    assert.equal(
      process.check(list, { cwd = "lua" }),
      process.check(list, { cwd = tree .. "/share/lua/" .. version })
    )
  end

  -- A repository of the files as they are now, committed or not.
  setup(function()
    upstream, dir = server.start(), process.tmpdir()
    clone, tree = dir .. "/fanout", dir .. "/tree"
    process.check({ "git", "init", "--quiet", clone })
    process.check({ "cp", "-r", "CMakeLists.txt", "csrc", "lua", "rockspec", clone })
    process.check({ "cp", "examples/mirror_failover.lua", dir })
    process.check(
      [[
        export GIT_CONFIG_GLOBAL=/dev/null
        git add . && git -c user.name=spec -c user.email= commit --message=spec && git tag v0.2.0
      ]],
      { cwd = clone }
    )
  end)

  teardown(function()
    upstream:stop()
    process.remove(dir)
  end)

  after_each(function()
    process.remove(tree)
  end)

  it("works after `luarocks make` for Lua 5.4", function()
    assert.matches("fanout scm%-1 is now installed", luarocks(clone, "5.4", "make"))
    assert_example_runs("5.4")
  end)

  it("works on LuaJIT after `luarocks make` for 5.1, and turns plain Lua 5.1 away", function()
    luarocks(clone, "5.1", "make")
    assert_example_runs("5.1")

    local output, code = installed("lua5.1", "5.1", "-e", "require('fanout')")
    assert.equal(1, code)
    assert.matches("LuaJIT", output)
  end)

  it("works when installed from a packed release", function()
    publish(RELEASE)
    luarocks(dir, "5.4", "pack", RELEASE)
    process.check({ "mv", clone, clone .. ".away" })
    finally(function()
      process.check({ "mv", clone .. ".away", clone })
    end)
    luarocks(dir, "5.4", "install", "fanout-0.2.0-1.src.rock")
    assert_example_runs("5.4")
  end)

  it("works when installed from a git+file:// URL", function()
    publish(DEVELOPMENT)
    luarocks(dir, "5.1", "install", DEVELOPMENT)
    assert_example_runs("5.1")
  end)
end)
