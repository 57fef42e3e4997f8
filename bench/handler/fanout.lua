-- A gateway's pages on fanout. Each function takes the URLs and returns what is left to send.

local documents = require("bench.json.documents")
local fanout = require("fanout")
local http = require("fanout.http")
local json = require("fanout.json")
local work = require("bench.handler.work")

local TRUST = { tls = { ca_file = os.getenv("BENCH_SCRATCH") .. "/cert.pem" } }

local function get_trusting(url)
  return http.get(url, TRUST)
end

local function get_all(urls)
  return assert(fanout.all(urls, urls[1]:find("^https") and get_trusting or http.get))
end

local function page_of(urls, picks)
  local page = {}
  for index, res in ipairs(get_all(urls)) do
    page[work.PARTS[index]] = assert(res:json(picks))
  end
  return json.encode(page)
end

local pages = {}

function pages.merged(urls)
  return page_of(urls)
end

function pages.picked(urls)
  return page_of(urls, documents.PICKS)
end

function pages.all(urls)
  local bodies = get_all(urls)
  for index, res in ipairs(bodies) do
    bodies[index] = res.body
  end
  return bodies
end

function pages.any(urls)
  return assert(fanout.any(urls, http.get)).body
end

function pages.lone(urls)
  return assert(http.get(urls[1])).body
end

function pages.relay(urls)
  local res = assert(http.get(urls[1], { stream = true }))
  for chunk in res.read, res do
    ngx.print(chunk)
    ngx.flush(true)
  end
  return ""
end

function pages.redis(addresses)
  return assert(fanout.all(addresses, work.redis_get))
end

return pages
