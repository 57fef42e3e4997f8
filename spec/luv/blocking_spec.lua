-- A blocking call serves the detached tasks itself, since luv's loop cannot turn meanwhile.
local isolated = require("spec.support.isolated")
local server = require("spec.support.server")

describe("once luv is attached, a blocking call", function()
  it("serves a detached task that does I/O", function()
    local upstream = server.start()
    finally(function()
      upstream:stop()
    end)
    isolated.run(
      [[
        require("fanout.luv").attach(require("luv"))
        local bodies = fanout.run(function()
          return fanout.detach(fanout.all, { "a", "b", "c" }, function(word)
            return assert(http.get(origin .. "/body=" .. word)).body
          end):wait()
        end)
        assert.same({ "a", "b", "c" }, bodies)
      ]],
      { origin = upstream.origin }
    )
  end)
end)
