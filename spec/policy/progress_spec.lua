local fanout = require("fanout")
local kit = require("spec.support.kit")
local process = require("spec.support.process")

local function program(body)
  local source = 'local fanout = require("fanout") require("fanout.testing").run(function() %s end)'
  return process.quote(os.getenv("FANOUT_LUA")) .. " -e " .. process.quote(source:format(body))
end

-- What `body` draws on a real pseudo-terminal: the text of each frame, and all the bytes.
local function on_terminal(body)
  local output = process.check({ "script", "-qec", program(body), "/dev/null" })
  local frames = {}
  for frame in output:gmatch("\27%[%?7l(.-)\27%[K") do
    frames[#frames + 1] = frame
  end
  return frames, output
end

local BATCH = [[
  fanout.each({ 50, 50, 50, 50 }, fanout.sleep, { limit = 1, on_progress = fanout.progress("rows") })
]]

describe("fanout.progress", function()
  it("draws a bar with the rate and the time left, and ends the line", function()
    local frames, output = on_terminal(BATCH)
    assert.same({
      "rows [######------------------] 1/4  0.02/s  2:30 left",
      "rows [############------------] 2/4  0.02/s  1:40 left",
      "rows [##################------] 3/4  0.02/s  0:50 left",
      "rows [########################] 4/4  0.02/s  in 3:20",
    }, frames)
    assert.equal(1, select(2, output:gsub("\n", "")))
    assert.equal("\n", output:sub(-1))
  end)

  it("does not count what a resumed download had as speed", function()
    local frames = on_terminal([[
      local draw = fanout.progress()
      draw(900, 1000) fanout.sleep(5) draw(950, 1000)
    ]])
    kit.contains(frames[2], "950/1000  10/s  0:05 left")
  end)

  it("stays quiet in a pipe", function()
    assert.equal("", process.check(program(BATCH)))
  end)

  it("draws ten frames a second at most, and the last one once", function()
    local frames = on_terminal([[
      local draw = fanout.progress()
      for done = 1, 10000 do fanout.sleep(0.0001) draw(done, 10000) end
      draw(10000, 10000)
    ]])
    assert.equal(11, #frames)
    kit.contains(frames[11], "10000/10000  10k/s")
  end)

  it("keeps the count current when there is no total", function()
    local frames = on_terminal([[
      local draw = fanout.progress()
      fanout.sleep(7200)
      for done = 1, 14400 do draw(done) end
    ]])
    assert.matches("^14%.4k  [%d.]+/s  2:00:00$", frames[#frames])
    assert.is_true(#frames < 2000)
  end)

  it("copes with an empty job, no elapsed time, and control characters in the label", function()
    local frames = on_terminal([[fanout.progress()(0, 0) fanout.progress("a\27[2J\n%s")(0, 5)]])
    assert.same({
      "[########################] 0/0  0/s  in 0:00",
      "a [2J %s [------------------------] 0/5  0/s  ? left",
    }, frames)
  end)

  it("raises at the caller's line when it is passed instead of called", function()
    kit.misuse(function()
      fanout.progress(1, 4)
    end, "label must be a string")
  end)
end)
