-- The errors that a download makes itself, worded as those of a request are.
local fanout = require("fanout")

local errors = {}

---@param url string
---@return string
function errors.without_credentials(url)
  return (url:gsub("^([^/]*//)[^/?#]*@", "%1"):gsub("#.*", ""))
end

---@param kind string
---@param url string
---@param reason string
---@param fields table?
---@return fanout.Error
function errors.new(kind, url, reason, fields)
  local shown = require("fanout.http").redact(url) -- which loads this module
  local err = fanout.error(kind, ("GET %s: %s"):format(shown, reason), fields)
  err.url, err.retryable = errors.without_credentials(url), kind == "network" or kind == "timeout"
  return err
end

return errors
