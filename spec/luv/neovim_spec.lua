-- fanout inside a headless Neovim.
local process = require("spec.support.process")
local server = require("spec.support.server")

local PRELUDE = [[
package.path, package.cpath = %q, %q
local fanout, http, origin, tag = require("fanout"), require("fanout.http"), %q, %q
require("fanout.luv").attach(vim.uv or vim.loop)
local function say(text)
  io.stdout:write(tostring(text), ";")
end
local function quit()
  vim.schedule(function() vim.cmd("qall!") end)
end
]]

local upstream, dir, tag

setup(function()
  upstream, dir = server.start(), process.tmpdir()
end)

teardown(function()
  upstream:stop()
  process.remove(dir)
end)

--- Returns all that the editor printed, once it has exited with success.
local function edit(source)
  tag = upstream:tag()
  local path = dir .. "/script.lua"
  process.write(path, PRELUDE:format(package.path, package.cpath, upstream.origin, tag) .. source)
  local command = { "nvim", "--headless", "--clean", "-n", "-c", "luafile " .. path }
  local editor = process.start(command, { env = { XDG_CACHE_HOME = dir, XDG_STATE_HOME = dir } })
  local exited, status = pcall(editor.wait, editor)
  editor:stop()
  assert(exited and status == 0, tostring(status) .. ": " .. editor:output())
  return editor:output()
end

describe("in Neovim", function()
  it("tasks call the editor's API after they have waited", function()
    local output = edit([[
      fanout.detach(function()
        local responses = assert(fanout.all({ "a", "b" }, function(word)
          local res = http.get(origin .. "/body=" .. word)
          vim.api.nvim_buf_set_lines(0, -1, -1, true, { vim.fn.toupper(res.body) })
          return res
        end, { limit = 1 }))
        say(table.concat(vim.api.nvim_buf_get_lines(0, 0, -1, true)))
        quit()
      end)
    ]])
    assert.equal("AB;", output)
  end)

  it("the editor goes on while 200 requests are in flight", function()
    local output = edit([[
      local urls = {}
      for index = 1, 200 do
        urls[index] = origin .. "/stall=head,tag=" .. tag
      end
      local task = fanout.detach(fanout.all, urls, http.get, { limit = 200 })
      local all_sent = fanout.detach(http.get, origin .. "/control=await,stalled=200,timeout=20,tag=" .. tag)
      vim.wait(20000, function() return all_sent:done() end, 1)
      say(fanout.stats().transfers)
      vim.defer_fn(function()
        fanout.detach(function()
          http.get(origin .. "/control=release,tag=" .. tag)
          say(#assert(task:wait()))
          quit()
        end)
      end, 1)
    ]])
    assert.equal("200;200;", output)
  end)

  it("a task may run the editor's loop itself", function()
    local output = edit([[
      local other = fanout.detach(function() fanout.sleep(0.001) return "other" end)
      fanout.detach(function()
        vim.wait(20)
        say(vim.fn.system({ "printf", "system" }))
        say(other:wait())
        quit()
      end)
    ]])
    assert.equal("system;other;", output)
  end)

  local HOLD = [[
    fanout.detach(function()
      fanout.defer(function(_, err)
        fanout.sleep(0.001)
        say(err.reason)
      end)
      http.get(origin .. "/stall=head,tag=" .. tag)
    end)
    local function once_held(fn)
      fanout.detach(function()
        http.get(origin .. "/control=await,stalled=1,timeout=20,tag=" .. tag)
        fn()
      end)
    end
  ]]

  it("quitting cancels the tasks, runs their deferred functions and exits cleanly", function()
    assert.equal("the editor is quitting;", edit(HOLD .. "once_held(quit)"))
    upstream:await(tag, { aborted = 1, open = 0 })
  end)

  it("quitting from a task does the same", function()
    local output = edit(HOLD .. [[once_held(function() vim.cmd("qall!") end)]])
    assert.equal("the editor is quitting;", output)
    upstream:await(tag, { aborted = 1, open = 0 })
  end)
end)
