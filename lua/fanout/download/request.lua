-- Turns a download's options into those of one of its requests.
local headers = require("fanout.download.headers")

local request = {}

local OF_THE_DOWNLOAD = { "sha256", "verify", "timeout", "on_progress", "resume", "split" }
local CONDITIONS = { ["if-none-match"] = true, ["if-modified-since"] = true }
local USUAL_STATUSES = { 200, 203, 206, 300, 301, 302, 303, 304, 305, 306, 307, 308 }

---How servers turn down a `Range`.
request.RANGE_REFUSALS = { [400] = true, [416] = true, [501] = true }

---Whether a body with this status is the file, or the part of it that the caller's `Range` names.
---@param opts fanout.download.Options
---@param status integer
---@return boolean
function request.carries_file(opts, status)
  return status == 200 or status == 203 or (status == 206 and headers.has(opts.headers, "range"))
end

---Whether offsets in the file are offsets in the server's bytes, so that ranges can be asked for.
---@param opts fanout.download.Options
---@return boolean
function request.allows_ranges(opts)
  return not opts.decode and not headers.has(opts.headers, "range")
end

---@param accept any
---@return boolean
local function is_list(accept)
  return type(accept) == "table" and not (getmetatable(accept) or {}).__call
end

---@param opts fanout.download.Options
---@param status integer
---@return any
local function caller_accepts(opts, status)
  local accept = opts.accept --[[@as any]]
  if accept == nil and status == 304 then
    return headers.has(opts.headers, "if-none-match")
      or headers.has(opts.headers, "if-modified-since")
  elseif accept == nil then
    return request.carries_file(opts, status) or (status >= 300 and status < 400)
  elseif accept == true then
    return true
  elseif is_list(accept) then
    for _, listed in ipairs(accept) do
      if listed == status then
        return true
      end
    end
    return false
  end
  return accept(status)
end

---@param opts fanout.download.Options
---@param ranged boolean
---@param begun boolean
---@return integer[]|function
local function accepted(opts, ranged, begun)
  local function accepts(status)
    if ranged and (status == 206 or request.RANGE_REFUSALS[status]) then
      return status == 206
    end
    return (not begun or request.carries_file(opts, status)) and caller_accepts(opts, status)
  end
  if opts.accept ~= nil and not is_list(opts.accept) then
    return accepts
  end
  -- With a list, unlike a function, the error for a refused status has the response's body.
  local list = { ranged and 206 or nil }
  for _, status in
    ipairs(opts.accept --[[@as integer[]?]] or USUAL_STATUSES)
  do
    list[#list + 1] = accepts(status) and status or nil
  end
  return list
end

---@param opts fanout.download.Options
---@param transfer fanout.download.Transfer
---@param begun boolean a response has carried the file, so conditions are met and nothing else will do
---@return fanout.http.Options
function request.options(opts, transfer, begun)
  local own, fields = {}, {}
  for name, value in pairs(opts) do
    own[name] = value
  end
  for _, name in ipairs(OF_THE_DOWNLOAD) do
    own[name] = nil
  end
  for name, value in pairs(opts.headers or {}) do
    local lower = tostring(name):lower()
    local replaced = transfer.ranged and (lower == "range" or lower == "if-range")
    if not (replaced or (begun and CONDITIONS[lower])) then
      fields[name] = value
    end
  end
  if transfer.ranged then
    local copy = assert(transfer.copy)
    local last = transfer.to < (copy.size or math.huge) and ("%.0f"):format(transfer.to - 1) or ""
    fields.Range, fields["If-Range"] = ("bytes=%.0f-%s"):format(transfer.at, last), copy.validator
  end
  own.headers, own.accept = fields, accepted(opts, transfer.ranged, begun)
  own.stream, own.decode, own.signal = true, opts.decode or false, transfer.controller.signal
  return own
end

return request
