-- Copies the records of a paginated API into a store, in three stages that run side by side: list
-- the pages, fetch each record, and post the records in batches. Channels join the stages, so a slow
-- store holds the other two back and memory stays flat.
--
--   lua examples/paginated_load.lua FIRST_PAGE_URL STORE_URL
--
-- A page is { "items": [ "URL of a record", ... ], "next": "URL of a page" or null }.
-- Ctrl-C or SIGTERM lists no more pages, stores every record of those listed, and says where to go
-- on. A second Ctrl-C ends it at once.

local fanout = require("fanout")
local http = require("fanout.http")
local json = require("fanout.json")

local FETCHES, BATCH = 8, 50

local next_page, store_url = arg[1], arg[2]
if not store_url then
  io.stderr:write("usage: paginated_load.lua FIRST_PAGE_URL STORE_URL\n")
  os.exit(2)
end

local stop = fanout.signal.os("SIGINT", "SIGTERM")
stop:on_abort(function()
  io.stderr:write("stopping after the pages that are listed\n")
end)

local links, records = fanout.channel(FETCHES), fanout.channel(BATCH)
local stored = 0

---Raises if it fails, which cancels all three stages.
---@param url string
---@return any value
---@return string url after any redirects
local function get_json(url)
  local res = assert(fanout.retry(function()
    return http.get(url)
  end))
  return assert(res:json()), res.url
end

local function list_pages()
  while next_page and not stop.aborted do
    local page, url = get_json(next_page)
    for _, link in ipairs(page.items) do
      assert(links:send(assert(http.resolve(url, link))))
    end
    next_page = type(page.next) == "string" and assert(http.resolve(url, page.next))
  end
  links:close()
end

local function fetch_records()
  assert(fanout.each(links, function(link)
    return records:send((get_json(link)))
  end, { limit = FETCHES }))
  records:close()
end

---It is not retried: a store that timed out may have taken the batch all the same.
---@param batch any[]
local function post(batch)
  assert(http.post(store_url, { json = batch }))
  stored = stored + #batch
end

local function store_records()
  local batch = json.array()
  for record in records:items() do
    batch[#batch + 1] = record
    if #batch == BATCH then
      post(batch)
      batch = json.array()
    end
  end
  if #batch > 0 then
    post(batch)
  end
end

local ok, err = pcall(function()
  assert(fanout.all({ list_pages, fetch_records, store_records }))
end)
print(("%d records stored"):format(stored))
if not ok then
  io.stderr:write("paginated_load: ", tostring(err), "\n")
  os.exit(1)
elseif next_page then
  print("go on from " .. next_page)
  os.exit(3)
end
