-- The methods that read nginx's own request, or write its response.
local headers = require("fanout.compat.resty_http.headers")
local source = require("fanout.compat.resty_http.source")

local downstream = {}

-- nginx frames the response itself, so the length goes too.
local NOT_RELAYED = {}
for name in
  ([[connection content-length keep-alive proxy-authenticate proxy-authorization te trailers
  transfer-encoding upgrade]]):gmatch("%S+")
do
  NOT_RELAYED[name] = true
end

---@param size? integer
---@param socket? fanout.compat.Source the request's by default
---@param fields? table the request's headers by default
---@return fanout.compat.Reader? reader nil if there is no body
---@return string? err
function downstream.get_client_body_reader(_, size, socket, fields)
  if not socket then
    local ok, found, err = pcall(function()
      return ngx.req.socket()
    end)
    if not ok then
      return nil, found
    elseif not found then
      return nil, err ~= "no body" and err or nil
    end
    socket = found
  end
  fields = fields or ngx.req.get_headers()
  local length = tonumber(headers.get(fields, "Content-Length")) --[[@as integer?]]
  if headers.is_chunked(fields) then
    return source.read_chunked(socket, size)
  end
  return length and source.read_counted(socket, length, size)
end

---@param client fanout.compat.RestyClient
---@param size? integer
---@return fanout.compat.RestyResponse? res
---@return string? err
function downstream.proxy_request(client, size)
  local body, err = client:get_client_body_reader(size)
  if err then
    return nil, err
  end
  -- nginx has decoded the path, so what would now mean something else is encoded again.
  local path = ngx.var.uri:gsub("[%c %%?#\\]", ngx.escape_uri)
  return client:request({
    method = ngx.req.get_method(),
    path = path,
    query = ngx.var.query_string,
    headers = ngx.req.get_headers(0),
    body = body,
  })
end

---@param res? fanout.compat.RestyResponse
---@param size? integer
function downstream.proxy_response(_, res, size)
  if not res then
    return ngx.log(ngx.ERR, "no response provided")
  end
  ngx.status = res.status
  for name, value in pairs(res.headers) do
    if not NOT_RELAYED[name:lower()] then
      ngx.header[name] = value
    end
  end
  while true do
    local piece, err = res.body_reader(size)
    if piece then
      piece, err = ngx.print(piece)
    end
    if err then
      ngx.log(ngx.ERR, "the response was cut short: ", err)
      -- Returning would have nginx end the body as if it were whole.
      return ngx.exit(ngx.ERROR)
    elseif not piece then
      return
    end
  end
end

return downstream
