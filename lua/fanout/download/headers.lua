-- What a response's headers say about the bytes in its body.
local headers = {}

-- A file changed twice within a second keeps its date, and clocks differ: the margin is RFC 7232's.
local SETTLED_AFTER = 60

---Fifteen digits are exact on every interpreter.
---@param digits any
---@return number?
function headers.count(digits)
  return type(digits) == "string" and #digits <= 15 and tonumber(digits:match("^%d+$") or "") or nil
end

---Reads a `Content-Range` that gives both a span and the file's size.
---@param text any
---@return number? from
---@return number? to just past the span
---@return number? size
function headers.content_range(text)
  local first, last, whole = tostring(text):lower():match("^bytes[ =]+(%d+)%-(%d+)/(%d+)$")
  local from, final, size = headers.count(first), headers.count(last), headers.count(whole)
  if from and final and size and from <= final and final < size then
    return from, final + 1, size
  end
  return nil
end

---The file's size, from the `Content-Range` of a 416.
---@param text any
---@return number?
function headers.unsatisfied_size(text)
  return headers.count(tostring(text):lower():match("^bytes %*/(%d+)$"))
end

local MONTHS = "MarAprMayJunJulAugSepOctNovDecJanFeb" -- so that a leap day ends its year

---@param text any an HTTP date, in the one form that servers may send
---@return number? seconds since an arbitrary day
local function moment(text)
  local day, name, year, hour, minute, second =
    tostring(text):match("^%a%a%a, (%d%d) (%u%l%l) (%d%d%d%d) (%d%d):(%d%d):(%d%d) GMT$")
  local place = name and MONTHS:find(name, 1, true)
  if not place then
    return nil
  end
  local month = (place - 1) / 3
  local years = tonumber(year) - (month >= 10 and 1 or 0)
  local leap_days = math.floor(years / 4) - math.floor(years / 100) + math.floor(years / 400)
  local days = years * 365 + leap_days + math.floor((153 * month + 2) / 5) + tonumber(day)
  return ((days * 24 + tonumber(hour)) * 60 + tonumber(minute)) * 60 + tonumber(second)
end

---The value that changes whenever a byte of the file does, if the response has one.
---@param fields table<string, any>
---@return string?
function headers.strong_validator(fields)
  if fields.etag then
    return tostring(fields.etag):match('^"[^"%c]*"$')
  end
  local modified, now = moment(fields["last-modified"]), moment(fields.date)
  return modified and now and now - modified >= SETTLED_AFTER and fields["last-modified"] or nil
end

---Whether a request's headers, in any case, have the lower-case `name`.
---@param fields table<string, any>?
---@param name string
---@return boolean
function headers.has(fields, name)
  for key, value in pairs(fields or {}) do
    if value and tostring(key):lower() == name then
      return true
    end
  end
  return false
end

return headers
