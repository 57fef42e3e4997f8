local descriptors = require("spec.io.support.descriptors")
local fanout = require("fanout")
local kit = require("spec.support.kit")
local programs = require("spec.io.support.programs")
local run = require("fanout.process").run
local support = require("spec.support.process")

local sh = programs.shell

-- Runs the script until it has printed `count` lines, cancels it, and returns them.
local function cancel_after(count, script, opts)
  local stop, lines = fanout.controller(), {}
  opts = opts or {}
  opts.signal = stop.signal
  function opts.on_line(line)
    lines[#lines + 1] = line
    if #lines == count then
      stop:abort()
    end
  end
  kit.fails("aborted", run(sh(script), opts))
  return lines
end

describe("process.run", function()
  local dir, children
  before_each(function()
    dir = support.tmpdir()
    support.check({ "chmod", "777", dir })
    children = programs.children()
  end)
  after_each(function()
    for pid in programs.children():gmatch("%d+") do
      assert.truthy(children:find(pid, 1, true), "a child is left")
    end
    support.remove(dir)
  end)

  it("returns the code, both outputs and the time", function()
    local result = assert(run(sh("printf 'a\\0b\\r\\n'; printf warning >&2; sleep 0.02")))
    assert.is_true(result.elapsed >= 0.02)
    result.elapsed = nil
    assert.same({ code = 0, stdout = "a\0b\r\n", stderr = "warning" }, result)
  end)

  it("runs commands side by side as a mapper", function()
    local script = 'touch "$1/$2"; until [ $(ls "$1" | wc -l) = 4 ]; do sleep 0.01; done; echo $2'
    local commands = {}
    for index = 1, 4 do
      commands[index] = sh(script, dir, index)
    end
    local results = assert(fanout.all(commands, run, { limit = 4, timeout = 20 }))
    assert.equal("3\n", results[3].stdout)
  end)

  it("passes each argument as the text that it is", function()
    local words = { "a b", "$HOME", "`id`", "; id", "*", "", "'\"", "-n", "é\n" }
    local result = assert(run({ "printf", "%s|", 12, 2.0, 2 ^ 53, 0.5, kit.unpack(words) }))
    assert.equal("12|2|9007199254740992|0.5|" .. table.concat(words, "|") .. "|", result.stdout)
  end)

  it("refuses a NUL, which would cut a word short", function()
    assert.equal("EINVAL", kit.fails("io", run({ "touch", dir .. "/a\0b" })).code)
    assert.equal("EINVAL", kit.fails("io", run({ "touch", "a" }, { cwd = dir .. "\0b" })).code)
    assert.equal("EINVAL", kit.fails("io", run({ "true" }, { env = { A = "a\0b" } })).code)
    assert.same({}, support.list(dir))
  end)

  it("changes the folder and the environment of the child alone", function()
    local env = { ADDED = "a=b c", COUNT = 3, PATH = false }
    local listed = "\n" .. assert(run({ "env" }, { env = env })).stdout
    kit.contains(listed, "\nADDED=a=b c\n")
    kit.contains(listed, "\nCOUNT=3\n")
    assert.is_nil(listed:find("\nPATH="))
    assert.is_nil(os.getenv("ADDED"))
    assert.equal(dir .. "\n", run({ "pwd" }, { cwd = dir }).stdout)
  end)

  it("inherits the environment #standalone", function()
    local expected = os.getenv("FANOUT_VARIANT") .. "\n"
    assert.equal(expected, run({ "printenv", "FANOUT_VARIANT" }).stdout)
    assert.equal(expected, run({ "printenv", "FANOUT_VARIANT" }, { env = { A = "" } }).stdout)
  end)

  it("finds a program through the PATH and the folder that the child has", function()
    support.write(dir .. "/tool", "#!/bin/sh\necho found\n")
    assert.equal("EACCES", kit.fails("io", run({ "tool" }, { env = { PATH = dir } })).code)
    support.check({ "chmod", "755", dir .. "/tool" })
    assert.equal("found\n", run({ "tool" }, { env = { PATH = "/absent:" .. dir } }).stdout)
    assert.equal("found\n", run({ "./tool" }, { cwd = dir }).stdout)
    assert.equal("ENOENT", kit.fails("io", run({ "tool" }, { cwd = dir })).code)
  end)

  it("reports a program that cannot start", function()
    kit.contains(kit.fails("io", run({ "no-such-program" })), "no-such-program")
    assert.equal("ENOENT", kit.fails("io", run({ "" })).code)
    kit.contains(kit.fails("io", run({ "true" }, { cwd = dir .. "/absent" })), dir .. "/absent")
    assert.equal("E2BIG", kit.fails("io", run({ "true", ("x"):rep(1e6) })).code)
    support.write(dir .. "/text", "echo a shell ran this\n")
    support.check({ "chmod", "755", dir .. "/text" })
    kit.fails("io", run({ dir .. "/text" }))
  end)

  it("fails on an exit code that is not accepted", function()
    local command = sh("echo out; echo first >&2; echo 'it broke' >&2; exit 3", "secret")
    local err = kit.fails("exit", run(command))
    assert.same({ 3, "out\n", "first\nit broke\n" }, { err.code, err.stdout, err.stderr })
    assert.equal("sh exited with code 3: it broke", err.message)
    for _, accept in ipairs({ true, 3, { 0, 3 } }) do
      assert.equal(3, run(command, { accept = accept }).code)
    end
    assert.equal(0, kit.fails("exit", run({ "true" }, { accept = { 1 } })).code)
  end)

  it("fails on death by a signal, whatever is accepted", function()
    local err = kit.fails("exit", run(sh("echo last; kill -USR1 $$"), { accept = true }))
    assert.same({ "SIGUSR1", "last\n" }, { err.signal, err.stdout })
    assert.is_nil(err.code)
  end)

  it("gives the child no descriptors but the first three", function()
    local file = assert(io.open("/dev/null"))
    assert.equal("0\n1\n2\n", run(sh("ls /proc/$$/fd; :")).stdout)
    file:close()
  end)

  it("gives the child no signal that is blocked or ignored", function()
    require("socket") -- ignores SIGPIPE
    local status = run({ "cat", "/proc/self/status" }).stdout
    assert.truthy(status:find("SigBlk:%s*0+\n"))
    assert.truthy(status:find("SigIgn:%s*0+\n"))
  end)

  it("leaves no descriptor open", function()
    assert(run({ "true" }))
    local before = descriptors.count("anon_inode") + descriptors.count("pipe:")
    assert(run({ "cat" }, { stdin = "text" }))
    kit.fails("io", run({ "no-such-program" }, { stdin = "text" }))
    cancel_after(1, "echo; exec sleep 60")
    assert.is_true(descriptors.count("anon_inode") + descriptors.count("pipe:") <= before + 1)
  end)

  describe("with input", function()
    it("gives none by default", function()
      assert.equal("", run({ "cat" }).stdout)
      assert.equal("", run({ "cat" }, { stdin = "" }).stdout)
    end)

    it("writes and reads at the same time", function()
      local data = ("0123456789\0\n"):rep(500000)
      assert.is_true(data == run({ "cat" }, { stdin = data }).stdout)
    end)

    it("does not mind a program that leaves it unread", function()
      local data = ("x"):rep(5e6)
      assert.equal("xx", run({ "head", "-c", 2 }, { stdin = data }).stdout)
      assert.equal("ok\n", run(sh("exec <&-; sleep 0.02; echo ok"), { stdin = data }).stdout)
    end)
  end)

  describe("with max_output", function()
    it("takes just that many bytes of both streams together", function()
      local command = sh("printf 123; printf 45 >&2")
      assert.equal("123", run(command, { max_output = 5 }).stdout)
      kit.contains(kit.fails("too_large", run(command, { max_output = 4 })), "max_output, 4 bytes")
    end)

    it("stops a flood at 64 MiB", function()
      kit.contains(kit.fails("too_large", run({ "yes" })), "67108864")
    end)

    it("bounds one line, and not their sum, with on_line", function()
      local opts = { max_output = 10, on_line = function() end }
      assert(run({ "seq", 10000 }, opts))
      kit.contains(kit.fails("too_large", run({ "cat", "/dev/zero" }, opts)), "a line of cat")
    end)
  end)

  describe("with on_line", function()
    it("still quotes the last line of stderr in a failure", function()
      local script = { "sh", "-c", "echo oops >&2; echo >&2; echo later; exit 2" }
      kit.contains(kit.fails("exit", run(script, { on_line = function() end })), "code 2: oops")
    end)

    it("passes lines without their endings, and keeps none", function()
      local seen = { stdout = {}, stderr = {} }
      local result = assert(run(sh("printf 'a\\r\\n\\nlast'; echo oops >&2"), {
        on_line = function(line, stream)
          table.insert(seen[stream], line)
        end,
      }))
      assert.same({ stdout = { "a", "", "last" }, stderr = { "oops" } }, seen)
      assert.same({ "", "" }, { result.stdout, result.stderr })
    end)

    it("holds the program back while it waits, and loses no line", function()
      local count = 0
      assert(run(sh('seq 200000; touch "$1/done"', dir), {
        on_line = function(line)
          count = count + 1
          if count == 1 then
            fanout.sleep(0.1)
            assert.same({}, support.list(dir))
          elseif tonumber(line) ~= count then
            error("line " .. count .. " is " .. line)
          end
        end,
      }))
      assert.equal(200000, count)
    end)

    it("stops the program when it raises or returns a failure", function()
      local command, pid = sh("echo $$; exec sleep 60"), nil
      local raised = kit.raises(run, command, {
        on_line = function(line)
          pid = line
          error("enough", 0)
        end,
      })
      assert.same({ "enough", false }, { raised, programs.alive(pid) })
      local _, err = run(command, {
        on_line = function(line)
          pid = line
          return nil, "full"
        end,
      })
      assert.same({ "full", false }, { err, programs.alive(pid) })
    end)

    it("times out during a flood", function()
      kit.fails("timeout", run({ "yes" }, { timeout = 0.05, on_line = function() end }))
    end)
  end)

  describe("when it is cancelled", function()
    it("ends the whole group before it returns", function()
      for _, pid in ipairs(cancel_after(2, "sleep 60 & echo $!; echo $$; wait")) do
        assert.is_false(programs.alive(pid))
      end
    end)

    it("lets the program tidy up, however much that prints", function()
      local script =
        "trap 'seq 100000; touch tidied; exit' TERM; echo; while :; do sleep 0.01; done"
      cancel_after(1, script, { cwd = dir, grace = 20 })
      assert.same({ "tidied" }, support.list(dir))
    end)

    it("kills what ignores TERM after the grace", function()
      for _, script in ipairs({
        "trap '' TERM; echo $$; exec sleep 60",
        "sh -c 'trap \"\" TERM; echo $$; exec sleep 60' & wait",
      }) do
        local began = fanout.now()
        assert.is_false(programs.alive(cancel_after(1, script, { grace = 0.1 })[1]))
        assert.is_true(fanout.now() - began >= 0.1 and fanout.now() - began < 30)
      end
    end)

    it("starts nothing if that came first", function()
      kit.fails("aborted", run({ "touch", dir .. "/ran" }, { signal = fanout.signal.aborted() }))
      assert.same({}, support.list(dir))
    end)

    it("ends the loser of a race", function()
      local pid = fanout.future()
      local function on_line(line)
        pid:resolve(line)
      end
      local won = fanout.race({
        function()
          return run(sh("echo $$; exec sleep 60"), { on_line = on_line })
        end,
        function()
          return pid:wait()
        end,
      })
      assert.is_false(programs.alive(won))
    end)

    it("keeps the output in its timeout error", function()
      local err = support.wait_for("output before the timeout", function()
        local found = kit.fails("timeout", run(sh("echo begun; sleep 60"), { timeout = 0.2 }))
        return found.stdout ~= "" and found
      end)
      assert.same({ "begun\n", "sh did not end within 0.2 s" }, { err.stdout, err.message })
    end)
  end)

  describe("when the program leaves others behind", function()
    it("ends those of its group, which hold its pipes", function()
      local result = assert(run(sh("trap '' TERM; sleep 60 & echo $!"), { grace = 0.05 }))
      assert.is_false(programs.alive(result.stdout))
    end)

    it("does not wait for one that has left the group", function()
      local script = "setsid sh -c 'echo $$; touch left; exec sleep 60' &"
        .. " until [ -e left ]; do sleep 0.01; done"
      local pid = tonumber(assert(run(sh(script), { cwd = dir })).stdout)
      assert.is_true(programs.alive(pid))
      assert(run(sh('kill "$1"', pid)))
    end)
  end)

  it("takes real time on the virtual clock", function()
    kit.run(function()
      local count = 0
      assert(run(sh("echo a; sleep 0.05; echo b"), {
        timeout = 7300,
        on_line = function()
          count = count + 1
          fanout.sleep(3600)
        end,
      }))
      assert.equal(2, count)
      assert.is_false(programs.alive(cancel_after(1, "echo $$; exec sleep 60")[1]))
    end)
  end)

  it("shows in fanout.dump by its name alone", function()
    assert(fanout.run(function()
      local task = fanout.spawn(run, { "sleep", "61" })
      fanout.sleep(0.01)
      kit.contains(fanout.dump(), "the program sleep")
      task:abort()
      return true
    end))
  end)

  it("raises for misuse", function()
    for text, call in pairs({
      ["the command must be a list"] = { "ls -l" },
      ["the program's name"] = { {} },
      ["each word"] = { { "ls", true } },
      ["item 2 is nil"] = { { "ls", nil, "-l" } },
      ["a second table"] = { { "ls", cwd = "/" } },
      ["timout"] = { { "ls" }, { timout = 1 } },
      ["accept"] = { { "ls" }, { accept = { "0" } } },
      ["each name in env"] = { { "ls" }, { env = { "A=1" } } },
      ["env.A"] = { { "ls" }, { env = { A = true } } },
      ["stdin"] = { { "ls" }, { stdin = {} } },
    }) do
      kit.misuse(function()
        run(call[1], call[2])
      end, text)
    end
  end)
end)
