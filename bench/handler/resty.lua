-- nginx handlers that call three upstream URLs through lua-resty-http and light threads.

local http = require("resty.http")
local work = require("bench.get.work")

local spawn, wait, kill = ngx.thread.spawn, ngx.thread.wait, ngx.thread.kill

local function fetch(url)
  local res, err = http.new():request_uri(url)
  work.check(url, res, err)
  return res.body
end

local function result(ok, body)
  return ok and body or error(body)
end

local handlers = {}

function handlers.all(urls)
  local first, second = spawn(fetch, urls[1]), spawn(fetch, urls[2])
  local third = fetch(urls[3])
  ngx.print(result(wait(first)), result(wait(second)), third)
end

function handlers.any(urls)
  local first, second, third = spawn(fetch, urls[1]), spawn(fetch, urls[2]), spawn(fetch, urls[3])
  local body = result(wait(first, second, third))
  kill(first)
  kill(second)
  kill(third)
  ngx.print(body)
end

return handlers
