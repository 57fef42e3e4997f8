-- mirrors:download on the scripted network: how fast it is, how polite, and whom it blames.
local fanout = require("fanout")
local kit = require("spec.support.kit")
local process = require("spec.support.process")
local stage = require("spec.download.support.stage")

describe("mirrors:download", function()
  local folder = stage.folder({ before_each = before_each, after_each = after_each })
  local virtually = kit.on_virtual_time(it)
  local LARGE, STALE, LONGER =
    stage.publish(6000000), stage.publish(6000000, "b"), stage.publish(7000000, "b")
  local SMALL = stage.publish(100000)
  local set, urls, log

  --- Each mirror has `file` and sends 1 MB a second, unless it says otherwise.
  local function serve(file, mirrors, set_opts)
    for _, mirror in ipairs(mirrors) do
      mirror.file, mirror.rate = mirror.file or file, mirror.rate or 1e6
    end
    urls, log = stage.serve(mirrors)
    set = fanout.mirrors(urls, set_opts)
  end

  local function download(file, mirrors, opts)
    serve(file, mirrors)
    local res = assert(set:download("/file", folder.path, opts))
    folder.holds(file)
    return res
  end

  local function checked(file, mirrors, split)
    return download(file, mirrors, { sha256 = file.sha256, split = split })
  end

  local function column(name, rows)
    local values = {}
    for index, row in ipairs(rows or set:stats()) do
      values[index] = row[name]
    end
    return values
  end

  local function took_at_most(seconds)
    assert.is_true(kit.elapsed() <= seconds, ("it took %g s"):format(kit.elapsed()))
  end

  local function bytes_by_mirror(res)
    local bytes, total = {}, 0
    for _, attempt in ipairs(res.attempts) do
      bytes[attempt.mirror], total =
        (bytes[attempt.mirror] or 0) + attempt.bytes, total + attempt.bytes
    end
    return bytes, total
  end

  virtually("does not wait out a dead mirror after an outage of all", function()
    local mirrors = { { latency = 1000 }, { latency = 1000 } }
    serve(SMALL, mirrors)
    kit.fails("aggregate", set:download("/file", folder.path))
    mirrors[2].latency = nil
    assert(set:download("/file", folder.path, { timeout = 1 }))
    folder.holds(SMALL)
  end)

  describe("with a digest", function()
    virtually("adds up the speeds of equal mirrors", function()
      local res = checked(LARGE, { {}, {}, {} })
      took_at_most(2.15)
      assert.equal(6000000, select(2, bytes_by_mirror(res)))
      assert.same(
        { 200, folder.path, "6000000" },
        { res.status, res.path, res.headers["content-length"] }
      )
      assert.same({ 0, 0, 0 }, column("failed"))
      assert.is_true(#log <= 10)
    end)

    virtually("shares the file out by speed, and names the mirror that sent the most", function()
      local res = checked(LARGE, { { rate = 1e5 }, { rate = 4e5 }, { rate = 16e5 } })
      took_at_most(6 / 2.1 * 1.08)
      assert.equal(urls[3], res.mirror)
      assert.near(6000000 * 16 / 21, bytes_by_mirror(res)[urls[3]], 200000)
    end)

    for name, first in pairs({
      trickles = { rate = 100 },
      ["stalls in the body"] = { stall = 1000 },
      ["never answers"] = { latency = 1000 },
      ["lacks the file"] = { reply = { status = 404 } },
    }) do
      virtually("loses little to a first mirror that " .. name, function()
        checked(LARGE, { first, {}, {} })
        took_at_most(first.latency and 3.7 or 3.3)
      end)
    end

    virtually("keeps what a mirror sent before it died", function()
      local res = checked(LARGE, { { cut = 700000, dies = 1 }, {}, {} })
      took_at_most(2.85)
      assert.same({ "failed", 700000 }, { res.attempts[1].outcome, res.attempts[1].bytes })
      assert.same({ false, true, true }, column("healthy"))
    end)

    virtually("uses a mirror again after one stall", function()
      local hiccups = { rate = 1e5 }
      function hiccups.on_request()
        hiccups.stall = #hiccups.requests == 1 and 50000 or nil
      end
      checked(LARGE, { hiccups, { rate = 1e5 } })
      took_at_most(32)
    end)

    virtually("does not take a slow disk for a fault of the mirrors", function()
      stage.with_slow_disk(function()
        return 0.03
      end, checked, LARGE, { {}, {}, {} })
      assert.is_true(#log <= 12, #log .. " requests")
    end)

    virtually("gets the file from mirrors that cut every response", function()
      checked(LARGE, { { cut = 300000 }, { cut = 500000 }, { cut = 400000 } })
      took_at_most(2.3)
    end)

    virtually("uses no more mirrors than split", function()
      for split, asked in ipairs({ 1, 2, 3, 4 }) do
        local res, count = checked(LARGE, { {}, {}, {}, {}, {} }, split ~= 3 and split or nil), 0
        for _ in pairs(bytes_by_mirror(res)) do
          count = count + 1
        end
        assert.equal(asked, count)
      end
    end)

    virtually("gives a slow mirror's place to another", function()
      checked(LARGE, { { rate = 100 }, {} }, 1)
      took_at_most(7)
      checked(LARGE, { { rate = 100 }, { rate = 100 }, { rate = 100 }, {} })
      took_at_most(14)
    end)

    for name, bad in pairs({
      ["is stale"] = { file = STALE },
      ["is stale, with another size"] = { file = LONGER },
      ["is stale, and shorter"] = { file = SMALL },
      ["is stale and fast"] = { file = STALE, rate = 1e7 },
      ["ignores Range"] = { ranges = "ignore" },
      ["refuses Range"] = { ranges = "refuse" },
      ["sends other bytes for a range"] = { ranges = "lie" },
      ["sends the whole file for a range"] = { ranges = "whole" },
    }) do
      for position = bad.file and 1 or 2, 3 do
        virtually(("shows that mirror %d %s, and no other"):format(position, name), function()
          local mirrors = { {}, {}, {} }
          mirrors[position] = bad
          checked(LARGE, mirrors)
          for index, row in ipairs(set:stats()) do
            assert.equal(index == position, row.failed > 0)
          end
          took_at_most(bad.file and 13 or 9)
        end)
      end
    end

    virtually("keeps a stale mirror out of the next download", function()
      local mirrors = { {}, { file = STALE }, {} }
      checked(LARGE, mirrors)
      local asked, started = #mirrors[2].requests, kit.elapsed()
      assert(set:download("/file", folder.path, { sha256 = LARGE.sha256 }))
      assert.equal(asked, #mirrors[2].requests)
      took_at_most(started + 3.2)
    end)

    virtually("lets a fast mirror that ignores Range outrun one that trickles", function()
      assert.equal(
        "http://m2.test",
        checked(LARGE, { { rate = 1000 }, { ranges = "ignore" } }).mirror
      )
      took_at_most(6.5)
    end)

    virtually("counts the whole file in on_progress, beside each request's bytes", function()
      local last, attempts = { 0 }, nil
      local function on_progress(bytes, total, so_far)
        assert.is_true(bytes > last[1])
        last, attempts = { bytes, total }, so_far
      end
      local res = download(
        LARGE,
        { {}, { file = STALE }, {} },
        { sha256 = LARGE.sha256, on_progress = on_progress }
      )
      assert.same({ 6000000, 6000000 }, last)
      assert.equal(res.attempts, attempts)
    end)
  end)

  describe("without a digest", function()
    virtually("never joins two mirrors' bytes, even under one ETag", function()
      local res = download(
        LARGE,
        { { file = STALE, cut = 3000000, dies = 1, etag = '"1"' }, { etag = '"1"' } }
      )
      assert.equal(urls[2], res.mirror)
    end)

    virtually("stays with the first of equal mirrors, and tries the others briefly", function()
      local res = download(LARGE, { {}, {}, {} })
      took_at_most(6.05)
      assert.equal(urls[1], res.mirror)
      assert.is_true(select(2, bytes_by_mirror(res)) < 6600000)
      assert.same({ true, true, true }, column("healthy"))
      assert(set:download("/file", folder.path))
      assert.same({ 2, 1, 1 }, column("requests"))
    end)

    for name, first in pairs({
      trickles = { rate = 100 },
      ["is ten times slower"] = { rate = 1e5 },
      ["trickles, with no length or validator"] = { rate = 100, sized = false, etag = false },
      ["stalls halfway"] = { stall = 3000000, rate = 1e8 },
      ["never answers"] = { latency = 1000 },
    }) do
      virtually("outruns a first mirror that " .. name, function()
        local res = download(LARGE, { first, {} })
        took_at_most(7)
        assert.same({ "cancelled", "won" }, column("outcome", res.attempts))
      end)
    end

    virtually("goes back to the slower mirror if the faster dies", function()
      local mirrors = { { rate = 1e5 }, { cut = 2000000, dies = 1 } }
      download(LARGE, mirrors)
      assert.matches("^[1-9]%d*%-$", stage.ranges(mirrors[1])[2])
    end)
  end)

  for name, fetch in pairs({ ["with a digest"] = checked, ["without one"] = download }) do
    describe(name .. ", beside a slow mirror,", function()
      virtually("goes on with a fast one that cuts every response", function()
        for _, first in ipairs({ { latency = 1000 }, { rate = 5e4 } }) do
          local started = kit.elapsed()
          fetch(LARGE, { first, { cut = 300000, rate = 2e7 } })
          took_at_most(started + 1.5)
        end
      end)

      virtually("leaves one that is slow only by its cuts", function()
        fetch(LARGE, { { cut = 1000, rate = 1e8 }, {} })
        took_at_most(6.5)
      end)

      virtually("finds a fast one that ignores Range, though split is reached", function()
        fetch(
          LARGE,
          { { rate = 5e4 }, { rate = 5e4 }, { rate = 5e4 }, { ranges = "ignore", rate = 2e7 } }
        )
        took_at_most(3)
      end)
    end)
  end

  describe("of small files", function()
    local function batch(count, limit)
      assert(fanout.each(kit.range(count), function()
        return set:download("/file", folder.path)
      end, { limit = limit }))
    end

    virtually("asks one mirror", function()
      checked(SMALL, { {}, {}, {} })
      download(SMALL, { { rate = 1e7 }, {}, {} })
      batch(5, 1)
      assert.same({ 6, 0, 0 }, column("requests"))
    end)

    virtually("leaves a mirror that trickles, and remembers that", function()
      for _, sha256 in ipairs({ false, SMALL.sha256 }) do
        local started = kit.elapsed()
        download(SMALL, { { rate = 1000 }, {} }, { sha256 = sha256 or nil })
        took_at_most(started + 0.3)
        batch(20, 1)
        assert.same({ 1, 21 }, column("requests"))
      end
    end)

    virtually("moves to a much faster mirror, though no one file is slow", function()
      serve(SMALL, { { rate = 2e5 }, { rate = 1e7 } })
      batch(20, 1)
      assert.same({ 1, 19 }, column("requests"))
    end)

    virtually("spreads those that run at once", function()
      serve(SMALL, { {}, {} })
      batch(40, 8)
      assert.equal(40, #log)
      assert.near(20, set:stats()[1].requests, 6)
    end)

    virtually("adds few requests when every mirror slows down", function()
      local mirrors = { { latency = 0.1 }, { latency = 0.1 }, { latency = 0.1 } }
      serve(SMALL, mirrors)
      batch(30, 6)
      for _, mirror in ipairs(mirrors) do
        mirror.latency, mirror.rate = 1, 5e4
      end
      batch(100, 6)
      assert.is_true(#log <= 145, #log .. " requests")
    end)

    virtually("waits as long as stagger says for an answer", function()
      serve(SMALL, { { latency = 5 }, {} }, { stagger = 10 })
      assert.equal(urls[1], assert(set:download("/file", folder.path)).mirror)
      assert.equal(1, #log)
    end)
  end)

  describe("fails", function()
    virtually("with each mirror's error, and leaves the old file", function()
      serve(
        SMALL,
        { { dies = 0 }, { reply = { status = 404 } }, { file = stage.publish(100000, "b") } }
      )
      local err =
        kit.fails("aggregate", set:download("/file", folder.path, { sha256 = SMALL.sha256 }))
      assert.same({ "connect", "status", "verify" }, column("kind", err.errors))
      assert.same({ "failed", "failed", "failed" }, column("outcome", err.attempts))
      assert.is_true(err.retryable)
      kit.contains(err, "mirrors:download /file: 3 of 3 mirrors failed; [1] connect")
      folder.holds("old")
    end)

    virtually("when every mirror is stale", function()
      serve(STALE, { {}, {}, {} })
      local err = kit.fails(
        "aggregate",
        set:download("/file", folder.path, { sha256 = LARGE.sha256, resume = true })
      )
      assert.same({ "verify", "verify", "verify" }, column("kind", err.errors))
      folder.holds("old")
    end)

    virtually("when the budget refuses another mirror", function()
      serve(SMALL, { { dies = 0 }, {} }, { budget = fanout.budget({ reserve = 0 }) })
      kit.contains(kit.fails("aggregate", set:download("/file", folder.path)), "the budget refused")
    end)

    virtually("at its timeout or signal, across mirrors", function()
      serve(LARGE, { {}, {} })
      local err = kit.fails("timeout", set:download("/file", folder.path, { timeout = 1 }))
      assert.same(
        { true, 1, "cancelled" },
        { err.retryable, err.attempts[1].elapsed, err.attempts[1].outcome }
      )
      err = kit.fails(
        "aborted",
        set:download("/file", folder.path, { signal = kit.abort_after(1, "stop") })
      )
      assert.equal("stop", err.reason)
      folder.holds("old")
    end)

    virtually("at once for a path that cannot be written, and asks no mirror", function()
      serve(SMALL, { {}, {} })
      local err = kit.fails("io", set:download("/file", "/dev/null/file"))
      assert.same({ "ENOTDIR", {}, {} }, { err.code, err.attempts, log })
      assert.same({ true, true }, column("healthy"))
    end)
  end)

  virtually("passes over a 204, and a file that verify refuses", function()
    local function verify(res)
      return #process.read(res.path) == 100000
    end
    local res = download(
      SMALL,
      { { reply = { status = 204 } }, { reply = { body = "no" } }, {} },
      { verify = verify }
    )
    assert.same({ "failed", "failed", "won" }, column("outcome", res.attempts))
  end)

  virtually("blames no mirror for a 304, whatever is in place", function()
    local opts = { sha256 = SMALL.sha256, headers = { ["If-None-Match"] = '"1"' } }
    serve(SMALL, { { reply = { status = 304 } }, { reply = { status = 304 } } })
    kit.fails("aggregate", set:download("/file", folder.path, opts))
    process.write(folder.path, SMALL.data)
    local res = assert(set:download("/file", folder.path, opts))
    assert.same({ 304, folder.path, urls[1] }, { res.status, res.path, res.mirror })
    assert.same({ { true, true }, { 0, 0 } }, { column("healthy"), column("failed") })
  end)
end)
