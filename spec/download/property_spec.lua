-- Seeded random inputs for the parsers, the set of ranges, and whole downloads. FANOUT_SEEDS sets how
-- many downloads are tried.
local Ranges = require("fanout.download.ranges")
local fanout = require("fanout")
local headers = require("fanout.download.headers")
local kit = require("spec.support.kit")
local notes = require("fanout.download.notes")
local process = require("spec.support.process")
local stage = require("spec.download.support.stage")

--- Returns `roll(n)`, from 1 to n, and `pick(list)`. It is the same on every interpreter.
local function dice(seed)
  local state = seed * 7919 % 2147483647
  local function roll(sides)
    state = state * 48271 % 2147483647
    return math.floor(state / 16) % sides + 1
  end
  return roll, function(list)
    return list[roll(#list)]
  end
end

local function mutate(text, roll, pick)
  local JUNK =
    { "", "0", "9", "-", "/", " ", "\n", "\n\n", "\0", "\255", "*", "e9", "0x", ".", ("9"):rep(20) }
  for _ = 1, roll(3) do
    local at = roll(#text + 1)
    text = text:sub(1, at - 1) .. pick(JUNK) .. text:sub(at + roll(3) - 1)
  end
  return text
end

describe("for any input", function()
  it("Content-Range gives a span within the file, or nothing", function()
    local roll, pick = dice(1)
    for _ = 1, 5000 do
      local from = (roll(1000) - 1) * pick({ 1, 2 ^ 32 })
      local to = from + roll(1000)
      local size = to + roll(3) - 1
      local text = ("bytes %.0f-%.0f/%.0f"):format(from, to - 1, size)
      assert.same({ from, to, size }, { headers.content_range(text) })
      text = mutate(text, roll, pick)
      from, to, size = headers.content_range(text)
      if from then
        assert.is_true(0 <= from and from < to and to <= size and size < 2 ^ 53, text)
        assert.equal(
          ("%.0f-%.0f/%.0f"):format(from, to - 1, size),
          (text:match("%d.*"):gsub("%f[%d]0+(%d)", "%1"))
        )
      end
    end
  end)

  it("a date is a validator from a minute of age on", function()
    local roll, pick = dice(2)
    for _ = 1, 5000 do
      local midnight, age = roll(60000) * 86400, pick({ -86400, 0, 59, 60, 86400 })
      local function date(time)
        return os.date("!%a, %d %b %Y %H:%M:%S GMT", time)
      end
      local fields = { ["last-modified"] = date(midnight - 30), date = date(midnight - 30 + age) }
      assert.equal(age >= 60 and fields["last-modified"] or nil, headers.strong_validator(fields))
      fields["last-modified"] = mutate(fields["last-modified"], roll, pick)
      assert.is_nil((headers.strong_validator(fields) or ""):find("%c"))
    end
  end)

  it(
    "notes are read as they were written, and damaged ones give only pieces that could be",
    function()
      local roll, pick = dice(3)
      for _ = 1, 2000 do
        local identity =
          { file = "validator 1", size = pick({ 5000, 2 ^ 40 }), source = "2", validator = '"a b"' }
        local text, pieces = notes.head(identity), {}
        for index = 1, roll(4) - 1 do
          local from = identity.size - 1000 - roll(4000)
          pieces[index] =
            { from = from, to = from + roll(1000), sha256 = tostring(roll(9)):rep(64) }
          text = text .. notes.line(pieces[index])
        end
        assert.same({ identity, pieces, {} }, { notes.parse(text) })
        identity, pieces = notes.parse(mutate(text, roll, pick))
        assert.is_nil((identity and identity.validator or ""):find("%c"))
        for _, piece in ipairs(pieces) do
          assert.is_true(piece.from % 1 == 0 and 0 <= piece.from and piece.from < piece.to)
          assert.is_true(piece.to <= (identity.size or 2 ^ 53))
        end
      end
    end
  )

  it("a set of ranges agrees with a table of its bytes", function()
    local roll = dice(4)
    for _ = 1, 300 do
      local ranges, bytes = Ranges.new(), {}
      for _ = 1, roll(12) do
        local from = roll(60) - 1
        local to = from + roll(9) - 1
        ranges:add(from, to)
        for offset = from, to - 1 do
          bytes[offset] = true
        end
      end
      local missing, found, start = {}, {}, roll(30) - 1
      for offset = start, 69 do
        missing[offset] = not bytes[offset] or nil
      end
      for from, to in ranges:gaps(start, 70) do
        assert.is_true(from == start or bytes[from - 1])
        for offset = from, to - 1 do
          found[offset] = true
        end
      end
      assert.same(missing, found)
    end
  end)
end)

describe("whatever the mirrors do", function()
  local folder = stage.folder({ before_each = before_each, after_each = after_each })
  local SIZES = { 1, 40000, 700000, 4500000 }

  local function random_mirror(editions, roll, pick)
    local size, mirror = #editions[1].data, {}
    local function sometimes(...)
      return roll(4) == 1 and pick({ ... }) or nil
    end
    function mirror.on_request()
      if #mirror.requests > 1 and roll(mirror.steady) > 1 then
        return
      end
      mirror.file = sometimes(editions[2], editions[3]) or editions[1]
      mirror.rate, mirror.latency = pick({ 2e3, 2e5, 3e6, 1e8 }), pick({ 0.01, 0.01, 0.4, 100 })
      mirror.cut = sometimes(0, math.ceil(size / 7), math.ceil(size / 2))
      mirror.stall = not mirror.cut and sometimes(0, math.ceil(size / 3)) or nil
      mirror.ranges =
        sometimes("ignore", "refuse", "early", "late", "capped", "whole", "garbled", mirror.may_lie)
      mirror.etag, mirror.if_range, mirror.sized = sometimes('W/"1"'), roll(3) > 1, roll(5) > 1
      mirror.reply = roll(8) == 1 and { status = pick({ 204, 404, 503 }) } or nil
    end
    mirror.steady, mirror.dies = pick({ 2, 1000 }), sometimes(0, 1, 3)
    return mirror
  end

  local function play(seed)
    local roll, pick = dice(seed)
    local size = pick(SIZES)
    local editions =
      { stage.publish(size), stage.publish(size, "b"), stage.publish(pick(SIZES) + 1, "c") }
    local opts = {
      sha256 = roll(2) == 1 and editions[1].sha256 or nil,
      resume = roll(2) == 1,
      split = roll(4),
    }
    local mirrors = {}
    for index = 1, roll(4) do
      mirrors[index] = random_mirror(editions, roll, pick)
      mirrors[index].may_lie = opts.sha256 and "lie" -- nothing but a digest can show that
    end
    local has_good = roll(3) > 1
    if has_good then
      table.insert(
        mirrors,
        roll(#mirrors + 1),
        { file = editions[1], ranges = roll(4) == 1 and "ignore" or nil }
      )
    end
    local urls, log = stage.serve(mirrors)
    local set, res, err = fanout.mirrors(urls), nil, nil
    local slowest = pick({ 0, 0.002, 0.04 })
    local function disk_delay()
      return roll(3) == 1 and slowest or 0
    end
    for call = 1, 3 do
      opts.timeout = call < 3 and pick({ 0.05, 0.3, 2 }) or nil
      res, err = stage.with_slow_disk(disk_delay, set.download, set, "/file", folder.path, opts)
      if res then
        break
      end
      assert.is_true(process.read(folder.path) == "old", "a failure changed the file")
    end
    assert.is_true(#log < 400, #log .. " requests")
    assert(res or not has_good, tostring(err))
    if res then
      local saved = process.read(folder.path)
      local is_whole = saved == editions[2].data or saved == editions[3].data
      folder.holds(not opts.sha256 and is_whole and saved or editions[1])
    end
    return true
  end

  it("the file is the old one or a right one, and one good mirror is enough #standalone", function()
    for seed = tonumber(os.getenv("FANOUT_FIRST_SEED") or 1), tonumber(os.getenv("FANOUT_SEEDS") or 60) do
      os.remove(folder.path .. ".part")
      os.remove(folder.path .. ".part.notes")
      process.write(folder.path, "old")
      local ok, problem = pcall(kit.run, play, seed)
      assert(ok and problem, ("seed %d: %s"):format(seed, tostring(problem)))
    end
  end)
end)
