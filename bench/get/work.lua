-- What the Lua clients share: the URLs, the check of a response, and the timing after a warm-up.

local measure = require("bench.measure")

local BODY_PADDING = 100

local work = { BODY_PADDING = BODY_PADDING }

---@param base string
---@param count integer
---@return string[]
function work.urls(base, count)
  return measure.list(count, function(index)
    return base .. "/item/" .. index
  end)
end

---@param index integer
---@return string address one of many on the loopback interface
function work.host(index)
  return ("127.1.%d.%d"):format(math.floor(index / 250), index % 250 + 1)
end

---@param url string
---@param res { status: integer, body: string }?
---@param err any
function work.check(url, res, err)
  if not res then
    error(tostring(err))
  end
  local body = res.body
  if res.status ~= 200 or #body ~= #url + BODY_PADDING or body:find(url, 1, true) ~= 1 then
    error("wrong response for " .. url)
  end
end

---@param base string
---@param warm_up integer
---@param count integer
---@param fetch_all fun(urls: string[]): integer how many responses it checked
---@return number
function work.time(base, warm_up, count, fetch_all)
  measure.expect("warm-up responses", fetch_all(work.urls(base, warm_up)), warm_up)
  local urls = work.urls(base, count)
  return measure.cpu(count, function()
    measure.expect("responses", fetch_all(urls), count)
  end)
end

return work
