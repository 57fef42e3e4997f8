-- What a closure sees of its handler's locals once ngx_lua has cut that handler short, and has
-- given its coroutine to another request.
local host = require("spec.support.resty.host")
local process = require("spec.support.process")
local socket = require("socket")

local ENDINGS = { "exit", "redirect", "exec", "error", "disconnect" }

local HTTP = [[init_by_lua_block { go = require("fanout").future() }]]

local SERVER = [[
  lua_check_client_abort on;
  location / {
    content_by_lua_block {
      local fanout = require "fanout"
      local ending = ngx.var.arg_ending
      local token = "token of " .. ending
      local function tell(who)
        go:wait()
        collectgarbage()
        ngx.log(ngx.WARN, "seen by ", who, ": ", tostring(token), ";")
      end
      local function finish()
        if ending == "exit" then
          ngx.exit(403)
        elseif ending == "redirect" then
          ngx.redirect("/elsewhere")
        elseif ending == "exec" then
          ngx.exec("/plain")
        elseif ending == "error" then
          error("on purpose")
        end
        ngx.say("waiting")
        ngx.flush(true)
        ngx.sleep(60)
      end
      if ngx.var.arg_by == "detach" then
        fanout.detach(tell, ending)
      else
        local deferred = fanout.future()
        ngx.thread.spawn(fanout.run, function(who)
          fanout.defer(function() tell(who) end, { timeout = 60 })
          deferred:resolve()
          fanout.sleep(60)
        end, ending)
        deferred:wait()
      end
      finish()
    }
  }
  location = /plain { return 200 plain; }
  location = /other {
    content_by_lua_block {
      local a, b, c, d, e = "stolen", "stolen", "stolen", "stolen", "stolen"
      go:wait()
      ngx.print(a, b, c, d, e)
    }
  }
  location = /go { content_by_lua_block { go:resolve(true) } }
  location = /try {
    content_by_lua_block {
      local fanout = require "fanout"
      local ok, task = pcall(fanout.detach, tostring, "detached")
      ngx.print(ok and task:wait() or task)
    }
  }
]]

local web, expected_log

local function start(options)
  options.http, options.server = (options.http or "") .. HTTP, SERVER
  options.log_level = "warn"
  web, expected_log = host.start(options), { "seen by ", "on purpose" }
end

after_each(function()
  host.finish(web, expected_log)
end)

local function disconnect(path)
  local client = assert(socket.connect("127.0.0.1", web.port))
  client:settimeout(30)
  assert(client:send(("GET %s HTTP/1.1\r\nHost: test\r\n\r\n"):format(path)))
  assert(client:receive())
  assert(client:shutdown("send"))
  return client
end

local function assert_own_tokens(by)
  local others, leaver = {}, nil
  for _, ending in ipairs(ENDINGS) do
    local path = ("/?by=%s&ending=%s"):format(by, ending)
    if ending == "disconnect" then
      leaver = disconnect(path)
    else
      assert.not_equal(0, select(2, host.get(web, path)), ending)
    end
    table.insert(others, host.send(web, "/other"))
    host.get(web, "/plain")
  end
  host.get(web, "/go")
  for index, ending in ipairs(ENDINGS) do
    others[index]()
    local seen = process.wait_for("the closure of " .. ending, function()
      return web:error_log():match("seen by " .. ending .. ": (.-);")
    end)
    assert.equal("token of " .. ending, seen)
  end
  leaver:close()
end

for name, directive in pairs({
  ["with nginx's defaults"] = "",
  ["with no thread cache"] = "lua_thread_cache_max_entries 0;",
}) do
  describe(name .. ", however its handler ended,", function()
    it("a detached closure reads its own request's locals", function()
      start({ http = directive })
      assert_own_tokens("detach")
    end)

    it("a deferred closure reads its own request's locals", function()
      start({ http = directive })
      assert_own_tokens("defer")
    end)
  end)
end

describe("where the system forbids mending ngx_lua", function()
  local dir, env

  setup(function()
    dir = process.tmpdir()
    local library = dir .. "/sealed.so"
    local source = "spec/support/resty/sealed.c"
    process.check({ "cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, source, "-ldl" })
    env = { LD_PRELOAD = (os.getenv("LD_PRELOAD") or "") .. " " .. library }
  end)

  teardown(function()
    process.remove(dir)
  end)

  it("detach refuses, and names the directive", function()
    start({ env = env })
    assert.matches("fanout.detach: .*lua_thread_cache_max_entries 0", (host.get(web, "/try")))
  end)

  it("a dead request's deferred functions are reported instead of run", function()
    start({ env = env })
    expected_log = { "lua_thread_cache_max_entries 0" }
    host.get(web, "/go")
    host.get(web, "/?by=defer&ending=exit")
    process.wait_for("the report", function()
      return web:error_log():find("deferred functions were not run", 1, true)
    end)
  end)

  it("the directive makes both work", function()
    start({ env = env, http = "lua_thread_cache_max_entries 0;" })
    assert.equal("detached", (host.get(web, "/try")))
    assert_own_tokens("defer")
  end)
end)
