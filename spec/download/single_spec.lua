-- http.download on the scripted network: what may replace the file, and what may be joined.
local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local process = require("spec.support.process")
local stage = require("spec.download.support.stage")

describe("a download from one URL", function()
  local folder = stage.folder({ before_each = before_each, after_each = after_each })
  local virtually = kit.on_virtual_time(it)
  local FILE, NEWER, SHORTER =
    stage.publish(300000), stage.publish(300000, "b"), stage.publish(50000, "b")
  local CONDITION = { ["If-None-Match"] = '"1"' }

  local function download(mirror, opts)
    return http.download(stage.serve({ mirror })[1] .. "/file", folder.path, opts)
  end

  describe("leaves the file alone after", function()
    for _, status in ipairs({ 201, 202, 204, 205 }) do
      virtually("a " .. status .. ", which fails", function()
        assert.equal(status, kit.fails("status", download({ reply = { status = status } })).status)
        folder.holds("old")
      end)
    end

    virtually("any status without a file that the caller accepts", function()
      for _, status in ipairs({ 204, 206, 404, 500 }) do
        for _, accept in ipairs({ true, { status }, math.abs }) do
          local res = assert(download({ reply = { status = status } }, { accept = accept }))
          assert.same({ status }, { res.status, res.path })
          folder.holds("old")
        end
      end
    end)

    virtually("a 200 that the caller does not accept", function()
      kit.fails("status", download({ file = FILE }, { accept = { 404 } }))
      folder.holds("old")
    end)
  end)

  describe("checks the file in place after a 304", function()
    local UNCHANGED = { reply = { status = 304 } }

    virtually("against sha256", function()
      local opts = { headers = CONDITION, sha256 = FILE.sha256 }
      kit.contains(kit.fails("verify", download(UNCHANGED, opts)), "in place")
      process.write(folder.path, FILE.data)
      assert.equal(folder.path, assert(download(UNCHANGED, opts)).path)
      folder.holds(FILE)
      os.remove(folder.path)
      kit.fails("verify", download(UNCHANGED, opts))
    end)

    virtually("with verify", function()
      local function verify(res)
        return false, process.read(res.path)
      end
      assert.equal(
        "old",
        kit.fails("verify", download(UNCHANGED, { headers = CONDITION, verify = verify })).reason
      )
    end)
  end)

  virtually("saves the range that the caller asks for, and never adds to it", function()
    local mirror, opts = { file = FILE }, { headers = { range = "bytes=10-99999" } }
    assert.equal(206, assert(download(mirror, opts)).status)
    folder.holds(FILE.data:sub(11, 100000))
    mirror.cut = 5000
    kit.fails("network", download(mirror, opts))
    assert.equal(1, #mirror.requests)
  end)

  describe("that is cut", function()
    virtually("goes on from the byte it reached, and looks like one response", function()
      local mirror = { file = FILE, cut = 110000 }
      local res = assert(download(mirror, { headers = CONDITION }))
      folder.holds(FILE)
      assert.same({ "-", "110000-", "220000-" }, stage.ranges(mirror))
      assert.same(
        { '"1-a300000"' },
        { mirror.requests[2]["if-range"], mirror.requests[2]["if-none-match"] }
      )
      assert.same(
        { 200, "300000" },
        { res.status, res.headers["content-length"], res.headers["content-range"] }
      )
    end)

    virtually("goes on after idle_timeout, without a length, and past a cap on ranges", function()
      for _, mirror in ipairs({
        { file = FILE, stall = 200000 },
        { file = FILE, cut = 200000, sized = false },
        { file = FILE, cut = 150000, ranges = "capped" },
        { file = FILE, cut = 150000, ranges = "early" },
      }) do
        process.write(folder.path, "old")
        assert(download(mirror))
        folder.holds(FILE)
      end
    end)

    virtually("goes on without a validator if there is a digest", function()
      assert(
        download({ file = FILE, cut = 100000, etag = false }, { sha256 = FILE.sha256:upper() })
      )
      folder.holds(FILE)
    end)

    local function dated(date)
      return { ["Last-Modified"] = "Mon, 28 Feb 2000 23:59:30 GMT", Date = date }
    end

    virtually("takes a date for a validator once it is a minute old", function()
      assert(download({
        file = FILE,
        cut = 100000,
        etag = false,
        headers = dated("Tue, 29 Feb 2000 00:00:30 GMT"),
      }))
      folder.holds(FILE)
    end)

    virtually("fails if nothing shows that the rest is of the same file", function()
      for _, mirror in ipairs({
        { etag = false },
        { etag = 'W/"1"', headers = dated("Wed, 01 Mar 2000 00:00:00 GMT") },
        { etag = false, headers = dated("Tue, 29 Feb 2000 00:00:29 GMT") },
      }) do
        mirror.file, mirror.cut = FILE, 200000
        assert.is_true(kit.fails("network", download(mirror)).retryable)
        assert.equal(1, #mirror.requests)
      end
      folder.holds("old")
    end)

    virtually("stops at the first try that gains nothing", function()
      local mirror = { file = FILE, cut = 1000, ranges = "ignore" }
      kit.fails("network", download(mirror))
      assert.equal(2, #mirror.requests)
      folder.holds("old")
    end)

    local function cut_once(changes)
      return {
        file = FILE,
        on_request = function(mirror)
          mirror.cut = #mirror.requests == 1 and 100000 or nil
          for name, value in pairs(#mirror.requests == 2 and changes or {}) do
            mirror[name] = value
          end
        end,
      }
    end

    for _, how in ipairs({ "ignore", "refuse", "late", "whole", "garbled" }) do
      virtually("starts again where ranges are answered badly: " .. how, function()
        assert(download(cut_once({ ranges = how })))
        folder.holds(FILE)
      end)
    end

    virtually("finds out by the digest that a range held other bytes", function()
      assert(download(cut_once({ ranges = "lie" }), { sha256 = FILE.sha256 }))
      folder.holds(FILE)
    end)

    virtually("saves the new file alone if it changed meanwhile", function()
      for _, file in ipairs({ NEWER, SHORTER }) do
        for _, if_range in ipairs({ true, false }) do
          for _, sha256 in ipairs({ false, file.sha256 }) do
            process.write(folder.path, "old")
            assert(
              download(cut_once({ file = file, if_range = if_range }), { sha256 = sha256 or nil })
            )
            folder.holds(file)
          end
        end
      end
    end)

    virtually("gives up on a file that changes every time", function()
      local mirror = { file = FILE, cut = 1000 }
      function mirror.on_request()
        mirror.etag = ('"%d"'):format(#mirror.requests)
      end
      kit.fails("network", download(mirror))
      assert.equal(4, #mirror.requests)
    end)

    virtually("still reports a wrong digest as that", function()
      kit.fails("verify", download({ file = NEWER, cut = 100000 }, { sha256 = FILE.sha256 }))
      folder.holds("old")
    end)

    virtually("counts the whole file for on_progress, max_body and timeout", function()
      local last = { 0 }
      local function on_progress(...)
        assert.is_true((...) > last[1])
        last = { ... }
      end
      assert(download({ file = FILE, cut = 70000 }, { on_progress = on_progress }))
      assert.same({ 300000, 300000 }, last)
      kit.fails(
        "too_large",
        download({ file = FILE, cut = 70000, sized = false }, { max_body = 100000 })
      )
      local err =
        kit.fails("timeout", download({ file = FILE, cut = 1000, latency = 1 }, { timeout = 5 }))
      assert.same({ true, "http://m1.test/file" }, { err.retryable, err.url })
    end)
  end)

  virtually("keeps a URL's secrets out of its own errors", function()
    stage.serve({ { file = FILE } })
    local url = "http://user:secret@m1.test/file?key=secret"
    for _, case in ipairs({
      { folder.path, { sha256 = NEWER.sha256 } },
      { folder.path, { timeout = 0.001 } },
      { "/dev/null/file" },
    }) do
      local _, err = http.download(url, case[1], case[2])
      kit.contains(err, "GET http://m1.test/file?key=")
      assert.is_nil(err.message:find("secret"))
      assert.equal("http://m1.test/file?key=secret", err.url)
    end
  end)

  virtually("takes no virtual time for the disk", function()
    assert(download({ reply = { body = "new", delay = 2 } }))
    assert.equal(2, kit.elapsed())
    assert.equal("new", fanout.fs.read(folder.path))
  end)
end)
