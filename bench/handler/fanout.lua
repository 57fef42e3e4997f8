-- nginx handlers that call three upstream URLs through fanout.

local fanout = require("fanout")
local http = require("fanout.http")
local work = require("bench.get.work")

local function fetch(url)
  local res, err = http.get(url)
  work.check(url, res, err)
  return res.body
end

local handlers = {}

function handlers.all(urls)
  ngx.print(assert(fanout.all(urls, fetch)))
end

function handlers.any(urls)
  ngx.print(assert(fanout.any(urls, fetch)))
end

return handlers
