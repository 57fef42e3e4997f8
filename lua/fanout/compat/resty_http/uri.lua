-- URIs, queries and values, read and written as lua-resty-http does.
local json = require("fanout.json")

local uri = {}

uri.PORTS = { http = 80, https = 443 }

---@param text string
---@return string? scheme empty if the URI starts with "//"
---@return string host or else the error
---@return integer? port
---@return string? path
---@return string? query
function uri.split(text)
  local scheme, authority, path, query = text:match("^(%l*):?//([^/?]+)([^?]*)%??(.*)")
  if not scheme or (scheme ~= "" and not uri.PORTS[scheme]) then
    return nil, "bad uri: " .. text
  elseif scheme == "" then
    scheme = uri.request_variable("scheme")
    if not uri.PORTS[scheme] then
      return nil, "schemaless URIs require a request context: " .. text
    end
  end
  local host, port = authority:match("^(.+):(%d+)$")
  return scheme,
    host or authority,
    tonumber(port) or uri.PORTS[scheme],
    path == "" and "/" or path,
    query
end

-- stylua: ignore
local REQUEST_PHASES = {
  set = true, server_rewrite = true, rewrite = true, access = true, precontent = true,
  content = true, header_filter = true, body_filter = true, log = true,
}

---One of nginx's variables, or nil where there is no request.
---@param name string
---@return string?
function uri.request_variable(name)
  return ngx and REQUEST_PHASES[ngx.get_phase()] and ngx.var[name] or nil
end

---Like `tostring`, but a number keeps all its digits.
---@param value any
---@return string
function uri.text(value)
  if type(value) == "string" then
    return value
  end
  return type(value) == "number" and value - value == 0 and json.encode(value) or tostring(value)
end

local function escape_byte(byte)
  return ("%%%02X"):format(byte:byte())
end

local function escape(value)
  return (uri.text(value):gsub("[^A-Za-z0-9._~-]", escape_byte))
end

---As `ngx.encode_args` writes it: `true` gives the name alone, and `false` nothing.
---@param fields table
---@return string
local function encode_query(fields)
  local names, parts = {}, {}
  for name in pairs(fields) do
    names[#names + 1] = name
  end
  table.sort(names)
  for _, name in ipairs(names) do
    for _, value in ipairs(type(fields[name]) == "table" and fields[name] or { fields[name] }) do
      parts[#parts + 1] = value and escape(name) .. (value == true and "" or "=" .. escape(value))
        or nil
    end
  end
  return table.concat(parts, "&")
end

---@param query? string|table
---@return string suffix empty, or starting with "?"
function uri.query_suffix(query)
  local text = type(query) == "table" and encode_query(query) or tostring(query or "")
  return (text == "" or text:byte() == 63) and text or "?" .. text
end

return uri
