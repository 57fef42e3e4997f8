-- The chaos run from outside: gives each request a seed and a fate, and checks how it ends.
local random = require("spec.support.stress.random")
local rounds = require("spec.support.stress.rounds")
local worker = require("spec.support.stress.worker")

local FATES = { "leave", "leave", "exit", "exec", "redirect", "raise", "kill" }
local STATUSES = { exit = "403", redirect = "302", raise = "500" }

-- Seconds that a request may take on average, some ten times what it needs.
local PACE = 0.02

local function check(request, outcome, body)
  local expected_body = request.fate == "exec" and "small" or tostring(request.seed)
  local right = outcome == (STATUSES[request.fate] or "200")
    and (outcome ~= "200" or body == expected_body)
  if not right and outcome ~= "left" then
    error(("%s ended as %s: %s"):format(request.path, outcome, body), 0)
  end
end

--- Makes at least `count` requests, and returns how many.
return function(count, seed, report)
  local pick, sent, deadline = random(seed), 0, os.time() + 60 + count * PACE
  return worker.run({
    handler = "spec.support.stress.chaos_handler",
    width = 32,
    check = check,
    expected_log = { "planned crash" },
    report = report,
    total = function()
      return sent
    end,
    round = function()
      local last = sent + count / rounds.COUNT
      return function()
        if sent >= last then
          return nil
        end
        assert(os.time() < deadline, "the run is out of time")
        sent = sent + 1
        local request = { seed = pick(2 ^ 30), fate = FATES[pick(16)] or "answer" }
        request.path = ("/work?seed=%d&fate=%s"):format(request.seed, request.fate)
        request.leave_after_ms = request.fate == "leave" and pick(10) - 1 or nil
        return request
      end
    end,
  })
end
