-- Many clients at once, some of which hang up. It runs on luv, so it shares nothing with fanout.
local uv = require("luv")

-- busted unloads modules after each file. If luv's first table were then collected, it would free
-- the loop that every later `require("luv")` goes on using.
debug.getregistry()[uv] = true

local client = {}

local PATIENCE_MS = 30000

local function exchange(port, request, finish)
  local socket, timer, pieces = uv.new_tcp(), uv.new_timer(), {}
  local function close(outcome)
    if not socket:is_closing() then
      socket:close()
      timer:close()
      finish(outcome, table.concat(pieces):match("\r\n\r\n(.*)$"))
    end
  end
  timer:start(PATIENCE_MS, 0, function()
    close("hung")
  end)
  socket:connect("127.0.0.1", port, function(refusal)
    if refusal then
      return close(refusal)
    end
    socket:write(("GET %s HTTP/1.0\r\n\r\n"):format(request.path))
    if request.leave_after_ms then
      timer:start(request.leave_after_ms, 0, function()
        close("left")
      end)
    end
    socket:read_start(function(err, piece)
      if piece then
        table.insert(pieces, piece)
      else
        close(err or table.concat(pieces):match("^%S+ (%d+)") or "closed")
      end
    end)
  end)
end

--- Sends what `next_request()` gives until it gives nil, `width` at a time. A request is
--- `{ path, leave_after_ms }`. `check(request, outcome, body)` gets the status as text, or "left",
--- "hung", "closed" or an error code. The first error from either function ends the run.
function client.drive(port, width, next_request, check)
  local failure
  local function guard(fn, ...)
    local ok, result = pcall(fn, ...)
    failure = failure or not ok and result
    return not failure and result
  end
  local function advance()
    local request = guard(next_request)
    if request then
      exchange(port, request, function(outcome, body)
        guard(check, request, outcome, body)
        advance()
      end)
    end
  end
  uv.update_time()
  for _ = 1, width do
    advance()
  end
  uv.run()
  if failure then
    error(failure, 0)
  end
end

return client
