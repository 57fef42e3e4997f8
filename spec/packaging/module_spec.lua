local process = require("spec.support.process")

describe("the C module", function()
  local module = os.getenv("FANOUT_BUILD") .. "/fanout/core.so"

  it("exports its entry point alone", function()
    local symbols = process.check({ "nm", "-D", "--defined-only", "--format=just-symbols", module })
    assert.equal("luaopen_fanout_core\n", symbols)
  end)

  it("links no Lua of its own, and is never unloaded", function()
    local dynamic = process.check({ "readelf", "--dynamic", module })
    assert.matches("%[libuv%.so", dynamic)
    assert.not_matches("%[liblua", dynamic)
    assert.matches("NODELETE", dynamic)
  end)

  local PACKAGES = {
    libuv = "libuv1-dev",
    libcurl = "libcurl4-openssl-dev",
    openssl = "libssl-dev",
    nettle = "nettle-dev",
    libidn2 = "libidn2-dev",
    libdeflate = "libdeflate-dev",
    simdjson = "libsimdjson-dev",
    zlib = "zlib1g-dev",
  }
  for missing, package in pairs(PACKAGES) do
    it("names the package to install when " .. missing .. " is missing", function()
      local dir = process.tmpdir()
      finally(function()
        process.remove(dir)
      end)
      process.write(dir .. "/lua.h", "")
      for library in pairs(PACKAGES) do
        if library ~= missing then
          process.write(("%s/%s.pc"):format(dir, library), "Name: x\nDescription: x\nVersion: 99\n")
        end
      end

      local output, code = process.run(
        { "cmake", "-S", ".", "-B", dir .. "/build", "-DLUA_INCDIR=" .. dir },
        { env = { PKG_CONFIG_LIBDIR = dir, PKG_CONFIG_PATH = false } }
      )
      assert.equal(1, code)
      assert.matches("apt-get install " .. package, output, 1, true)
    end)
  end
end)
