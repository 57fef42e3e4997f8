-- A gateway's pages, made by a script.

local fanout = require("fanout")
local measure = require("bench.measure")
local pages = require("bench.handler.fanout")
local work = require("bench.handler.work")

local jobs = {}

function jobs.first(name, prefix, parts, variety)
  return pages[name](work.next_urls(prefix, parts, variety))
end

function jobs.time(name, prefix, parts, variety, in_flight, warm_up, count)
  local least_length = #jobs.first(name, prefix, parts, variety) * 0.7
  local function make()
    assert(#pages[name](work.next_urls(prefix, parts, variety)) >= least_length, "wrong page")
  end
  local function run(times)
    measure.expect("pages", fanout.each(measure.list(times), make, { limit = in_flight }), times)
  end
  run(warm_up)
  return measure.cpu(count, function()
    run(count)
  end)
end

return jobs
