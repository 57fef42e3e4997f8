-- A seeded generator that gives the same numbers on every interpreter and shares no state.
local MODULUS = 2147483647

--- Returns `pick`: `pick(n)` is one of 1 .. n, and `pick(list)` is one of its items.
return function(seed)
  local state = seed % (MODULUS - 1) + 1
  local function pick(choices)
    if type(choices) == "table" then
      return choices[pick(#choices)]
    end
    state = state * 48271 % MODULUS
    return state % choices + 1
  end
  -- The first numbers of neighbouring seeds are alike.
  for _ = 1, 3 do
    pick(1)
  end
  return pick
end
