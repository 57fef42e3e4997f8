-- Responses and failures, as lua-resty-http's callers know them.
local fanout = require("fanout")
local headers = require("fanout.compat.resty_http.headers")
local source = require("fanout.compat.resty_http.source")
local wait = require("fanout.compat.wait")

---@class fanout.compat.RestyResponse
---@field status integer
---@field reason string
---@field headers fanout.compat.Headers
---@field has_body boolean
---@field body? string from `request_uri`
---@field body_reader fun(most?: integer): string?, string?, string?
---@field read_body fun(self: fanout.compat.RestyResponse): string?, string?, string?
---@field read_trailers fun(self: fanout.compat.RestyResponse): nil, string?

local response = {}

---The wording differs between versions of libcurl.
---@param message string in lower case
---@return any
local function is_early_close(message)
  return message:find("closed") or message:find("empty reply") or message:find("bytes missing")
end

---Libraries compare errors with a cosocket's strings, so the usual ones are kept.
---@param err any
---@return any
function response.message(err)
  if not fanout.is_error(err) then
    return err
  end
  local kind, message = err.kind, err.message:lower()
  if kind == "timeout" then
    return "timeout"
  elseif kind == "connect" and message:find("refused", 1, true) and not message:find("proxy") then
    return "connection refused"
  elseif kind == "network" and message:find("reset by peer", 1, true) then
    return "connection reset by peer"
  elseif kind == "aborted" or kind == "network" and is_early_close(message) then
    return "closed"
  end
  return err.message
end

local function nothing()
  return nil
end

---@param res fanout.compat.RestyResponse
---@return string? body
---@return string? err
---@return string? partial
local function read_body(res)
  local parts = {}
  while true do
    local piece, err, partial = res.body_reader()
    if err then
      return nil, err, table.concat(parts) .. (partial or "")
    elseif not piece then
      return table.concat(parts)
    end
    parts[#parts + 1] = piece
  end
end

---A chunked body is handed over as it comes. Any other fills each piece, as a cosocket does.
---@param client fanout.compat.RestyClient
---@param res fanout.http.Response
---@param is_chunked boolean
---@return fun(most?: integer): string?, string?, string?
local function reader_of(client, res, is_chunked)
  local timeout = client.read_timeout
  local pieces = source.of_pieces(function()
    if client.read_timeout ~= timeout then
      timeout = client.read_timeout
      res:set_idle_timeout(timeout)
    end
    local piece, err = wait(res.read, res)
    if not piece then
      client.streams[res] = nil
      res:close()
    end
    return piece, response.message(err)
  end)
  return function(most)
    most = tonumber(most)
    most = most and most >= 1 and math.floor(most) or math.huge
    if is_chunked then
      return pieces:take(most)
    end
    return pieces:fill(most)
  end
end

---@param self fanout.compat.RestyResponse|{ trailers?: fun(): string[]? }
local function read_trailers(self)
  if not self.headers.Trailer then
    return nil, "no trailers"
  end
  for name, value in pairs(headers.from_list(self.trailers and self.trailers() or {})) do
    self.headers[name] = self.headers[name] or value
  end
end

---@param client fanout.compat.RestyClient
---@param method string
---@param res fanout.http.Response
---@return fanout.compat.RestyResponse
function response.new(client, method, res)
  local status, fields = res.status, headers.from_list(res.raw_headers, res.headers)
  local made = {
    status = status,
    reason = res.reason,
    headers = fields,
    has_body = method ~= "HEAD" and status >= 200 and status ~= 204 and status ~= 304,
    body = res.body,
    body_reader = nothing,
    read_body = read_body,
    read_trailers = read_trailers,
  }
  if rawget(res.headers, "trailer") then
    function made.trailers()
      return res.raw_trailers
    end
  end
  if not res.body then
    client.streams[res] = true
    local is_chunked = headers.mentions(res.headers["transfer-encoding"], "chunked")
    made.body_reader = reader_of(client, res, is_chunked)
    if not made.has_body and status >= 200 then
      made.body_reader() -- which finds the end, and frees the connection
    end
  end
  return made
end

---Whether the server left the connection open.
---@param res fanout.http.Response
---@return boolean
function response.keeps_alive(res)
  local connection = res.headers.connection
  if res.version == 1.0 then
    return headers.mentions(connection, "keep-alive")
  end
  return connection == "keep-alive" or not headers.mentions(connection, "close")
end

return response
