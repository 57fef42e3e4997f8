-- fanout.json beside lua-cjson, on both interpreters.

local compare = require("bench.harness.compare")
local hosts = require("bench.harness.hosts")

local KILOBYTES_IN_A_RUN = 100000

-- In kilobytes. Beside a large heap the garbage outgrows the processor's caches, which slows both
-- libraries alike and so narrows the gap.
local SMALL_HEAP, LARGE_HEAP = 500, 12000

local JOBS = {
  { title = "JSON, decode %d KB", name = "decode" },
  { title = "JSON, decode %d KB, 12 MB heap", name = "decode", heap = LARGE_HEAP },
  { title = "JSON, encode %d KB", name = "encode" },
  { title = "JSON, five values of %d KB", name = "pick" },
}

---@param settings bench.Settings
return function(settings)
  for _, kilobytes in ipairs({ 2, 20, 200 }) do
    local count = math.ceil(KILOBYTES_IN_A_RUN * settings.scale / kilobytes)
    for _, job in ipairs(JOBS) do
      local rows = {}
      for index, host in ipairs({ hosts.lua54, hosts.luajit }) do
        local function contestant(name, library)
          return {
            name = name,
            run = function()
              return host.run(
                "json.jobs",
                job.name,
                library,
                kilobytes,
                count,
                job.heap or SMALL_HEAP
              )
            end,
          }
        end
        rows[index] = {
          ours = contestant(host.name, "fanout.json"),
          peer = contestant("lua-cjson", "cjson"),
          at_least = kilobytes == 20 and 2 or nil,
        }
      end
      compare(settings, job.title:format(kilobytes), rows)
    end
  end
end
