-- Asks the auth service whose token this is.
local fanout = require("fanout")
local upstream = require("upstream")

local service = upstream.client("auth")

-- A browser sends many requests at once with one token. They share one check.
local check = fanout.singleflight(function(authorization)
  local res, err =
    service:get("/check", { headers = { authorization = authorization }, timeout = 2 })
  if err and err.status ~= 401 and err.status ~= 403 then
    return nil, err
  elseif not res or res.status ~= 200 then
    return nil, fanout.error("denied", "the token was refused")
  end
  local found, json_err = res:json({ user = "/user" })
  if found and type(found.user) == "string" then
    return found.user
  end
  return nil, json_err or fanout.error("invalid", "the auth service named no user")
end)

---@param authorization? string the request's Authorization header
---@return string? user
---@return fanout.Error? err of kind `denied`, unless the service could not say
return function(authorization)
  if not authorization then
    return nil, fanout.error("denied", "there is no token")
  end
  return check(authorization)
end
