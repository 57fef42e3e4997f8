-- A worker's first HTTPS requests, all at once, beside a light thread that only wants to run.

local fanout = require("fanout")
local ffi = require("ffi")
local http = require("fanout.http")
local measure = require("bench.measure")
local work = require("bench.get.work")

ffi.cdef([[
  typedef struct { long seconds, nanoseconds; } bench_time;
  int bench_clock(int clock, bench_time *time) __asm__("clock_gettime");
]])

local THREAD_CPU_CLOCK = 3

local jobs = {}

local time = ffi.new("bench_time")

---@return number milliseconds of CPU that the worker's own thread has used
local function thread_time()
  ffi.C.bench_clock(THREAD_CPU_CLOCK, time)
  return tonumber(time.seconds) * 1e3 + tonumber(time.nanoseconds) / 1e6
end

---@param base string
---@param count integer
---@param ca_file string
---@param timeout number? seconds after which all are to be cancelled, unanswered
---@return number milliseconds the most CPU time between two turns of the other thread
function jobs.hold(base, count, ca_file, timeout)
  local urls, options = work.urls(base, count), { tls = { ca_file = ca_file } }
  local longest, done = 0, false
  local bystander = ngx.thread.spawn(function()
    repeat
      local before = thread_time()
      ngx.sleep(0.001)
      longest = math.max(longest, thread_time() - before)
    until done
  end)
  local answered, err = fanout.each(urls, function(url)
    work.check(url, http.get(url, options))
  end, { limit = count, timeout = timeout })
  -- Connections that were given up may still be closing.
  ngx.sleep(timeout and 1 or 0)
  done = true
  ngx.thread.wait(bystander)
  measure.expect("outcome", answered or err.kind, timeout and "timeout" or count)
  return longest
end

return jobs
