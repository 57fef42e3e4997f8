-- The resty.http adapter refuses a URI, or else splits it into parts that it would split alike.
local uri = require("fanout.compat.resty_http.uri")

return function(input)
  local scheme, host, port, path, query = uri.split(input)
  if not scheme then
    return assert(type(host) == "string")
  end
  assert(uri.PORTS[scheme] and port >= 0 and not host:find("[/?]") and path:find("^/[^?]*$"))
  local again = { uri.split(scheme .. "://" .. host .. ":80" .. path .. "?" .. query) }
  assert(again[2] == host and again[4] == path and again[5] == query)
  assert(uri.query_suffix({ name = input }):find("^%?name=[%w._~%%-]*$"))
end
