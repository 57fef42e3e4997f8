-- Keep-alive GETs on lua-resty-http: a fixed set of light threads, each reusing one client.

local http = require("resty.http")
local measure = require("bench.measure")
local work = require("bench.get.work")

local jobs = {}

function jobs.get(base, in_flight, warm_up, count)
  return work.time(base, warm_up, count, function(urls)
    local taken, checked, total = 0, 0, #urls
    local function worker()
      local client = http.new()
      while taken < total do
        taken = taken + 1
        local url = urls[taken]
        work.check(url, client:request_uri(url))
        checked = checked + 1
      end
    end
    local threads = measure.list(in_flight, function()
      return ngx.thread.spawn(worker)
    end)
    for _, thread in ipairs(threads) do
      assert(ngx.thread.wait(thread))
    end
    return checked
  end)
end

return jobs
