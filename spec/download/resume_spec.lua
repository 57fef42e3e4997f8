-- `resume`: what a later call takes from the part files, and what it does not trust.
local fanout = require("fanout")
local fs = require("fanout.fs")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local process = require("spec.support.process")
local stage = require("spec.download.support.stage")

describe("resume", function()
  local folder = stage.folder({ before_each = before_each, after_each = after_each })
  local virtually = kit.on_virtual_time(it)
  local FILE, NEWER = stage.publish(3000000), stage.publish(3000000, "b")
  local PARTS = { "file.part", "file.part.notes" }

  local function download(mirror, sha256, name)
    local url = stage.serve({ mirror })[1] .. (name or "/file")
    return http.download(url, folder.path, { resume = true, sha256 = sha256 })
  end

  local function interrupt(sha256, name)
    kit.fails("connect", download({ file = FILE, cut = 2500000, dies = 1 }, sha256, name))
    folder.holds("old", kit.unpack(PARTS))
  end

  local function finish(file, sha256, name)
    local mirror = { file = file }
    assert(download(mirror, sha256, name))
    folder.holds(file)
    return stage.ranges(mirror)
  end

  local function edit(name, change)
    process.write(folder.path .. name, (change(process.read(folder.path .. name))))
  end

  virtually("goes on from the byte that a failed call reached", function()
    for _, sha256 in ipairs({ false, FILE.sha256 }) do
      process.write(folder.path, "old")
      interrupt(sha256 or nil)
      assert.equal(FILE.data:sub(1, 2500000), process.read(folder.path .. ".part"))
      assert.same({ "2500000-" }, finish(FILE, sha256 or nil))
    end
  end)

  virtually("goes on after a call that could not read the part", function()
    interrupt()
    local create = fs.create
    function fs.create(path, opts)
      local file, err = create(path, opts)
      if not (file and opts.keep == ".part") then
        return file, err
      end
      local function fail()
        return nil, fanout.error("io", "the disk failed", { code = "EIO" })
      end
      local function close()
        return file:close()
      end
      return { read = fail, sha256 = fail, close = close }
    end
    local _, res, err = pcall(download, { file = FILE, cut = 1000, dies = 1 })
    fs.create = create
    kit.fails("connect", res, err)
    assert.same({ "2500000-" }, finish(FILE))
  end)

  virtually("goes on after a cancellation", function()
    kit.fails("timeout", fanout.timeout(0.07, download, { file = FILE, stall = 500000 }))
    assert.same({ "500000-" }, finish(FILE))
  end)

  virtually("asks for the last byte again, if only the checks were left", function()
    local opts = { resume = true, timeout = 5, verify = kit.after(10, true) }
    kit.fails(
      "timeout",
      http.download(stage.serve({ { file = FILE } })[1] .. "/file", folder.path, opts)
    )
    assert.same({ "2999999-" }, finish(FILE))
  end)

  virtually("is off by default, and leaves the part files alone then", function()
    interrupt()
    assert(http.download(stage.serve({ { file = NEWER } })[1] .. "/file", folder.path))
    folder.holds(NEWER, kit.unpack(PARTS))
  end)

  virtually("leaves nothing when nothing arrived, or the bytes were wrong", function()
    kit.fails("connect", download({ dies = 0 }))
    folder.holds("old")
    kit.fails("verify", download({ file = NEWER }, FILE.sha256))
    folder.holds("old")
  end)

  virtually("keeps the part files through a call that reaches no server", function()
    interrupt()
    kit.fails("connect", download({ dies = 0 }, nil, "/another"))
    kit.fails("status", download({ reply = { status = 503 } }))
    assert.same({ "2500000-" }, finish(FILE))
  end)

  virtually("starts again for a file that has changed", function()
    for _, if_range in ipairs({ true, false }) do
      process.write(folder.path, "old")
      interrupt()
      assert(download({ file = NEWER, if_range = if_range }))
      folder.holds(NEWER)
    end
  end)

  virtually("starts again for another URL or digest, whatever the validator", function()
    interrupt()
    assert(download({ file = NEWER, etag = '"1-a3000000"' }, nil, "/another"))
    folder.holds(NEWER)
    process.write(folder.path, "old")
    interrupt(FILE.sha256)
    assert.same({ "-" }, finish(NEWER, NEWER.sha256))
  end)

  virtually("gets the right file though the earlier bytes came from a stale server", function()
    interrupt(NEWER.sha256)
    assert.same({ "2500000-", "-" }, finish(NEWER, NEWER.sha256))
  end)

  virtually("fetches a damaged piece again, and no other", function()
    interrupt()
    edit(".part", function(text)
      return "X" .. text:sub(2)
    end)
    assert.same({ "0-1048575", "2500000-" }, finish(FILE))
  end)

  local DAMAGE = {
    ["a part that was cut short"] = { ".part", "^(" .. ("."):rep(300) .. ").*", "%1" },
    ["a part with more at its end"] = { ".part", "$", ("junk"):rep(200000) },
    ["notes that end in mid-line"] = { ".part.notes", "......$", "" },
    ["notes with another size"] = { ".part.notes", "size 3", "size 4" },
    ["notes that claim too much"] = { ".part.notes", "(%d+) %d+ (%x+\n)$", "%1 900000 %2" },
    ["notes with no piece yet"] = { ".part.notes", "\n0 .*", "\n" },
  }
  for name, damage in pairs(DAMAGE) do
    virtually("gets the right file from " .. name, function()
      interrupt()
      edit(damage[1], function(text)
        return text:gsub(damage[2], damage[3], 1)
      end)
      finish(FILE)
    end)
  end

  virtually("takes a part whose only piece is damaged for its own", function()
    kit.fails("timeout", fanout.timeout(0.07, download, { file = FILE, stall = 500000 }))
    edit(".part", function(text)
      return "X" .. text:sub(2)
    end)
    assert.same({ "-" }, finish(FILE))
  end)

  describe("leaves alone", function()
    -- Neither a call that fails nor one that succeeds may change the files with these names.
    local function assert_untouched(...)
      local before = {}
      for _, name in ipairs({ ... }) do
        before[name] = process.read(folder.dir .. "/" .. name)
      end
      kit.fails("connect", download({ file = FILE, cut = 2500000, dies = 1 }))
      folder.holds("old", ...)
      assert(download({ file = FILE }))
      folder.holds(FILE, ...)
      for name, text in pairs(before) do
        assert.is_true(text == process.read(folder.dir .. "/" .. name), name)
      end
    end

    virtually("another file that has the part's name", function()
      process.write(folder.path .. ".part", "chapter one")
      assert_untouched("file.part")
    end)

    virtually("the permissions of such a file", function()
      process.write(folder.path .. ".part", "private")
      process.check({ "chmod", "600", folder.path .. ".part" })
      process.check({ "chmod", "644", folder.path })
      assert_untouched("file.part")
      assert.equal("600", process.check({ "stat", "--printf=%a", folder.path .. ".part" }))
    end)

    virtually("such a file beside the notes of a part that has gone", function()
      interrupt()
      process.write(folder.path .. ".part", NEWER.data)
      assert_untouched("file.part")
    end)

    virtually("another file that has the notes' name", function()
      process.write(folder.path .. ".part.notes", "to do")
      assert_untouched("file.part.notes")
    end)

    virtually("the files of a later version", function()
      interrupt()
      edit(".part.notes", function(text)
        return text:gsub("part 1", "part 12", 1)
      end)
      assert_untouched(kit.unpack(PARTS))
    end)
  end)

  virtually("writes through no link that has the part's name", function()
    for _, flags in ipairs({ "-f", "-sf" }) do
      process.write(folder.dir .. "/precious", "kept")
      process.check({ "ln", flags, "precious", "file.part" }, { cwd = folder.dir })
      assert(download({ file = FILE }))
      folder.holds(FILE, "file.part", "precious")
      assert.equal("kept", process.read(folder.dir .. "/precious"))
    end
  end)

  virtually("downloads to a name that leaves no room for a suffix", function()
    for _, length in ipairs({ 247, 255 }) do
      local name = ("n"):rep(length)
      assert(
        http.download(
          stage.serve({ { file = FILE } })[1] .. "/file",
          folder.dir .. "/" .. name,
          { resume = true }
        )
      )
      folder.holds("old", name)
      os.remove(folder.dir .. "/" .. name)
    end
  end)

  virtually("leaves part files that are in use to their user", function()
    interrupt()
    local held = assert(fs.create(folder.path, { keep = ".part" }))
    assert(download({ file = NEWER }))
    folder.holds(NEWER, kit.unpack(PARTS))
    held:close()
    assert.same({ "2500000-" }, finish(FILE))
  end)

  virtually("keeps a private file's parts private, and a URL's secrets out of them", function()
    process.check({ "chmod", "600", folder.path })
    interrupt(nil, "/file?key=secret")
    assert.equal(
      "600 600 ",
      process.check({ "stat", "--printf=%a ", kit.unpack(PARTS) }, { cwd = folder.dir })
    )
    assert.is_nil(process.read(folder.path .. ".part.notes"):find("secret"))
  end)

  describe("opens the files of version 1", function()
    local SAMPLE = stage.publish(1000)
    local function resume_sample(name, sha256)
      for _, suffix in ipairs({ ".part", ".part.notes" }) do
        process.write(
          folder.path .. suffix,
          process.read("spec/download/version1/" .. name .. suffix)
        )
      end
      return finish(SAMPLE, sha256)
    end

    virtually("made with a digest", function()
      assert.same({ "300-599", "800-" }, resume_sample("digest", SAMPLE.sha256))
    end)

    virtually("made with a validator", function()
      assert.same({ "400-" }, resume_sample("validator"))
    end)
  end)

  describe("from mirrors", function()
    local function from(mirrors, opts)
      opts.resume = true
      return fanout.mirrors((stage.serve(mirrors))):download("/file", folder.path, opts)
    end

    local function fetched(res)
      local bytes = 0
      for _, attempt in ipairs(res.attempts) do
        bytes = bytes + attempt.bytes
      end
      return bytes
    end

    virtually("keeps every mirror's pieces", function()
      local large = stage.publish(9000000)
      local mirrors = { { file = large }, { file = large }, { file = large } }
      local err = kit.fails("timeout", from(mirrors, { sha256 = large.sha256, timeout = 0.15 }))
      assert.is_true(fetched(err) > 3000000)
      assert.equal(
        9000000 - fetched(err),
        fetched(assert(from(mirrors, { sha256 = large.sha256 })))
      )
      folder.holds(large)
    end)

    virtually("keeps the copy that outran the first, and goes back to its mirror", function()
      local mirrors = { { file = NEWER, rate = 1000 }, { file = FILE, rate = 1e6 } }
      kit.fails("timeout", from(mirrors, { timeout = 2 }))
      local res = assert(from(mirrors, {}))
      assert.is_true(fetched(res) < 1300000)
      assert.equal("http://m2.test", res.attempts[1].mirror)
      folder.holds(FILE)
    end)
  end)
end)
