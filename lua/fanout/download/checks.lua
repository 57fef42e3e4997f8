-- Applies `sha256` and `verify` to what a download has got, and finds out whose fault a failure is.
--
-- When a copy from several sources has the wrong digest, nothing says which of them is wrong. The
-- digests of their pieces are kept, and the sources go on with a copy each, until one of them is
-- shown wrong or the right file is there to compare the pieces with.
local errors = require("fanout.download.errors")
local fanout = require("fanout")
local fs = require("fanout.fs")

local checks = {}

local REAL_SHARE = 0.02 -- of the file, below which a source was left behind rather than helping

---A piece of a copy that had the wrong digest.
---@class fanout.download.Suspect: fanout.download.Piece
---@field transfer fanout.download.Transfer

---@param url string
---@param found string
---@return fanout.Error
local function wrong_digest(url, found)
  return errors.new("verify", url, ("the file's sha256 is %s, not the one expected"):format(found))
end

---@param job fanout.download.Job
---@param res fanout.http.Response
---@return fanout.Error?
local function refusal(job, res)
  local ok, reason = job.opts.verify(res)
  if ok then
    return nil
  end
  local detail = reason ~= nil and ": " .. tostring(reason) or ""
  return errors.new(
    "verify",
    res.url,
    "the file did not pass verify" .. detail,
    { reason = reason }
  )
end

---The transfers that a copy's bytes came from, the bytes of each source, and the source with most.
---@param copy fanout.download.Copy
---@return fanout.download.Transfer[] contributors
---@return table<fanout.download.Source, number> bytes
---@return fanout.download.Transfer main the first from that source
local function contributions(copy)
  local contributors, bytes, firsts, main = {}, {}, {}, nil
  for _, transfer in ipairs(copy.transfers) do
    local source = transfer.source
    if transfer.written.count > 0 or (copy.size == 0 and not main) then
      contributors[#contributors + 1] = transfer
      bytes[source], firsts[source] =
        (bytes[source] or 0) + transfer.written.count, firsts[source] or transfer
      main = main and bytes[main.source] >= bytes[source] and main or firsts[source]
    end
  end
  return contributors, bytes, main or copy.transfers[1]
end

---Gives up a source whose bytes are wrong.
---@param job fanout.download.Job
---@param transfer fanout.download.Transfer
---@param err fanout.Error
local function reject(job, transfer, err)
  if not transfer.source.error then
    job:blame(transfer, err)
  end
  transfer.attempt.outcome, transfer.attempt.error = "failed", err
  transfer.source.error, transfer.source.blamed = err, true
end

---@param job fanout.download.Job
---@param copy fanout.download.Copy
---@param err fanout.Error
local function investigate(job, copy, err)
  local contributors, bytes, main = contributions(copy)
  local source = main.source
  local is_alone = not copy.resumed and bytes[source] == copy.size
  if is_alone and (not source.takes_ranges or (#contributors == 1 and not main.ranged)) then
    for _, transfer in ipairs(contributors) do
      reject(job, transfer, err)
    end
    job.may_share = true
  elseif is_alone then
    -- Its ranges may be wrong, or its file have changed, and the whole still be right.
    source.takes_ranges, source.mismatch = false, err
    job:blame(contributors[#contributors], err)
  else
    job.may_share = false
    for _, transfer in ipairs(contributors) do
      for _, span in ipairs(transfer.written.spans) do
        local sha256 =
          job.store:checked(assert(copy.storage):sha256(span.from, span.to - span.from))
        table.insert(
          job.suspects,
          { transfer = transfer, from = span.from, to = span.to, sha256 = sha256 }
        )
      end
    end
  end
end

---Now that the right file is known, reports the sources that had another.
---@param job fanout.download.Job
---@param copy fanout.download.Copy
local function expose(job, copy)
  local function other_bytes(transfer)
    if not transfer.source.blamed then
      transfer.source.blamed = true
      job:blame(transfer, errors.new("verify", transfer.source.url, "it has another file"))
    end
  end
  for _, suspect in ipairs(job.suspects) do
    if assert(copy.storage):sha256(suspect.from, suspect.to - suspect.from) ~= suspect.sha256 then
      other_bytes(suspect.transfer)
    end
  end
  for _, transfer in ipairs(job.digest and job.transfers or {}) do
    if transfer.source.size and transfer.source.size ~= copy.size then
      other_bytes(transfer)
    end
  end
end

---Tells the set who delivered, and who had a head start and did not.
---@param job fanout.download.Job
---@param winners fanout.download.Transfer[]
---@param bytes table<fanout.download.Source, number>
---@param main fanout.download.Transfer
local function credit(job, winners, bytes, main)
  local judged, is_ahead = {}, true
  for _, transfer in ipairs(job.transfers) do
    local source = transfer.source
    is_ahead = is_ahead and source ~= main.source
    local helped = (bytes[source] or -1) >= bytes[main.source] * REAL_SHARE and not source.error
    if judged[source] == nil and (helped or source == main.source) then
      job.set.won(source)
    elseif judged[source] == nil and is_ahead then
      job.set.beaten(source)
    end
    judged[source] = helped or source == main.source
  end
  for _, transfer in ipairs(winners) do
    local attempt = transfer.attempt
    local recovered = transfer == winners[#winners] and transfer.at == transfer.to
    if judged[transfer.source] and (attempt.outcome ~= "failed" or recovered) then
      attempt.outcome = "won"
    end
  end
  job.winner = main.source
end

---Makes one response stand for the whole file.
---@param job fanout.download.Job
---@param main fanout.download.Transfer
---@param size number
---@return fanout.http.Response
local function response_of(job, main, size)
  local res = assert(main.res)
  if main.ranged and res.status == 206 then
    res.status, res.reason, res.headers["content-range"] = 200, "OK", nil
    res.headers["content-length"] = ("%.0f"):format(size)
  end
  res.elapsed = fanout.now() - job.started
  return res
end

---Returns the response if the copy is right. Otherwise drops it, and leaves the job ready to go on.
---@param job fanout.download.Job
---@param copy fanout.download.Copy
---@return fanout.http.Response?
function checks.of_copy(job, copy)
  local store = job.store
  local contributors, bytes, main = contributions(copy)
  local file = store:whole(copy)
  local found = file and job.digest and store:checked(file:sha256())
  local res = response_of(job, main, copy.size)
  res.path = file and job.opts.verify and found == job.digest and store:checked(file:path()) or nil
  if store.error then
    return nil
  end
  local refused = res.path and refusal(job, res)
  if found ~= job.digest then
    investigate(job, copy, wrong_digest(res.url, assert(found)))
  elseif refused then
    for _, transfer in ipairs(contributors) do
      reject(job, transfer, refused)
    end
  else
    expose(job, copy)
    credit(job, contributors, bytes, main)
    res.path = job.path
    return res
  end
  store:drop(copy)
  return nil
end

---A 304 says that the file in place is the one, so the checks apply to that. If it fails them the
---source is not at fault.
---@param job fanout.download.Job
---@param res fanout.http.Response
---@return fanout.Error?
local function check_in_place(job, res)
  res.path = job.path
  if job.digest then
    local found, err = fs.sha256(job.path)
    if found ~= job.digest then
      local detail = found and "has the sha256 " .. found
        or "is unreadable: " .. assert(err).message
      return errors.new("verify", res.url, "status 304, but the file in place " .. detail)
    end
  end
  return job.opts.verify and refusal(job, res)
end

---Whether a response without a file ends the download. If not, its source is given up.
---@param job fanout.download.Job
---@param transfer fanout.download.Transfer
---@return boolean
function checks.of_fileless(job, transfer)
  local res, err = response_of(job, transfer, 0), nil
  if res.status == 304 then
    err = check_in_place(job, res)
    transfer.attempt.outcome, transfer.attempt.error = "failed", err
  elseif job.opts.accept == nil and job.opts.redirects ~= 0 then
    err = errors.new("redirect", res.url, ("status %d leads to no file"):format(res.status))
    job:blame(transfer, err)
  end
  transfer.source.error = err
  if not err then
    transfer.attempt.outcome = "won"
    credit(job, {}, { [transfer.source] = 0 }, transfer)
  end
  return not err
end

return checks
