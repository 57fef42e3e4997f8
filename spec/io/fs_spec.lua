local descriptors = require("spec.io.support.descriptors")
local fanout = require("fanout")
local fs = require("fanout.fs")
local isolated = require("spec.support.isolated")
local kit = require("spec.support.kit")
local process = require("spec.support.process")

describe("fs", function()
  local dir, path
  before_each(function()
    dir = process.tmpdir()
    path = dir .. "/file"
  end)
  after_each(function()
    process.remove(dir)
  end)

  local function fails_with(code, ...)
    local err = kit.fails("io", ...)
    assert.equal(code, err.code)
    return err
  end

  local function mode_of(file)
    return process.check({ "stat", "--printf=%a", file })
  end

  describe("read", function()
    it("returns every byte, whatever the size", function()
      assert.equal(fs, fanout.fs)
      for _, size in ipairs({ 0, 1, 262143, 262144, 262145, 3000000 }) do
        local data = ("\0\r\n\255abc"):rep(math.ceil(size / 7)):sub(1, size)
        process.write(path, data)
        assert.is_true(data == fs.read(path))
      end
      assert.equal(0, descriptors.count(dir))
    end)

    it("reads files that give no size", function()
      kit.contains(fs.read("/proc/self/status"), "VmRSS")
      assert.equal("", fs.read("/dev/null"))
    end)

    it("serves as a mapper", function()
      process.write(dir .. "/a", "A")
      process.write(dir .. "/b", "B")
      assert.same({ "A", "B" }, fanout.all({ dir .. "/a", dir .. "/b" }, fs.read))
    end)

    it("says which path failed and why", function()
      kit.contains(fails_with("ENOENT", fs.read(path)), path)
      fails_with("EISDIR", fs.read(dir))
      process.write(path, "x")
      fails_with("EINVAL", fs.read(path .. "\0.txt"))
      assert.equal(0, descriptors.count(dir))
    end)

    it("waits for a FIFO's writer and reads until it leaves", function()
      process.check({ "mkfifo", path })
      local writer = process.start("{ printf a; sleep 0.05; printf b; } >" .. path)
      assert.equal("ab", fs.read(path))
      writer:stop()
    end)

    it("is cancelled on silent FIFOs, which hold no thread and stay open no longer", function()
      process.check({ "mkfifo", path })
      process.write(dir .. "/other", "free")
      local answer = fanout.race(kit.range(21), function(index)
        if index <= 20 then
          return fs.read(path)
        end
        descriptors.await(path, 20)
        kit.contains(fanout.dump(), path)
        return fs.read(dir .. "/other")
      end)
      assert.equal("free", answer)
      assert.equal(0, descriptors.count(path))
    end)

    it("is cancelled part of the way through a large file", function()
      process.check({ "truncate", "-s", "1G", path })
      kit.fails("timeout", fanout.timeout(0.005, fs.read, path))
      descriptors.await(path, 0)
    end)
  end)

  describe("write", function()
    it("creates and replaces a file, and leaves nothing beside it", function()
      assert.is_true(fs.write(path, "a longer\0text"))
      assert.equal("a longer\0text", process.read(path))
      assert.is_true(fs.write(path, ""))
      assert.equal("", process.read(path))
      assert.same({ "file" }, process.list(dir))
      assert.equal(0, descriptors.count(dir))
    end)

    it("gives a new file the usual permissions, and keeps those of an old one", function()
      process.write(dir .. "/plain", "")
      assert(fs.write(path, "new"))
      assert.equal(mode_of(dir .. "/plain"), mode_of(path))
      for _, mode in ipairs({ "600", "775" }) do
        process.check({ "chmod", mode, path })
        assert(fs.write(path, mode))
        assert.equal(mode, mode_of(path))
      end
    end)

    it("writes through symbolic links, even to a file that is yet to be made", function()
      process.check("mkdir sub && ln -s sub/next file && ln -s ../real sub/next", { cwd = dir })
      for _, data in ipairs({ "first", "second" }) do
        assert(fs.write(path, data))
        assert.equal(data, process.read(dir .. "/real"))
      end
      assert.equal("sub/next\n", process.check({ "readlink", path }))
    end)

    it("takes the longest name that the system does", function()
      local longest = dir .. "/" .. ("n"):rep(255)
      assert(fs.write(longest, "x"))
      assert.equal("x", process.read(longest))
      fails_with("ENAMETOOLONG", fs.write(longest .. "n", "x"))
    end)

    it("refuses what it cannot replace", function()
      process.check("mkfifo file && ln -s loop loop", { cwd = dir })
      fails_with("ENOTSUP", fs.write(path, "x"))
      fails_with("EISDIR", fs.write(dir, "x"))
      fails_with("ELOOP", fs.write(dir .. "/loop", "x"))
      fails_with("ENOENT", fs.write(dir .. "/missing/file", "x"))
      fails_with("ENOENT", fs.write("", "x"))
      fails_with("EINVAL", fs.write(dir .. "/a\0b", "x"))
      assert.same({ "file", "loop" }, process.list(dir))
    end)

    it("does not replace the file that its output goes to #standalone", function()
      process.write(path, "log\n")
      local source = "print(select(2, require('fanout.fs').write('/dev/stdout', 'new')).code)"
      process.check({ "sh", "-c", '"$0" -e "$1" >>"$2"', os.getenv("FANOUT_LUA"), source, path })
      assert.equal("log\nENOTSUP\n", process.read(path))
    end)

    it("never shows a reader part of a file", function()
      local versions = { ("a"):rep(300000), ("b"):rep(200000) }
      assert(fs.write(path, versions[1]))
      assert(fanout.each(kit.range(40), function(index)
        if index % 4 == 0 then
          return fs.write(path, versions[index % 8 == 0 and 1 or 2])
        end
        local found = fs.read(path)
        assert.is_true(found == versions[1] or found == versions[2])
      end, { limit = 8 }))
    end)

    it("leaves one whole version and no temporary file, whenever it is cancelled", function()
      local data = ("x"):rep(8000000)
      for _, delay in ipairs({ 0, 0.0005, 0.002, 0.005, 0.01 }) do
        process.write(path, "old")
        fanout.timeout(delay, fs.write, path, data)
        local found = process.read(path)
        assert.same({ "file" }, process.list(dir))
        assert.is_true(found == "old" or found == data)
        descriptors.await(dir, 0)
        assert.is_true(found == process.read(path))
      end
    end)

    it("keeps the old file when the disk takes only part of the new #standalone", function()
      process.write(path, "old")
      local source = [[
        assert.equal("EFBIG", kit.fails("io", fanout.fs.write(path, ("x"):rep(3e6))).code)
      ]]
      isolated.run(source, { path = path }, { limits = "-f 1000" })
      assert.equal("old", process.read(path))
      assert.same({ "file" }, process.list(dir))
    end)
  end)

  describe("create", function()
    local ABC = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"

    it("writes anywhere, and shows nothing until the commit", function()
      process.write(path, "old")
      local file = assert(fs.create(path))
      assert(file:write("c", 2))
      assert(file:write("d"))
      assert(file:write("ab", 0))
      assert.same({ "abcd", "bc", "" }, { file:read(), file:read(1, 2), file:read(9) })
      assert(file:truncate(3))
      assert.same({ "old", { "file" } }, { process.read(path), process.list(dir) })
      assert(file:commit())
      assert.same({ "abc", { "file" } }, { process.read(path), process.list(dir) })
      fails_with("ECANCELED", file:write("more"))
      assert.equal(0, descriptors.count(dir))
    end)

    it("digests what the file holds now, however it was written", function()
      for _, hashes in ipairs({ false, true }) do
        local file = assert(fs.create(path, { sha256 = hashes }))
        assert(file:write("xbcd"))
        assert.not_equal(ABC, file:sha256(0, 3))
        assert(file:write("a", 0))
        assert.not_equal(ABC, file:sha256())
        assert.equal(ABC, file:sha256(0, 3))
        assert(file:truncate(3))
        assert.equal(ABC, file:sha256())
        assert(file:write("abc", 5000000))
        assert.equal(ABC, file:sha256(5000000))
        local digest = file:sha256()
        assert(file:commit())
        assert.same(
          { digest, digest },
          { process.check({ "sha256sum", path }):match("%x+"), fs.sha256(path) }
        )
      end
      fails_with("ENOENT", fs.sha256(path .. "x"))
    end)

    it("takes writes from several tasks at once", function()
      local file, pieces = assert(fs.create(path)), {}
      assert(fanout.each(kit.range(40), function(index)
        pieces[41 - index] = string.char(index):rep(300000)
        return file:write(pieces[41 - index], (40 - index) * 300000)
      end))
      assert(file:commit())
      assert.is_true(table.concat(pieces) == process.read(path))
    end)

    it("leaves nothing when it is closed, or its task fails, even once it has a name", function()
      local function start()
        local file = assert(fs.create(path))
        assert(file:write(("x"):rep(9000000)))
        assert.equal(9000000, #process.read(assert(file:path())))
        return file
      end
      start():close()
      assert.same({}, process.list(dir))
      local kept
      fanout.run(function()
        kept = start()
        return nil, "failed"
      end)
      assert.same({}, process.list(dir))
      descriptors.await(dir, 0)
      fails_with("ECANCELED", kept:commit())
    end)

    it("does not take another writer's named file for a leftover", function()
      local file = assert(fs.create(path))
      assert(file:write("second") and file:path())
      assert(fs.write(path, "first"))
      assert(file:commit())
      assert.same({ "second", { "file" } }, { process.read(path), process.list(dir) })
    end)

    it("keeps a file under a suffix for one user at a time", function()
      local file = assert(fs.create(path, { keep = ".part" }))
      assert(file:write("ab") and file:flush())
      fails_with("EBUSY", fs.create(path, { keep = ".part" }))
      file:close()
      file = assert(fs.create(path, { keep = ".part" }))
      assert.equal(path .. ".part", file:path())
      assert(file:write("c", 2) and file:commit())
      assert.same({ "abc", { "file" } }, { process.read(path), process.list(dir) })
      assert(assert(fs.create(path, { keep = ".part" })):remove())
      assert.same({ "file" }, process.list(dir))
    end)

    it("finishes a kept file's writes when it is closed, for whoever opens it next", function()
      assert(fanout.each(kit.range(30), function(round)
        local file = assert(fs.create(path, { keep = ".part" }))
        assert.equal(round == 1 and "" or ("%03d"):format(round - 1):rep(100), file:read(0, 300))
        assert(file:write(("x"):rep(900000), 300) and file:write("", 0))
        for _ = 1, 100 do
          assert(file:write(("%03d"):format(round)))
        end
        file:close()
      end, { limit = 1 }))
    end)

    it("takes no write once a commit has begun, and says truly whether that happened", function()
      for _, pause in ipairs({ 0, 0.001, 0.05 }) do
        process.write(path, "old")
        fanout.run(function()
          local file = assert(fs.create(path))
          assert(file:write("new"))
          local commit = fanout.spawn(file.commit, file)
          fanout.yield()
          fails_with("ECANCELED", file:write("late"))
          process.sleep(pause)
          file:close()
          assert.equal(commit:wait() and "new" or "old", process.read(path))
        end)
      end
    end)

    it("commits nothing after a write that failed #standalone", function()
      local source = [[
        local file = assert(fanout.fs.create(path))
        file:write("x", 3e6)
        assert.equal("EFBIG", kit.fails("io", file:commit()).code)
      ]]
      isolated.run(source, { path = path }, { limits = "-f 1000" })
      assert.same({}, process.list(dir))
    end)

    it("leaves nothing when the process is killed #standalone", function()
      local source = ("local file = require('fanout.fs').create(%q)"):format(path)
        .. " assert(file:write('x') and file:flush()) print('written') io.flush() os.execute('kill -KILL $PPID')"
      kit.contains(process.run({ os.getenv("FANOUT_LUA"), "-e", source }), "written")
      assert.same({}, process.list(dir))
    end)

    it(
      "uses hidden names where files cannot be unnamed, and clears up after a kill #standalone",
      function()
        local build = process.tmpdir()
        finally(function()
          process.remove(build)
        end)
        local library = build .. "/preloaded.so"
        process.check({
          "cc",
          "-D_GNU_SOURCE",
          "-shared",
          "-fPIC",
          "-o",
          library,
          "spec/io/support/no_unnamed_files.c",
        })
        local env = {
          LD_PRELOAD = library,
          ASAN_OPTIONS = (os.getenv("ASAN_OPTIONS") or "") .. ":verify_asan_link_order=0",
        }
        local killed = ("local fs = require('fanout.fs') local a, b = fs.create(%q), fs.create(%q)"):format(
          path,
          path
        )
        process.run(
          { os.getenv("FANOUT_LUA"), "-e", killed .. " os.execute('kill -KILL $PPID')" },
          { env = env }
        )
        assert.equal(2, #process.list(dir))
        local source = [[
        assert(fanout.fs.create(path)):close()
        assert(fanout.each(kit.range(20), function()
          return fanout.fs.write(path, "new")
        end))
      ]]
        isolated.run(source, { path = path }, { env = env })
        assert.same({ "new", { "file" } }, { process.read(path), process.list(dir) })
      end
    )

    it("raises for a bad option or offset", function()
      kit.misuse(function()
        fs.create(path, { keep = "/../other" })
      end, "keep must be a suffix")
      local file = assert(fs.create(path))
      kit.misuse(function()
        file:write("x", -1)
      end, "the offset must be")
      fails_with("EFBIG", file:write("x", math.huge))
      file:close()
    end)
  end)

  describe("open", function()
    it("gives the size, and then every byte in pieces", function()
      for _, size in ipairs({ 0, 1, 262144, 1000000 }) do
        local data, pieces = ("0123456"):rep(math.ceil(size / 7)):sub(1, size), {}
        process.write(path, data)
        local reader = assert(fs.open(path))
        assert.equal(size, reader.size)
        repeat
          local piece, err = reader:read()
          assert.is_true(not err and #(piece or "") <= 262144)
          pieces[#pieces + 1] = piece
        until not piece
        assert.is_true(data == table.concat(pieces))
      end
      assert.equal(0, descriptors.count(dir))
    end)

    it("gives no size that is untrue, and no false end", function()
      fails_with("ENOENT", fs.open(path))
      fails_with("EISDIR", fs.open(dir))
      local reader = assert(fs.open("/proc/self/status"))
      assert.is_nil(reader.size)
      reader:close()
      fails_with("ECANCELED", reader:read())
    end)

    it("raises a read error in a for loop", function()
      process.write(path, "text")
      local reader = assert(fs.open(path))
      reader:close()
      kit.is_kind(
        "io",
        kit.raises(function()
          for piece in reader.read, reader do
            error(piece)
          end
        end)
      )
    end)
  end)

  describe("lines", function()
    local function lines_of(text)
      process.write(path, text)
      local lines = {}
      for line in fs.lines(path) do
        lines[#lines + 1] = line
      end
      return lines
    end

    local function write_large()
      process.write(path, ("a line of text\n"):rep(100000))
    end

    it("takes files as people save them", function()
      assert.same({}, lines_of(""))
      assert.same({ "" }, lines_of("\n"))
      assert.same({ "a", "", "b" }, lines_of("a\n\nb"))
      assert.same({ "a", "", "b" }, lines_of("\239\187\191a\r\n\r\nb\r\n"))
      assert.same({}, lines_of("\239\187\191"))
      assert.same({ "\239\187" }, lines_of("\239\187"))
      assert.same({ "a\rb\0", "\239\187\191c" }, lines_of("a\rb\0\n\239\187\191c\n"))
    end)

    it("keeps lines whole across blocks", function()
      local expected = { ("l"):rep(262143), ("m"):rep(700000) }
      for index = 3, 60000 do
        expected[index] = tostring(index)
      end
      local found = lines_of(table.concat(expected, "\r\n"))
      assert.is_true(table.concat(expected, "|") == table.concat(found, "|"))
    end)

    it("gives the lines before one that is too long, and then names the limit", function()
      local longest = ("x"):rep(16 * 1024 * 1024)
      process.write(path, longest .. "\r\n" .. longest .. "x\nlast\n")
      local next_line = fs.lines(path)
      assert.equal(#longest, #next_line())
      kit.contains(kit.fails("too_large", next_line()), "16 MiB")
      kit.fails("too_large", next_line())
      kit.fails("too_large", fs.lines("/dev/zero")())
      assert.equal(0, descriptors.count(path))
    end)

    it("returns a read error to a caller and to a combinator", function()
      fails_with("EISDIR", fs.lines(dir)())
      fails_with("ENOENT", fanout.each(fs.lines(path), error))
    end)

    it("raises a read error in a for loop, which would take it for the end", function()
      local err = kit.raises(function()
        for line in fs.lines(path) do
          error("read " .. line)
        end
      end)
      assert.equal("ENOENT", kit.is_kind("io", err).code)
    end)

    it("gives a FIFO's lines as they come", function()
      process.check({ "mkfifo", path })
      local writer = process.start("{ echo first; sleep 60; } >" .. path)
      local next_line = fs.lines(path)
      assert.equal("first", next_line())
      kit.fails("timeout", fanout.timeout(0.01, next_line))
      assert.equal(0, descriptors.count(path))
      fails_with("ECANCELED", next_line())
      writer:stop()
    end)

    it("gives each line once to tasks that share it", function()
      process.write(path, table.concat(kit.range(200000), "\n"))
      local next_line, sum = fs.lines(path), 0
      assert(fanout.each(kit.range(4), function()
        for line in next_line do
          sum = sum + tonumber(line)
        end
      end))
      assert.equal(200000 * 200001 / 2, sum)
    end)

    it("stays open when a task that only shares it fails", function()
      write_large()
      fanout.run(function()
        local next_line = fs.lines(path)
        fanout.run(function()
          return nil, next_line()
        end)
        assert.equal(99999, fanout.each(next_line, function() end))
      end)
      assert.equal(
        "a line of text",
        fanout.run(fanout.run(function()
          return (fs.lines(path))
        end))
      )
    end)

    it("closes the file when the task that left it half read ends", function()
      write_large()
      local next_line = fs.lines(path)
      fanout.run(function()
        assert.same({ nil, "bad", 1 }, { fanout.all(next_line, kit.after(0, nil, "bad")) })
      end)
      descriptors.await(path, 0)
      fails_with("ECANCELED", fanout.each(next_line, function() end))
    end)

    it("closes the file when a combinator outside any task fails", function()
      write_large()
      local next_line = fs.lines(path)
      assert.is_nil((fanout.each(next_line, kit.after(0, nil, "bad"))))
      descriptors.await(path, 0)
      fails_with("ECANCELED", fanout.each(next_line, function() end))
    end)

    it("closes the file after a break", function()
      write_large()
      local function first_line()
        for line in fs.lines(path) do -- luacheck: ignore 512
          return line
        end
      end
      assert.equal("a line of text", first_line())
      if _VERSION == "Lua 5.1" then
        kit.memory()
      end
      assert.equal(0, descriptors.count(path))
    end)
  end)

  describe("list", function()
    it("gives the items of a list as people save it", function()
      process.write(path, "\239\187\191 a b\t\r\n\r\n \t\nvoil\195\160\n\nc\n\n")
      assert.same({ "a b", "voil\195\160", "c" }, fanout.all(fs.list(path), tostring))
    end)

    it("reports an error as lines does", function()
      fails_with("ENOENT", fs.list(path)())
      kit.is_kind(
        "io",
        kit.raises(function()
          for item in fs.list(path) do
            error(item)
          end
        end)
      )
    end)
  end)

  it("does not hold up os.exit with a digest that is under way #standalone", function()
    local source = [[
      local fanout = require("fanout")
      fanout.run(function()
        fanout.spawn(fanout.fs.sha256, "/dev/zero")
        fanout.sleep(0.05)
        os.exit(3)
      end)
    ]]
    assert.equal(
      3,
      select(2, process.run({ "timeout", "20", os.getenv("FANOUT_LUA"), "-e", source }))
    )
  end)

  it("raises for arguments of the wrong type", function()
    kit.misuse(function()
      fs.read(nil)
    end, "the path must be a string")
    kit.misuse(function()
      fs.write(path, {})
    end, "the data must be a string")
    kit.misuse(function()
      fs.lines(true)
    end, "the path must be a string")
  end)

  it("leaves the file alone when write is given options, or a combinator's key", function()
    process.write(path, "kept")
    kit.misuse(function()
      fs.write(path, "more", { append = true })
    end, "takes no options")
    kit.contains(kit.raises(fanout.all, { path }, fs.write), "the data must be a string, got 1")
    assert.equal("kept", process.read(path))
  end)
end)
