-- What the current process holds, for telling whether a long run stays flat.
local process = require("spec.support.process")

local gauge = {}

local ffi = jit and require("ffi")
if ffi and not pcall(ffi.typeof, "struct mallinfo2") then
  ffi.cdef([[
    struct mallinfo2 { size_t before[4], mapped, between[2], used, after[2]; };
    struct mallinfo2 mallinfo2(void);
  ]])
end

--- Kilobytes in use from malloc. LuaJIT only.
function gauge.allocated()
  local info = ffi.C.mallinfo2()
  return tonumber(info.used + info.mapped) / 1024
end

--- Sizes in kilobytes, and as `live` the sum of `fanout.stats()` and of what `pool` holds.
function gauge.read(pool)
  local live = pool:stats().active + pool:stats().queued
  for _, count in pairs(require("fanout").stats()) do
    live = live + count
  end
  for _ = 1, 4 do
    collectgarbage()
  end
  local status = process.read("/proc/self/status")
  return {
    live = live,
    pid = tonumber(status:match("\nPid:%s*(%d+)")),
    lua = math.floor(collectgarbage("count")),
    malloc = ffi and math.floor(gauge.allocated()),
    resident = tonumber(status:match("VmRSS:%s*(%d+)")),
  }
end

return gauge
