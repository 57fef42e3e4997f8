-- The busted helper for spec/luv/portable_spec.lua: each spec's body is a detached task, which
-- luv's loop runs.
local busted = require("busted")
local fanout = require("fanout")
local uv = require("luv")

require("spec.support.helper")
require("fanout.luv").attach(uv)

-- Specs with these words in their names are about a call that no task encloses, so they are called
-- as they are, with luv attached.
local OUTERMOST = {
  "outside a task",
  "outside any task",
  "outermost",
  "only during a run",
  "reports an uncollected failure",
  "one abort",
  "that its task's end closes",
  "the task that left it half read ends",
}

local function is_outermost(element)
  for _, words in ipairs(element and OUTERMOST or {}) do
    if (element.name or ""):find(words, 1, true) then
      return true
    end
  end
  return element and is_outermost(busted.parent(element))
end

busted.subscribe({ "test", "start" }, function(element)
  local body = element.run
  if not is_outermost(element) then
    function element.run()
      local task = fanout.detach(function()
        local ok, err = xpcall(body, debug.traceback)
        return { ok = ok, err = err }
      end)
      uv.run()
      assert(task:done(), "uv.run returned before the task had ended")
      local outcome = assert(task:wait())
      if not outcome.ok then
        error(outcome.err, 0)
      end
    end
  end
  return nil, true
end)
