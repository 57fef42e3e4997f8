-- Keep-alive GETs on fanout. Options are given only for TLS: the test certificate and the version.

local fanout = require("fanout")
local http = require("fanout.http")
local work = require("bench.get.work")

local jobs = {}

function jobs.get(base, in_flight, warm_up, count, version, ca_file)
  local options = base:find("^https") and { tls = { ca_file = ca_file }, http_version = version }
    or nil
  local function fetch(url)
    local res, err = http.get(url, options)
    work.check(url, res, err)
    assert(res.version == version, "wrong HTTP version")
  end
  return work.time(base, warm_up, count, function(urls)
    return assert(fanout.each(urls, fetch, { limit = in_flight }))
  end)
end

return jobs
