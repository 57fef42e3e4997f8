-- Uploads and downloads of any size, passed along a piece at a time. Each side is read only as fast
-- as the other takes it.
local upstream = require("upstream")

local PIECE = 65536
local ASKED = { "accept-encoding", "range", "if-range", "if-none-match", "if-modified-since" }
local RELAYED = {
  "accept-ranges",
  "content-encoding",
  "content-length",
  "content-range",
  "content-type",
  "etag",
  "last-modified",
  "vary",
}

local files = upstream.client("files")

local relay = {}

---@param path string
---@param user string
---@param length integer the request's Content-Length
---@return fanout.http.Response? res
---@return fanout.Error? err
function relay.upload(path, user, length)
  local socket, left = length > 0 and assert(ngx.req.socket()), length
  return files:put(path, {
    headers = { ["content-type"] = ngx.var.content_type, ["x-user"] = user },
    length = length,
    -- If the client stops short, this fails the call, and the service never sees a whole request.
    body = function()
      if left == 0 then
        return nil
      end
      local piece, err = socket:receive(math.min(left, PIECE))
      left = left - #(piece or "")
      return piece, err
    end,
    accept = true,
    timeout = math.huge,
    idle_timeout = 60,
  })
end

---Sends the response as it came, compressed or not. A body that breaks raises.
---@param path string
---@param user string
---@return true? ok
---@return fanout.Error? err if nothing has been sent
function relay.download(path, user)
  local given, headers = ngx.req.get_headers(), { ["x-user"] = user }
  for _, name in ipairs(ASKED) do
    headers[name] = given[name]
  end
  local res, err =
    files:get(path, { headers = headers, stream = true, decode = false, accept = true })
  if not res then
    return nil, err
  end
  ngx.status = res.status
  for _, name in ipairs(RELAYED) do
    ngx.header[name] = res.headers[name]
  end
  for chunk in res:chunks() do
    ngx.print(chunk)
    if not ngx.flush(true) then
      break
    end
  end
  return res:close()
end

return relay
