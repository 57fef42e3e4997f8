-- Downloads inside a content handler: their own spec files, and a request that dies during one.
local bridge = require("spec.support.resty.bridge")
local host = require("spec.support.resty.host")
local process = require("spec.support.process")
local stage = require("spec.download.support.stage")

bridge.describe(
  "spec/download/mirrors_spec.lua spec/download/resume_spec.lua spec/download/single_spec.lua"
)

describe("a request that ends during a download", function()
  local folder = stage.folder({ before_each = before_each, after_each = after_each })
  local FILE = stage.publish(6000000)
  local HANDLER = [[
    location / {
      content_by_lua_block {
        local opts = { sha256 = "${SHA256}", resume = ngx.var.arg_resume == "1" }
        function opts.on_progress(bytes)
          if ngx.var.arg_exit and bytes > 4e6 then
            ngx.exit(503)
          end
        end
        local mirrors = require("fanout").mirrors({ "${MIRROR}a", "${MIRROR}b" })
        local bytes = 0
        for _, attempt in ipairs(assert(mirrors:download("/file", "${FILE}", opts)).attempts) do
          bytes = bytes + attempt.bytes
        end
        ngx.print(bytes)
      }
    }
  ]]

  it("leaves no file open or locked, and the next one resumes", function()
    local served = process.tmpdir()
    process.write(served .. "/file", FILE.data)
    process.check({ "chmod", "-R", "a+rwX", folder.dir })
    local server, port = stage.start_mirrors(served)
    local mirror = ("http://127.0.0.1:%s/rate=1e7,name="):format(port)
    local web = host.start({
      server = HANDLER,
      vars = { SHA256 = FILE.sha256, MIRROR = mirror, FILE = folder.path },
    })
    finally(function()
      server:stop()
      process.remove(served)
      host.finish(web)
    end)
    local function exit_midway(query)
      local body, status = host.get(web, query)
      assert.equal(503, status, body .. web:error_log())
      process.wait_for("the files to close", function()
        local open = process.run({ "ls", "-l", ("/proc/%d/fd"):format(web:workers()[1]) })
        return not open:find(folder.dir, 1, true)
      end)
    end

    exit_midway("/?exit=1")
    folder.holds("old")
    exit_midway("/?exit=1&resume=1")
    folder.holds("old", "file.part", "file.part.notes")
    assert.is_true(tonumber((host.get(web, "/?resume=1"))) < 5e6)
    folder.holds(FILE)
  end)
end)
