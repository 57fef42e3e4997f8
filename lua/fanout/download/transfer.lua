-- One request of a download: which copy its response belongs to, its bytes into that copy, and what
-- its end says about its source.
--
-- A transfer has no claim on its range. It writes whatever its copy lacks until it meets bytes that
-- are there, so one that stalls is in nobody's way. It is stopped by its signal and never by
-- cancelling its task, which would close the files that the task opened.
local Ranges = require("fanout.download.ranges")
local errors = require("fanout.download.errors")
local fanout = require("fanout")
local headers = require("fanout.download.headers")
local history = require("fanout.download.history")
local notes = require("fanout.download.notes")
local request = require("fanout.download.request")

local RATE_WINDOW = 1 -- the rate is that of the last one to two of these, in seconds
local SHORTEST_SAMPLE = 0.01 -- seconds of a body that say anything about its rate
local LONGEST_CATCH_UP = 1024 * 1024 -- bytes that are read past, in preference to asking again
local MOST_CHANGES = 2 -- of the file on one source, before it is given up

---@class fanout.download.Transfer
---@field job fanout.download.Job
---@field source fanout.download.Source
---@field attempt fanout.Attempt
---@field controller fanout.Controller
---@field copy? fanout.download.Copy
---@field ranged boolean
---@field at number the offset of the next byte
---@field to number where its range ends; math.huge if that is not known
---@field written fanout.download.Ranges
---@field started number
---@field answered? number when its response began
---@field heard? number when it last began to wait for the server; nil while it waits for the disk
---@field longest_gap number seconds between two pieces of its body
---@field res? fanout.http.Response
---@field private received number
---@field private marks { time: number, received: number }[] the starts of the two latest windows
local Transfer = {}
Transfer.__index = Transfer

---@param job fanout.download.Job
---@param source fanout.download.Source
---@param span fanout.download.Span? nil asks for the whole file
---@return fanout.download.Transfer
function Transfer.new(job, source, span)
  local self = setmetatable({
    job = job,
    source = source,
    attempt = { mirror = source.shown, outcome = "cancelled", elapsed = 0, bytes = 0 },
    controller = fanout.controller(),
    ranged = span ~= nil,
    at = span and span.from or 0,
    to = span and span.to or math.huge,
    written = Ranges.new(),
    started = fanout.now(),
    heard = fanout.now(),
    longest_gap = 0,
    received = 0,
  }, Transfer)
  self:write_to(job:copy_for(source))
  return self
end

---@private
---@param copy fanout.download.Copy?
function Transfer:write_to(copy)
  if self.copy then
    self.copy.writers = self.copy.writers - 1
  end
  self.copy = copy
  if copy then
    copy.writers = copy.writers + 1
  end
end

---Ends the request, and no longer counts as running. Its task ends soon after.
function Transfer:leave()
  assert(not self:has_left())
  self.attempt.elapsed = fanout.now() - self.started
  if self.copy then
    self.copy.writers = self.copy.writers - 1
  end
  history.set_running(self.source.history, self, nil)
  self.controller:abort()
end

---@return boolean
function Transfer:has_left()
  return self.controller.signal.aborted
end

---While this holds, its copy already has bytes that `at` has yet to pass.
---@return boolean
function Transfer:is_writing()
  return self.heard == nil
end

---Seconds for which it has been waiting for the server.
---@return number
function Transfer:silence()
  return self.heard and fanout.now() - self.heard or 0
end

---@return number? bytes a second, unless it is too soon to say
function Transfer:rate()
  local mark = self.marks and self.marks[1]
  local seconds = mark and fanout.now() - mark.time or 0
  return seconds >= SHORTEST_SAMPLE and (self.received - mark.received) / seconds or nil
end

---Whether it has nothing more to add, or has reached bytes that another transfer brought. One that
---has just begun, or that could not ask for a later range, reads past those.
---@return boolean
function Transfer:is_overtaken()
  local copy = self.copy
  if not copy or self:is_writing() then
    return false
  end
  local from = copy.have:gap(self.at, math.min(self.to, copy.size or math.huge))
  if copy.dropped or not from then
    return true
  end
  local allowed = self.written.count == 0 and LONGEST_CATCH_UP or 0
  return self.source.takes_ranges and from - self.at > allowed
end

---Which file a response is of. A validator holds for one URL. That of a redirect's target is taken
---without its query, which is often a signature that changes each time.
---@private
---@param res fanout.http.Response
---@param size number?
---@return fanout.download.Identity
function Transfer:identify(res, size)
  local job = self.job
  local validator = not job.digest and headers.strong_validator(res.headers)
  if not validator or not job.allows_ranges then
    return { size = size, file = job.allows_ranges and job.digest_identity or nil }
  end
  local first_hop = res.redirects and res.redirects[1]
  local route = first_hop and first_hop.url .. " " .. res.url:gsub("%?.*", "") or res.url
  local facts = table.concat({ route, validator, res.headers["content-encoding"] or "" }, "\n")
  return {
    size = size,
    file = "validator " .. notes.fingerprint(facts),
    source = notes.source(self.source.url),
    validator = validator,
  }
end

---Records that the source cannot be asked for ranges. It can still send the whole file.
---@private
---@param err fanout.Error
function Transfer:refused_range(err)
  self.source.takes_ranges, self.source.races = false, 0
  self.job:blame(self, err)
end

---Reads which bytes of how large a file the body holds.
---@private
---@param res fanout.http.Response
---@return number? from nil if it is not the range that was asked for
---@return number? to
---@return number? size
function Transfer:extent(res)
  local length = headers.count(res.headers["content-length"])
  if not self.ranged or res.status ~= 206 then
    return 0, length or math.huge, length
  end
  local from, to, size = headers.content_range(res.headers["content-range"])
  if from and from <= self.at and self.at < to and (length or to - from) == to - from then
    return from, to, size
  end
  return nil
end

---The copy that the source has been adding to, unless its file is now another.
---@private
---@param identity fanout.download.Identity
---@return fanout.download.Copy?
function Transfer:matching_copy(identity)
  local source = self.source
  source.size = identity.size or false
  local copy = self.job:copy_for(source)
  if not copy then
    return nil
  end
  local sizes_agree = not (copy.size and identity.size) or copy.size == identity.size
  if identity.file and identity.file == copy.file and sizes_agree then
    copy.size = copy.size or identity.size
    return copy
  end
  source.copy, source.changes = nil, source.changes + 1
  if not self.job.digest then
    self.job.store:drop(copy)
  end
  return nil
end

---Finds the copy for a response that carries the file. Returns false if its body is of no use.
---@private
---@param res fanout.http.Response
---@return boolean
---@return fanout.Error?
function Transfer:place(res)
  local job, source = self.job, self.source
  local from, to, size = self:extent(res)
  if not (from and to) then
    self:refused_range(errors.new("network", res.url, "the range is not the one asked for"))
    return false
  elseif size and size > (job.opts.max_body or math.huge) then
    local reason = ("the file is larger than the max_body of %.0f bytes"):format(job.opts.max_body)
    return false, errors.new("too_large", res.url, reason)
  end
  history.answered(source.history, fanout.now() - self.started, size)
  local has_company = self.copy and self.copy.writers > 1
  local identity = self:identify(res, size)
  local copy = self:matching_copy(identity)
  if self.ranged and res.status ~= 206 and (copy or job.digest) then
    self:refused_range(errors.new("status", res.url, "it ignores Range", { status = res.status }))
  end
  local as_planned = copy == self.copy and res.status == 206
  if self.ranged and not as_planned and (from > 0 or has_company) then
    source.races = source.requests == 1 and 0 or source.races -- it has yet to show its speed
    return false
  end
  copy = copy or job:add_copy(identity)
  self:write_to(copy)
  self.at, self.to, self.res, source.copy = from, to, res, copy
  copy.transfers[#copy.transfers + 1] = self
  return true
end

---@private
---@param count integer
function Transfer:count(count)
  local now = fanout.now()
  self.at, self.received, self.heard = self.at + count, self.received + count, now
  self.attempt.bytes, self.attempt.elapsed = self.written.count, now - self.started
  if now - self.marks[2].time >= RATE_WINDOW then
    self.marks = { self.marks[2], { time = now, received = self.received } }
  end
end

---@private
---@param res fanout.http.Response
---@return fanout.Error?
function Transfer:receive(res)
  local job, copy = self.job, assert(self.copy)
  local mark = { time = fanout.now(), received = 0 }
  self.answered, self.heard, self.marks = mark.time, mark.time, { mark, mark }
  job:wake(true)
  -- At the end of its range it reads once more, to see that the body ends there too.
  while not job.store.error and (self.at == self.to or not self:is_overtaken()) do
    local chunk, err = res:read()
    if not chunk then
      if not err and self.to == math.huge then
        copy.unsized, copy.size, self.to = not copy.size, copy.size or self.at, self.at
      end
      local short = self.at < (res.status == 206 and self.to or math.max(self.to, copy.size or 0))
      return short and (err or errors.new("network", res.url, "the body ends early")) or nil
    elseif self.at + #chunk > math.min(self.to, copy.size or math.huge) then
      local excess = errors.new("network", res.url, "the body is longer than its headers say")
      job.store:drop(copy)
      if not self.ranged then
        return excess
      end
      self:refused_range(excess)
      return nil
    end
    self.longest_gap, self.heard = math.max(self.longest_gap, self:silence()), nil
    job.store:write(copy, self.at, chunk, self.written)
    self:count(#chunk)
    if job.opts.on_progress then
      job:wake()
    end
  end
  return nil
end

---@private
---@return fanout.Error?
function Transfer:fetch()
  local job, source = self.job, self.source
  local res, err = job.get(source.url, request.options(job.opts, self, job.begun))
  if not res then
    ---@cast err fanout.Error
    if not (self.ranged and request.RANGE_REFUSALS[err.status]) then
      return err
    end
    local size = headers.unsatisfied_size(err.response and err.response.headers["content-range"])
    if job.digest and size and size ~= source.size and size ~= self.copy.size then
      source.size, source.copy = size, nil
    else
      self:refused_range(err)
    end
    return nil
  end
  if self:has_left() then
    res:close()
    return nil
  elseif request.carries_file(job.opts, res.status) or (self.ranged and res.status == 206) then
    job.begun = true
    local placed
    placed, err = self:place(res)
    err = placed and self:receive(res) or err
  else
    self.res, job.fileless = res, job.fileless or self
  end
  res:close()
  return err
end

---Whether the source may be asked again after this failure: the transfer was cut, but gained
---something that can be built on.
---@private
---@param err fanout.Error
---@return boolean
function Transfer:can_go_on(err)
  local copy = self.copy
  return (err.kind == "network" or err.kind == "timeout")
    and self.written.count > 0
    and copy ~= nil
    and copy.file ~= nil
    and not copy.dropped
end

---The body of the transfer's task.
function Transfer:run()
  local job, source = self.job, self.source
  local err = self:fetch()
  if self:has_left() and fanout.is_error(err, "aborted") then
    err = nil
  elseif err then
    job:blame(self, err)
  end
  if err and not self:can_go_on(err) or source.changes > MOST_CHANGES and (err or not self.res) then
    source.error = err or errors.new("network", source.url, "the file keeps changing")
  end
  local seconds = math.max(fanout.now() - self.started, SHORTEST_SAMPLE)
  local since = source.cut and source.cut.since or self.started
  source.cut = err and { rate = self.written.count / seconds, since = since } or nil
  job:ended(self)
end

return Transfer
