-- The same pages on lua-resty-http, light threads and lua-cjson.

local cjson = require("cjson")
local documents = require("bench.json.documents")
local work = require("bench.handler.work")

-- The Redis page does without it.
local _, http = pcall(require, "resty.http")

local spawn, wait, kill = ngx.thread.spawn, ngx.thread.wait, ngx.thread.kill

local function fetch(url)
  local res = assert(http.new():request_uri(url))
  assert(res.status == 200, "wrong status")
  return res.body
end

local function result(ok, value)
  return ok and value or error(value)
end

-- The last call needs no thread.
local function map(items, fn)
  local results, last = {}, #items
  for index = 1, last - 1 do
    results[index] = spawn(fn, items[index])
  end
  results[last] = fn(items[last])
  for index = 1, last - 1 do
    results[index] = result(wait(results[index]))
  end
  return results
end

local function page_of(urls, pick)
  local page = {}
  for index, body in ipairs(map(urls, fetch)) do
    local document = cjson.decode(body)
    page[work.PARTS[index]] = pick and pick(document) or document
  end
  return cjson.encode(page)
end

local pages = {}

function pages.merged(urls)
  return page_of(urls)
end

function pages.picked(urls)
  return page_of(urls, documents.pick)
end

function pages.all(urls)
  return map(urls, fetch)
end

function pages.any(urls)
  local first, second, third = spawn(fetch, urls[1]), spawn(fetch, urls[2]), spawn(fetch, urls[3])
  local body = result(wait(first, second, third))
  kill(first)
  kill(second)
  kill(third)
  return body
end

function pages.lone(urls)
  return fetch(urls[1])
end

function pages.relay(urls)
  local client = http.new()
  local scheme, host, port, path = unpack(assert(client:parse_uri(urls[1])))
  assert(client:connect({ scheme = scheme, host = host, port = port }))
  local res = assert(client:request({ path = path }))
  while true do
    local chunk, err = res.body_reader(65536)
    if not chunk then
      assert(not err, err)
      assert(client:set_keepalive())
      return ""
    end
    ngx.print(chunk)
    ngx.flush(true)
  end
end

function pages.redis(addresses)
  return map(addresses, work.redis_get)
end

return pages
