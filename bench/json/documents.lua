-- JSON as an API sends it: a page of records with ids, text, prices, lists and nested objects.

local documents = {}

local WORDS = {}
for word in
  ([[order parcel invoice garden window travel coffee market bright steady wooden linen river
  station morning harbour signal pocket copper meadow lantern café naïve ticket]]):gmatch("%S+")
do
  WORDS[#WORDS + 1] = word
end

local RECORD = '{"id":%d,"sku":"%06x-%04x","name":"%s %d","description":"%s.\\n%s","price":%d.%02d,'
  .. '"stock":%d,"active":%s,"discount":null,"tags":["%s","%s","%s"],'
  .. '"seller":{"id":%d,"email":"%s%d@example.com","rating":%d.%d},'
  .. '"updated_at":"2024-%02d-%02dT%02d:%02d:%02dZ"}'

---@param seed integer
---@return fun(least: integer, most: integer): integer
local function generator(seed)
  local state = seed * 7919 + 1
  return function(least, most)
    state = state * 48271 % 2147483647
    return least + state % (most - least + 1)
  end
end

---@param random fun(least: integer, most: integer): integer
---@return string
local function record(random)
  local function words(count)
    local chosen = {}
    for index = 1, count do
      chosen[index] = WORDS[random(1, #WORDS)]
    end
    return table.concat(chosen, " ")
  end
  -- stylua: ignore
  return RECORD:format(
    random(1, 999999999), random(0, 0xFFFFFF), random(0, 0xFFFF), words(2), random(1, 999),
    words(random(4, 10)), words(random(2, 6)), random(1, 499), random(1, 99), random(0, 5000),
    random(1, 4) > 1 and "true" or "false", words(1), words(1), words(1),
    random(1, 99999), words(1), random(1, 9999), random(1, 4), random(1, 9),
    random(1, 12), random(1, 28), random(0, 23), random(0, 59), random(0, 59)
  )
end

---Documents of one size differ in every record.
---@param kilobytes integer
---@param number integer is in the document, as `page`
---@return string
function documents.make(kilobytes, number)
  local random, records, length = generator(number), {}, 0
  while length < kilobytes * 1000 - 200 do
    records[#records + 1] = record(random)
    length = length + #records[#records] + 1
  end
  local whole = '{"page":%d,"items":[%s],"meta":{"count":%d,"next":"/catalog?page=%d"}}'
  return whole:format(number, table.concat(records, ","), #records, number + 1)
end

---LuaJIT keeps one copy of equal strings, so a document must be collected before it comes again.
---@param kilobytes integer
---@return integer how many different documents to go through
function documents.variety(kilobytes)
  return 6 * math.min(200, math.ceil(2000 / kilobytes))
end

documents.PICKS = {
  page = "/page",
  count = "/meta/count",
  name = "/items/0/name",
  price = "/items/0/price",
  email = "/items/2/seller/email",
}

---The same five values, from a whole document.
---@param document table
---@return table
function documents.pick(document)
  local items = document.items
  return {
    page = document.page,
    count = document.meta.count,
    name = items[1].name,
    price = items[1].price,
    email = items[3].seller.email,
  }
end

return documents
