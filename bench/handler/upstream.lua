-- The service behind a gateway: JSON documents under twelve headers, and the check of a page that
-- was made from them.

local cjson = require("cjson")
local documents = require("bench.json.documents")
local origin = require("bench.harness.origin")
local process = require("bench.harness.process")
local same = require("spec.support.same_json")

local upstream = {}

-- nginx adds seven headers of its own.
local LOCATIONS = [[
root .;
default_type application/json;
open_file_cache max=2000;
add_header Cache-Control "private, max-age=0, must-revalidate";
add_header X-Request-Id $request_id;
add_header X-RateLimit-Remaining $connection_requests;
add_header Strict-Transport-Security "max-age=31536000; includeSubDomains";
add_header Vary "Accept-Encoding, Authorization";
location /plain/ { alias documents/; }
location /gzip/ { alias documents/; gzip_static on; }
]]

local written = {}

---@param kilobytes integer
local function write_documents(kilobytes)
  local folder = "documents/" .. kilobytes
  process.run({ "mkdir", "-p", process.scratch .. "/" .. folder })
  for number = 1, documents.variety(kilobytes) do
    process.write(folder .. "/" .. number, documents.make(kilobytes, number))
  end
  process.run({ "gzip", "--keep", "--recursive", process.scratch .. "/" .. folder })
  written[kilobytes] = true
end

---@class bench.Page
---@field title string
---@field name string the function that makes it, in each library's module
---@field parts integer how many calls it makes
---@field kilobytes integer? of each document; without it, the bodies are a line of text
---@field gzip boolean? whether a client that asks gets them compressed
---@field https boolean?
---@field adapter boolean? whether to run the peer's code on the resty.http adapter too
---@field count integer pages in a run
---@field at_least number? the target

---@param page bench.Page
---@return bench.Origin server
---@return string prefix to which a document's number is added
---@return integer variety how many documents there are
function upstream.start(page)
  if page.kilobytes and not written[page.kilobytes] then
    write_documents(page.kilobytes)
  end
  local server = origin.start(function()
    return LOCATIONS
  end)
  local base = page.https and server.https or server.url
  if not page.kilobytes then
    return server, base .. "/item/", 600
  end
  local prefix = ("%s/%s/%d/"):format(base, page.gzip and "gzip" or "plain", page.kilobytes)
  return server, prefix, documents.variety(page.kilobytes)
end

---Raises unless `body` is what the first documents make.
---@param page bench.Page
---@param body string
function upstream.check(page, body)
  local texts, values = {}, {}
  for number = 1, page.parts do
    texts[number] = documents.make(page.kilobytes, number)
    local value = cjson.decode(texts[number])
    values["part" .. number] = page.name == "picked" and documents.pick(value) or value
  end
  local is_json = page.name == "picked" or page.name == "merged"
  assert(is_json and same(values, cjson.decode(body)) or body == table.concat(texts), "wrong page")
end

return upstream
