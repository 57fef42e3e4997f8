-- One download, from its options to a complete and checked copy. Its task starts and stops the
-- transfers, which are its children, and alone calls the caller's functions.
local Store = require("fanout.download.store")
local Transfer = require("fanout.download.transfer")
local checks = require("fanout.download.checks")
local fanout = require("fanout")
local history = require("fanout.download.history")
local notes = require("fanout.download.notes")
local plan = require("fanout.download.plan")
local request = require("fanout.download.request")
local speed = require("fanout.download.speed")

local DEFAULT_SPLIT = 3
local SHORTEST_TICK, LONGEST_TICK = 0.025, 0.25 -- seconds between two looks at the speeds

---A URL of the file, as its set describes it and as this download finds it.
---@class fanout.download.Source
---@field url string
---@field name? string the mirror as the caller gave it
---@field shown? string the same without credentials
---@field index? integer its key among an aggregate's errors
---@field healthy boolean
---@field probe? boolean it is to be asked first
---@field history fanout.download.History
---@field takes_ranges boolean until it shows otherwise
---@field size? number|false that it gave for the file; false if it gave none
---@field copy? fanout.download.Copy that it last added to
---@field rate? number bytes a second
---@field rate_at? number
---@field cut? { rate: number, since: number } while its transfers are cut and go on: since the first
---@field requests integer
---@field asked? boolean
---@field busy? boolean
---@field races integer times that it was started against another
---@field changes integer times that its file turned out to be another
---@field mismatch? fanout.Error its ranges added up to the wrong file
---@field blamed? boolean it is known to have other bytes
---@field error? fanout.Error why it is asked no more

---The sources of a download, and whoever keeps their health.
---@class fanout.download.Set
---@field sources fanout.download.Source[]
---@field label? string names the call in messages
---@field stagger? number seconds that a source may take to answer
---@field admit fun(): boolean whether one more source may be asked
---@field asked fun(source: fanout.download.Source)
---@field failed fun(source: fanout.download.Source, err: fanout.Error)
---@field beaten fun(source: fanout.download.Source)
---@field won fun(source: fanout.download.Source)

---@class fanout.download.Job
---@field get fun(url: string, opts: fanout.http.Options): fanout.http.Response?, fanout.Error?
---@field set fanout.download.Set
---@field path string
---@field opts fanout.download.Options
---@field digest? string
---@field digest_identity? string
---@field allows_ranges boolean
---@field split number
---@field started number
---@field store fanout.download.Store
---@field sources fanout.download.Source[] the best first
---@field transfers fanout.download.Transfer[] in the order sent
---@field attempts fanout.Attempt[] theirs
---@field running fanout.download.Transfer[] those that have neither ended nor been stopped
---@field shared? fanout.download.Copy that every source with a file of its size adds to
---@field suspects fanout.download.Suspect[]
---@field may_share boolean not while it is unknown who spoilt the last shared copy
---@field begun boolean a response has carried the file
---@field fileless? fanout.download.Transfer an accepted response that has no file, such as a 304
---@field winner? fanout.download.Source that sent the most
---@field replaced integer running sources that were given up for others
---@field frugal? boolean the budget has refused a source, so none is asked just for speed
---@field refused? boolean it has refused one that was needed
---@field fatal? fanout.Error a failure on this side, which no other source can cure
---@field private live integer transfers whose tasks have not ended
---@field private reported number the bytes last given to on_progress
---@field private planned_at number
---@field private changed? boolean since then
---@field private alarm? fanout.Future
local Job = {}
Job.__index = Job

---@param get fun(url: string, opts: fanout.http.Options): fanout.http.Response?, fanout.Error?
---@param set fanout.download.Set
---@param path string
---@param opts fanout.download.Options
---@return fanout.download.Job
function Job.new(get, set, path, opts)
  local digest, allows_ranges = opts.sha256 and opts.sha256:lower(), request.allows_ranges(opts)
  for _, source in ipairs(set.sources) do
    source.takes_ranges, source.requests, source.races, source.changes = allows_ranges, 0, 0, 0
  end
  return setmetatable({
    get = get,
    set = set,
    path = path,
    opts = opts,
    digest = digest,
    digest_identity = digest and "sha256 " .. digest,
    allows_ranges = allows_ranges,
    split = opts.split or DEFAULT_SPLIT,
    started = fanout.now(),
    store = Store.new(path, digest ~= nil),
    sources = set.sources,
    transfers = {},
    attempts = {},
    running = {},
    suspects = {},
    may_share = true,
    begun = false,
    replaced = 0,
    live = 0,
    reported = 0,
    planned_at = -math.huge,
  }, Job)
end

---The copy that a source's next response is expected to be of.
---@param source fanout.download.Source
---@return fanout.download.Copy?
function Job:copy_for(source)
  local shared, own = self.shared, source.copy
  if shared and not shared.dropped and (source.size == nil or source.size == shared.size) then
    return shared
  end
  return own and not own.dropped and own or nil
end

---Only a digest shows that bytes from different sources are of one file.
---@param copy fanout.download.Copy
function Job:offer_to_share(copy)
  local taken = self.shared and not self.shared.dropped and self.shared.writers > 0
  if self.digest and self.may_share and copy.file and copy.size and not taken then
    self.shared = copy
  end
end

---@param identity fanout.download.Identity
---@return fanout.download.Copy
function Job:add_copy(identity)
  local copy = self.store:add(identity)
  if not self.shared or self.shared.dropped then
    self:offer_to_share(copy)
  end
  return copy
end

---@param source fanout.download.Source
---@return boolean
function Job:is_available(source)
  return not (source.error or source.busy)
end

---Whether the source may be asked. Each but the first is paid for once.
---@param source fanout.download.Source
---@return boolean
function Job:admit(source)
  source.asked = source.asked or #self.transfers == 0 or self.set.admit()
  if not source.asked then
    self.frugal, self.refused = true, #self.running == 0
  end
  return source.asked
end

---@param source fanout.download.Source
---@param span fanout.download.Span?
---@return boolean started
function Job:start(source, span)
  if not self:admit(source) then
    return false
  end
  local transfer = Transfer.new(self, source, span)
  source.busy, source.requests, self.live = true, source.requests + 1, self.live + 1
  table.insert(self.transfers, transfer)
  table.insert(self.attempts, transfer.attempt)
  table.insert(self.running, transfer)
  history.set_running(source.history, transfer, true)
  self.set.asked(source)
  fanout.spawn(transfer.run, transfer)
  return true
end

---@param transfer fanout.download.Transfer
function Job:stop(transfer)
  for index, other in ipairs(self.running) do
    if other == transfer then
      speed.measure(transfer, true)
      table.remove(self.running, index)
      transfer:leave()
    end
  end
end

---@param transfer fanout.download.Transfer
function Job:ended(transfer)
  self:stop(transfer)
  transfer.source.busy, self.live = false, self.live - 1
  local copy = transfer.copy
  if copy and not copy.file and copy.have.count ~= copy.size then
    self.store:drop(copy) -- nothing can be joined to it
  end
  self:wake(true)
end

---@param transfer fanout.download.Transfer
---@param err fanout.Error
function Job:blame(transfer, err)
  transfer.attempt.outcome, transfer.attempt.error = "failed", err
  self.set.failed(transfer.source, err)
  self.fatal = self.fatal or (err.kind == "io" and err or nil)
end

---@param changed boolean? whether there is more than progress to see to
function Job:wake(changed)
  self.changed = self.changed or changed
  if self.alarm then
    self.alarm:resolve()
  end
end

---@private
---@param seconds number
function Job:wait(seconds)
  if not self.changed then
    self.alarm = fanout.future()
    self.alarm:wait({ timeout = seconds })
    self.alarm = nil
  end
end

---@private
function Job:stop_all()
  while self.running[1] do
    self:stop(self.running[1])
  end
  while self.live > 0 do
    self.changed = false
    self:wait(math.huge)
  end
end

---The count never falls, though a copy may be dropped for one that has less.
---@private
function Job:report_progress()
  local best
  for _, copy in ipairs(self.opts.on_progress and self.store.copies or {}) do
    best = best and best.have.count >= copy.have.count and best or copy
  end
  -- The last byte is reported once the file has passed its checks.
  if best and best.have.count > self.reported and best.have.count ~= best.size then
    self.reported = best.have.count
    self:call_on_progress(best.have.count, best.size)
  end
end

---@private
---@param bytes number
---@param total number?
function Job:call_on_progress(bytes, total)
  if self.set.label then
    self.opts.on_progress(bytes, total, self.attempts)
  else
    self.opts.on_progress(bytes, total)
  end
end

---Takes up what an earlier call left, if it is of this file.
---@private
function Job:open_store()
  local owner
  local copy = self.store:open(self.opts.resume, function(identity)
    for _, source in ipairs(self.sources) do
      local asked_before = not self.digest and identity.source == notes.source(source.url)
      owner = owner or (asked_before and identity.validator and source or nil)
    end
    return self.allows_ranges
      and (owner ~= nil or (self.digest ~= nil and identity.file == self.digest_identity))
  end)
  if copy then
    self:offer_to_share(copy)
    owner = owner or (not self.shared and self.sources[1] or {})
    owner.copy = copy
  end
end

---A copy with all its bytes, whose last transfer has seen its body end.
---@private
---@return fanout.download.Copy?
function Job:complete_copy()
  for _, copy in ipairs(self.store.copies) do
    local complete = copy.size and not copy.have:gap(0, copy.size)
    for _, transfer in ipairs(complete and self.running or {}) do
      local is_ending = transfer.at == transfer.to or transfer:is_writing()
      complete = complete and not (transfer.copy == copy and is_ending)
    end
    if complete then
      return copy
    end
  end
  return nil
end

---Stops and starts transfers, and waits until that may be needed again.
---@private
---@return boolean whether any source is left
function Job:steer()
  local tick = math.max(SHORTEST_TICK, math.min((fanout.now() - self.started) / 20, LONGEST_TICK))
  local has_choice = #self.sources > 1
  if has_choice and (self.changed or fanout.now() >= self.planned_at + tick) then
    self.planned_at = fanout.now()
    for _, transfer in ipairs(self.running) do
      speed.measure(transfer, false)
    end
    plan.prune(self)
    if self.running[1] then
      plan.reinforce(self)
    end
  end
  self.changed = false
  if self.live == 0 and not plan.begin(self) then
    return false
  end
  local part = self.store.part
  if part then
    self.store:checked(part:save_if_due())
  end
  self:wait((has_choice or part) and tick or math.huge)
  self:report_progress()
  return true
end

---Returns the response and its copy; or the response alone, if it has no file; or nothing, if the
---disk or every source failed.
---@return fanout.http.Response?
---@return fanout.download.Copy?
function Job:fetch()
  self:open_store()
  self.sources = history.rank(self.sources)
  while not (self.fatal or self.store.error) do
    local copy, fileless = self:complete_copy(), self.fileless
    if copy or fileless then
      self:stop_all()
      self.fileless = nil
    end
    if copy and not copy.dropped then
      local res = checks.of_copy(self, copy)
      if res and self.opts.on_progress then
        self:call_on_progress(copy.size, not copy.unsized and copy.size or nil)
      end
      if res then
        return res, copy
      end
    elseif fileless and checks.of_fileless(self, fileless) then
      return fileless.res, nil
    elseif not (copy or fileless or self:steer()) then
      break
    end
  end
  self:stop_all()
  return nil
end

---Lets go of everything, however the job ended.
function Job:close()
  for _, transfer in ipairs(self.running) do
    transfer:leave()
  end
  self.store:close()
end

return Job
