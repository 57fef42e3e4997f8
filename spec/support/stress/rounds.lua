-- Splits a long run into rounds, reads the gauge at rest after each, and raises unless nothing
-- is live and memory and descriptors have stayed flat since the warm-up.
local host = require("spec.support.resty.host")

local rounds = { COUNT = 10 }

local WARM_UP = 3

-- Room for compiled traces and for idle connections, whose number follows the latest burst.
-- AddressSanitizer holds freed memory back, so resident size says nothing under it.
local SLACK = {
  lua = 1024,
  malloc = 4096,
  resident = os.getenv("ASAN_OPTIONS") and math.huge or 16384,
  descriptors = 100,
}

--- `play(round)` returns how many requests it made and then a reading of the gauge. `report`
--- gets a line for each round. Returns the number of requests.
function rounds.run(play, report)
  local total, warm, reading = 0, {}, nil
  for round = 1, rounds.COUNT do
    local count
    count, reading = play(round)
    total, reading.descriptors = total + count, host.descriptors(reading.pid)
    report(
      ("%8d requests, %4d descriptors, KB: %6d Lua, %6s malloc, %6d resident"):format(
        total,
        reading.descriptors,
        reading.lua,
        reading.malloc or "-",
        reading.resident
      )
    )
    assert(reading.live == 0, "work is still live at rest")
    if round <= WARM_UP then
      for name in pairs(SLACK) do
        warm[name] = reading[name] and math.max(reading[name], warm[name] or 0)
      end
    end
  end
  for name, level in pairs(warm) do
    if reading[name] > level + SLACK[name] then
      error(("%s grew from %d to %d"):format(name, level, reading[name]), 0)
    end
  end
  return total
end

return rounds
