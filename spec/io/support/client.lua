-- Debian's lua-redis on a fanout socket. Its package has no folder for Lua 5.4, where it runs too.
local redis =
  assert(loadfile(package.searchpath("redis", package.path .. ";/usr/share/lua/5.1/?.lua")))()

-- Returns a `connect` function for a cluster pool.
return function(port)
  return function()
    local socket = require("fanout").tcp()
    local ok, err = socket:connect("127.0.0.1", port)
    if not ok then
      return nil, err
    end
    return redis.connect({ socket = socket })
  end
end
