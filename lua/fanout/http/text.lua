--- Lines and server-sent events, from a stream's chunks. Its state lives in the stream, so a loop
--- that is left early loses nothing.
local text = {}

local LIMIT = 16 * 1024 * 1024
local MARK = "\239\187\191"

---@class fanout.http.Event
---@field event string "message" unless the server named it
---@field data string
---@field id? string the latest that the server gave

---@class fanout.http.Text
---@field chunk string the latest, which is unread from `at` on
---@field at integer
---@field pieces string[] of a line that began in earlier chunks
---@field size integer of those
---@field begun? boolean whether a line has been taken
---@field after_cr? boolean whether the last line ended at a CR, to which an LF may belong
---@field data string[] of the event so far
---@field data_size integer
---@field event? string
---@field id? string

---@return fanout.http.Text
function text.new()
  return { chunk = "", at = 1, pieces = {}, size = 0, data = {}, data_size = 0 }
end

--- Takes what has been fetched and not yet given out, if there is any.
---@param state fanout.http.Text
---@return string?
function text.rest(state)
  local rest = table.concat(state.pieces) .. state.chunk:sub(state.at)
  state.chunk, state.at, state.pieces, state.size = "", 1, {}, 0
  return rest ~= "" and rest or nil
end

local function complete(state, line)
  if state.size > 0 then
    line = table.concat(state.pieces) .. line
    state.pieces, state.size = {}, 0
  end
  if not state.begun then
    state.begun = true
    return line:sub(1, #MARK) == MARK and line:sub(#MARK + 1) or line
  end
  return line
end

--- The text before the next match of `ending`, and true; or at the end what is left, and false; or
--- nil if a line is past the limit.
local function take(state, fetch, ending, plain)
  while true do
    local chunk, at = state.chunk, state.at
    if state.after_cr and at <= #chunk then
      at, state.after_cr = chunk:byte(at) == 10 and at + 1 or at, false
    end
    local found = chunk:find(ending, at, plain)
    if found then
      state.at, state.after_cr = found + 1, chunk:byte(found) == 13
      return complete(state, chunk:sub(at, found - 1)), true
    elseif at <= #chunk then
      state.pieces[#state.pieces + 1] = chunk:sub(at)
      state.size = state.size + #chunk - at + 1
    end
    state.chunk, state.at = "", 1
    if state.size > LIMIT + #MARK + 1 then
      return nil
    end
    chunk = fetch()
    if not chunk then
      return complete(state, ""), false
    end
    state.chunk = chunk
  end
end

--- The next line, nil at the end, or false if it is past the limit.
---@param state fanout.http.Text
---@param fetch fun(): string? raises on a failure
---@return string|false|nil
function text.line(state, fetch)
  local line, ended = take(state, fetch, "\n", true)
  if line and ended and line:byte(-1) == 13 then
    line = line:sub(1, -2)
  elseif line == "" and not ended then
    return nil
  end
  return line ~= nil and #line <= LIMIT and line
end

local function note_field(state, line)
  local colon = line:find(":", 1, true) or #line + 1
  local name, value =
    line:sub(1, colon - 1), line:sub(colon + (line:byte(colon + 1) == 32 and 2 or 1))
  if name == "data" then
    state.data[#state.data + 1] = value
    state.data_size = state.data_size + #value + 1
  elseif name == "event" then
    state.event = value ~= "" and value or nil
  elseif name == "id" and not value:find("\0", 1, true) then
    state.id = value ~= "" and value or nil
  end
end

--- The next event, nil at the end, or false if it is past the limit. As the standard says, one that
--- lacks its blank line at the end is no event.
---@param state fanout.http.Text
---@param fetch fun(): string? raises on a failure
---@return fanout.http.Event|false|nil
function text.event(state, fetch)
  while state.data_size <= LIMIT + 1 do
    local line, ended = take(state, fetch, "[\r\n]", false)
    if not line or #line > LIMIT then
      return false
    elseif not ended then
      return nil
    elseif line ~= "" then
      note_field(state, line)
    elseif state.data_size == 0 then
      state.event = nil
    else
      local event =
        { event = state.event or "message", data = table.concat(state.data, "\n"), id = state.id }
      state.event, state.data, state.data_size = nil, {}, 0
      return event
    end
  end
  return false
end

return text
