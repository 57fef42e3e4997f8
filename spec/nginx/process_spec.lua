-- Child processes inside nginx, where the worker reaps every child that it sees.
local host = require("spec.support.resty.host")
local process = require("spec.support.process")
local programs = require("spec.io.support.programs")
local socket = require("socket")

require("spec.support.resty.bridge").describe("spec/io/process_spec.lua")

local SERVER = [[
  lua_check_client_abort on;
  location / {
    content_by_lua_block {
      require("fanout.process").run({ "sh", "-c", "sleep 60 & echo $$ $!; wait" }, {
        on_line = function(ids)
          ngx.say(ids)
          ngx.flush(true)
          if ngx.var.uri == "/exit" then
            ngx.exit(200)
          end
        end,
      })
    }
  }
]]

describe("a program that a request runs", function()
  local web
  before_each(function()
    web = host.start({ server = SERVER })
  end)
  after_each(function()
    web:stop()
  end)

  -- Calls `act` with the client once the program runs, and waits for its group to end.
  local function ends_after(path, act)
    local client = assert(socket.connect("127.0.0.1", web.port))
    client:settimeout(30)
    assert(client:send(("GET %s HTTP/1.1\r\nHost: test\r\n\r\n"):format(path)))
    local child, grandchild
    repeat
      child, grandchild = assert(client:receive()):match("^(%d+) (%d+)$")
    until child
    act(client)
    programs.await_end(child)
    programs.await_end(grandchild)
    client:close()
  end

  local function finish_with_no_child()
    local children = ("/proc/%d/task/%d/children"):format(web:workers()[1], web:workers()[1])
    process.wait_for("the worker to have no child", function()
      return process.read(children) == ""
    end)
    host.finish(web)
  end

  it("ends when the client leaves", function()
    ends_after("/", function(client)
      client:close()
    end)
    finish_with_no_child()
  end)

  it("ends with ngx.exit", function()
    ends_after("/exit", function() end)
    finish_with_no_child()
  end)

  it("ends when the worker is killed", function()
    ends_after("/", function()
      process.check("kill -KILL " .. web:workers()[1])
    end)
  end)
end)
