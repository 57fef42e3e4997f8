-- The books of one run of a plan: what happened, and which promises were broken. A fault is noted
-- rather than raised, since the work under test may swallow any error.
local fanout = require("fanout")

local Ledger = {}
Ledger.__index = Ledger

local Token = {
  __tostring = function(token)
    return token.name
  end,
}

function Ledger.new(may_deadlock)
  return setmetatable({
    may_deadlock = may_deadlock,
    epoch = 0,
    serial = 0,
    trace = {},
    faults = {},
    promises = {},
  }, Ledger)
end

--- Milliseconds since the run began.
function Ledger:now()
  return math.floor((fanout.now() - self.epoch) * 1000 + 0.5)
end

function Ledger:name(prefix)
  self.serial = self.serial + 1
  return prefix .. self.serial
end

function Ledger:note(who, what)
  self.trace[#self.trace + 1] = ("%d %s %s"):format(self:now(), who, what)
end

function Ledger:check(holds, who, fault)
  if not holds then
    self.faults[#self.faults + 1] = who .. " " .. fault
    self:note(who, "FAULT: " .. fault)
  end
end

--- Something that must happen exactly once by the end. Returns the function that says it did.
function Ledger:once(who, what)
  local promise = { who = who, what = what, kept = 0 }
  self.promises[#self.promises + 1] = promise
  return function()
    promise.kept = promise.kept + 1
    self:note(who, what)
  end
end

--- A value that is found nowhere else.
function Ledger:token(prefix)
  return setmetatable({ name = self:name(prefix) }, Token)
end

--- Raises a new error, which must then reach a caller or the handler.
function Ledger:raise(who)
  local token = self:token("error")
  token.arrive = self:once(token.name, "reaches a caller or the handler")
  self:note(who, "raises " .. token.name)
  error(token)
end

--- Accounts for a failure that came back, and returns a name for it that is the same on a replay.
function Ledger:receive(who, err)
  if getmetatable(err) == Token then
    if err.arrive then
      err.arrive()
      err.arrive = nil
    end
    return err.name
  end
  if not fanout.is_error(err) then
    self:check(false, who, "got a stray error: " .. tostring(err))
    return "stray"
  end
  self:check(self.may_deadlock or err.kind ~= "deadlock", who, "was told of a deadlock")
  local members = {}
  for index = 1, err.errors and 6 or 0 do
    members[#members + 1] = err.errors[index] and self:receive(who, err.errors[index])
  end
  return err.kind .. (err.errors and "(" .. table.concat(members, ",") .. ")" or "")
end

--- The `on_error` handler.
function Ledger:report(err)
  self:note("handler", "gets " .. self:receive("handler", err))
  if getmetatable(err) == Token then
    -- Each combinator that held the error of a shared task reports it.
    self:check(self.tasks_shared or not err.reported, err.name, "was reported twice")
    err.reported = true
  end
end

function Ledger:close()
  for _, promise in ipairs(self.promises) do
    self:check(promise.kept == 1, promise.who, ("%s %d times"):format(promise.what, promise.kept))
  end
end

return Ledger
