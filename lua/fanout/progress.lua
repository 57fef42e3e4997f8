-- fanout.progress: an `on_progress` callback that draws one line on stderr, if that is a terminal.
local check = require("fanout.check")
local engine = require("fanout.internal.engine")
local fanout = require("fanout")

local BAR_WIDTH = 24
local REDRAW_INTERVAL = 0.1

-- Wrapping is off while the line is drawn, so a narrow terminal cuts it short instead of scrolling.
local FRAME = "\r\27[?7l%s\27[K\27[?7h"
-- A batch can end without notice. With the last column filled, other output wraps to a new line,
-- while a carriage return still leads back to this one.
local PARK_CURSOR = "\27[999C "

---Three digits at most: 999, 1.23k, 45.6M.
---@param number number
---@return string
local function abbreviate(number)
  for _, unit in ipairs({ "", "k", "M", "G" }) do
    if number < 999.5 then
      return ("%.3g%s"):format(number, unit)
    end
    number = number / 1000
  end
  return ("%.3gT"):format(number)
end

---@param seconds number
---@return string
local function clock(seconds)
  seconds = math.floor(seconds + 0.5)
  local hours, minutes = math.floor(seconds / 3600), math.floor(seconds / 60) % 60
  if hours > 0 then
    return ("%.0f:%02d:%02d"):format(hours, minutes, seconds % 60)
  end
  return ("%d:%02d"):format(minutes, seconds % 60)
end

---@param done number
---@param total number?
---@param elapsed number
---@param head_start number how much of `done` was there before
---@return string
local function describe(done, total, elapsed, head_start)
  local rate = elapsed > 0 and (done - head_start) / elapsed or 0
  local speed = abbreviate(rate) .. "/s"
  if not total then
    return ("%s  %s  %s"):format(abbreviate(done), speed, clock(elapsed))
  end

  local filled = done < total and math.floor(BAR_WIDTH * done / total) or BAR_WIDTH
  local bar = ("#"):rep(filled) .. ("-"):rep(BAR_WIDTH - filled)
  local time = "in " .. clock(elapsed)
  if done < total then
    time = (rate > 0 and clock((total - done) / rate) or "?") .. " left"
  end
  return ("[%s] %.0f/%.0f  %s  %s"):format(bar, done, total, speed, time)
end

local function stay_quiet() end

---Makes an `on_progress` for one batch or download. Its rate counts from this call.
---@param label? string
---@return fun(done: number, total: number?)
return function(label)
  if label ~= nil then
    check.argument("fanout.progress", "label", label, check.string)
  end
  if not engine.is_terminal() then
    return stay_quiet
  end

  local prefix = label and label:gsub("%c", " ") .. " " or ""
  local started, drawn_at, shown = fanout.now(), -math.huge, nil
  local head_start

  return function(done, total)
    check.argument("on_progress", "done", done, check.amount)
    local now, finished = fanout.now(), done == total
    -- A batch reports its first entry. A download that is resumed begins with all that it had.
    head_start = head_start or (done > 1 and not finished and done or 0)
    -- Without a total any call may be the last, so the count on screen must never be behind.
    local count = finished and "all" or not total and abbreviate(done) or nil
    if count == shown and (finished or now - drawn_at < REDRAW_INTERVAL) then
      return
    end
    drawn_at, shown = now, count
    local line = prefix .. describe(done, total, now - started, math.min(head_start, done))
    io.stderr:write(FRAME:format(line) .. (finished and "\n" or PARK_CURSOR))
  end
end
