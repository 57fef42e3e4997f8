-- Builds resolver.c, which fakes name look-ups for a child process.
--
--   local names = resolver.build()
--   process.run(command, { env = names.env })   -- "50.found.test" is 127.0.0.1 after 50 ms
--   names.take()                                -- the names looked up since the last call
--   names.remove()

local process = require("spec.support.process")

local resolver = {}

local SOURCE = debug.getinfo(1, "S").source:match("^@(.*)lua$") .. "c"

function resolver.build()
  local dir = process.tmpdir()
  local library, log = dir .. "/resolver.so", dir .. "/log"
  process.check({ "cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, SOURCE, "-ldl" })
  local names = {
    env = {
      LD_PRELOAD = library,
      RESOLVER_LOG = log,
      ASAN_OPTIONS = (os.getenv("ASAN_OPTIONS") or "") .. ":verify_asan_link_order=0",
    },
  }

  function names.take()
    local taken = {}
    for name in (process.read(log) or ""):gmatch("[^\n]+") do
      table.insert(taken, name)
    end
    os.remove(log)
    return taken
  end

  function names.remove()
    process.remove(dir)
  end

  return names
end

return resolver
