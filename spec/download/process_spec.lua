-- Downloads in processes that are killed, or that share a path.
local process = require("spec.support.process")
local stage = require("spec.download.support.stage")

describe("a downloading process", function()
  local folder = stage.folder({ before_each = before_each, after_each = after_each })
  local SIZE, MB = 40000000, 1e6
  local served, server, port, sha256, runs = nil, nil, nil, nil, 0

  setup(function()
    served = process.tmpdir()
    sha256 = process
      .check("head -c " .. SIZE .. " /dev/urandom | tee big | sha256sum", { cwd = served })
      :match("%x+")
    server, port = stage.start_mirrors(served)
  end)

  teardown(function()
    server:stop()
    process.remove(served)
  end)

  before_each(function()
    runs = runs + 1
  end)

  --- The command of a download from three mirrors, which runs `action` once it has `mark` bytes.
  local function command(options, mark, action)
    local source = [[
      local urls, opts = {}, { %s }
      for index = 1, 3 do
        urls[index] = ("http://127.0.0.1:%s/name=r%d-%%d,rate=%%d"):format(index, %d)
      end
      local function kill(name)
        os.execute("kill -" .. name .. " $PPID")
      end
      function opts.on_progress(bytes)
        if bytes >= %d then %s end
      end
      assert(require("fanout").mirrors(urls):download("/big", %q, opts))
    ]]
    local rate = options:find("sha256") and 10 * MB or 30 * MB
    source = source:format(options, port, runs, rate, mark or 0, action or "", folder.path)
    return { os.getenv("FANOUT_LUA"), "-e", source }
  end

  local function is_killed(...)
    local output, code = process.run(command(...))
    assert.is_true(code > 128, output)
  end

  local function sent()
    local url = ("http://127.0.0.1:%s/sent/r%d-"):format(port, runs)
    return tonumber(process.check({ "curl", "-qsS", "--noproxy", "*", url }):match("%d+"))
  end

  local function is_right()
    assert.same({ "file" }, process.list(folder.dir))
    assert.equal(sha256, process.check({ "sha256sum", folder.path }):match("%x+"))
  end

  for _, signal in ipairs({ "TERM", "KILL" }) do
    it("leaves nothing behind after SIG" .. signal, function()
      is_killed("", MB, "kill('" .. signal .. "')")
      folder.holds("old")
    end)
  end

  it("removes the file that one killed in verify left", function()
    is_killed("verify = function() os.execute('kill -KILL $PPID') end")
    assert.equal(2, #process.list(folder.dir))
    assert(require("fanout.fs").write(folder.path, "new"))
    folder.holds("new")
  end)

  for name, mirrors in pairs({ ["with a digest"] = 3, ["without one"] = 1 }) do
    it("resumes after each of several kills, " .. name, function()
      local options = "resume = true, "
        .. (mirrors == 3 and ("sha256 = %q"):format(sha256) or "split = 1")
      local marks = { 13111000, 24000001, 35000000 }
      for _, mark in ipairs(marks) do
        is_killed(options, mark, "kill('KILL')")
        folder.holds("old", "file.part", "file.part.notes")
      end
      local before = sent()
      process.check(command(options))
      is_right()
      assert.is_true(sent() - before <= SIZE - marks[3] + mirrors * 4 * MB)
    end)
  end

  it("does not spoil a path that others are resuming too", function()
    local children = {}
    for index = 1, 3 do
      children[index] = process.start(command(("resume = true, sha256 = %q"):format(sha256)))
    end
    for _, child in ipairs(children) do
      assert.equal(0, child:wait(60), child:output())
      child:stop()
    end
    is_right()
  end)
end)
