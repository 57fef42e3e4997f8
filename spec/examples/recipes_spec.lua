-- Runs each block of docs/recipes.md in a process of its own, with local servers for its hosts.
local gateway = require("spec.support.gateway")
local kit = require("spec.support.kit")
local nginx = require("spec.support.nginx")
local postgres = require("spec.io.support.postgres")
local process = require("spec.support.process")
local server = require("spec.support.server")

local LUA, VARIANT = os.getenv("FANOUT_LUA"), os.getenv("FANOUT_VARIANT")

local page = process.read("docs/recipes.md")
local preamble, blocks = page:match("```lua\n(.-)```"), {}
for title, block in page:gmatch("\n## ([^\n]+).-```lua\n(.-)```") do
  blocks[title] = block
end

describe("the recipe", function()
  local upstream, site, web, dead, dir
  local covered = {}

  lazy_setup(function()
    upstream, site = server.start(), process.tmpdir()
    process.check({ "mkdir", site .. "/pub" })
    for name, content in pairs({
      ["pub/index.json"] = '{"version":"1.2"}',
      ["pub/app.tar.gz"] = server.bytes(5e6),
      user = "ann",
      cart = "3 items",
      orders = '{"ids":[1,2,3],"next":"/empty"}',
      empty = '{"ids":[],"next":"/last"}',
      last = '{"ids":[4,5],"next":null}',
      order = "{}",
    }) do
      process.write(site .. "/" .. name, content)
    end
    process.write(site .. "/app.sha256", process.check({ "sha256sum", site .. "/pub/app.tar.gz" }))
    process.check({ "chmod", "-R", "a+rX", site })
    web = nginx.start({ server = "root " .. site .. ";" })
    web.origin, dead = "http://127.0.0.1:" .. web.port, "http://127.0.0.1:" .. process.free_port()
  end)
  lazy_teardown(function()
    web:stop()
    upstream:stop()
    process.remove(site)
  end)
  before_each(function()
    dir = process.tmpdir()
  end)
  after_each(function()
    process.remove(dir)
  end)

  -- Calls `test(write)`. `write(hosts, more)` saves the recipe as a script and returns its path,
  -- with the given URLs for its hosts and `more` code after it. Other hosts are the static site.
  local function recipe(title, behaviour, test)
    covered[title] = true
    it(("%q %s"):format(title, behaviour), function()
      test(function(hosts, more)
        local block = assert(blocks[title]):gsub("https://(%a+)%.example", function(host)
          return hosts and hosts[host] or web.origin
        end)
        process.write(dir .. "/recipe.lua", preamble .. block .. (more or ""))
        return dir .. "/recipe.lua"
      end)
    end)
  end

  local function run(path, env)
    return process.check({ LUA, path }, { cwd = dir, sanitize = true, env = env })
  end

  recipe("Failover", "passes over a server that is dead or silent", function(write)
    for _, eu in ipairs({ dead, upstream:url({ stall = "head" }) }) do
      assert.equal("1.2\t" .. web.origin .. "/pub\n", run(write({ eu = eu })))
    end
  end)

  recipe("A large file from mirrors", "saves it from both, and leaves nothing else", function(write)
    local us = web.origin:gsub("127.0.0.1", "localhost")
    local output = run(write({ us = us }, "print(#res.attempts > 1)"))
    assert.equal("saved app.tar.gz\ntrue\n", output)
    assert.is_true(process.read(dir .. "/app.tar.gz") == server.bytes(5e6))
    assert.same({ "app.tar.gz", "recipe.lua" }, process.list(dir))
  end)

  recipe("Required and optional parts", "does without the optional one alone", function(write)
    local stalled = upstream:url({ stall = "head" })
    assert.equal("ann\t3 items\tno offers\n", run(write({ ads = stalled })))
    kit.contains(kit.raises(run, write({ api = dead })), "connect")
  end)

  recipe("Pagination", "visits the items of every page", function(write)
    assert.equal("5 orders\n", run(write()))
  end)

  recipe("A pipeline", "passes each item through both stages, or fails", function(write)
    run(write())
    assert.equal("ann3 items", process.check({ "zcat", "user.gz", "cart.gz" }, { cwd = dir }))
    kit.contains(kit.raises(run, write({ api = dead })), "connect")
  end)

  recipe("A limit for each host", "gives each two at once, beside a slow one", function(write)
    local slow, fast = upstream:tag(), upstream:tag()
    local other = upstream:url({ tag = fast, delay = 0.01 }):gsub("127.0.0.1", "localhost")
    local use = ([[
      local urls = {}
      for index = 1, 100 do urls[index] = index <= 90 and %q or %q end
      for _, outcomes in pairs(assert(fetch_all(urls))) do io.write(outcomes[#outcomes].status, ";") end
    ]]):format(upstream:url({ tag = slow, stall = "head", times = 2 }), other)
    local child = process.start({ LUA, write(nil, use) }, { sanitize = true })
    finally(function()
      child:stop()
    end)
    assert.is_true(upstream:await(fast, { answered = 10 }).peak <= 2)
    assert.equal(2, upstream:await(slow, { stalled = 2 }).requests)
    upstream:release(slow)
    assert.same({ 0, "fulfilled;fulfilled;" }, { child:wait(), child:output() })
  end)

  local STACK = "Retry, breaker, pool and mirrors together"

  recipe(STACK, "retries when both mirrors have failed", function(write)
    local flaky = upstream:url({ tag = upstream:tag(), status = 503, times = 1 })
    assert.equal("ok\n", run(write({ eu = dead, us = flaky }, 'print(assert(get("/")).body)')))
  end)

  recipe(STACK, "stops calling when they stay down", function(write)
    local tag = upstream:tag()
    local down = upstream:url({ tag = tag, status = 500 })
    local use = 'for _ = 1, 20 do get("/") end print(select(2, get("/")).kind)'
    assert.equal("unavailable\n", run(write({ eu = down, us = down }, use)))
    assert.is_true(upstream:seen(tag).requests <= 10)
  end)

  recipe("A list of URLs", "goes on past a bad one", function(write)
    local list = "\239\187\191%s/user\r\n\r\nnot a URL\r\n %s/cart"
    process.write(dir .. "/urls.txt", list:format(web.origin, web.origin))
    local output = run(write())
    kit.contains(output, "200\t" .. web.origin .. "/cart\n")
    kit.contains(output, "invalid\t")
    kit.contains(output, "2 fetched\n")
  end)

  -- No package has pgmoon, so a stand-in with its methods talks to the real server.
  local PGMOON = [[
    local wire = require("spec.io.support.postgres_wire")
    local db = {}
    function db:connect() self.socket = wire.connect(%d, { ca_file = %q }) return true end
    function db:query(sql) return { wire.query(self.socket, sql) } end
    function db:disconnect() self.socket:close() end
    return { new = function() return db end }
  ]]

  recipe("A Postgres query that the server also stops", "leaves none running", function(write)
    local front = gateway.start(upstream)
    local database = postgres.start(front.keys)
    finally(function()
      database:stop()
      front:stop()
    end)
    process.write(dir .. "/pgmoon.lua", PGMOON:format(database.port, front.tls.ca_file))
    local stay = "io.stdout:flush() fanout.sleep(600)"
    local child = process.start({ LUA, write(nil, stay) }, { cwd = dir, sanitize = true })
    local ok, err = pcall(process.wait_for, "the server to stop the query", function()
      local log = database.process:output()
      return log:find("connection to client lost") and log:find("pg_sleep") and child:output() ~= ""
    end)
    child:stop()
    assert(ok, err)
    assert.equal("timeout\n", child:output())
  end)

  -- Sends SIGTERM while four jobs of a hundred are running, and returns the output.
  local function terminate(write)
    local tag = upstream:tag()
    process.write(dir .. "/jobs.txt", ("job\n"):rep(100))
    local script = write({ api = upstream:url({ tag = tag, stall = "head" }) })
    local child = process.start({ LUA, script }, { cwd = dir, sanitize = true })
    finally(function()
      child:stop("KILL")
    end)
    upstream:await(tag, { stalled = 4 })
    child:signal("TERM")
    upstream:release(tag)
    assert.equal(0, child:wait())
    local seen = upstream:seen(tag)
    assert.same({ 4, 0 }, { seen.requests, seen.aborted })
    return child:output()
  end

  recipe("Graceful shutdown", "finishes the running jobs, and no more", function(write)
    assert.matches("^" .. ("done job\n"):rep(4) .. "aborted.*SIGTERM", terminate(write))
  end)

  recipe("Stopping a pipeline gracefully", "stores all that it had begun to fetch", function(write)
    assert.equal(("stored ok\n"):rep(4), terminate(write))
  end)

  -- Neovim has its own LuaJIT, which cannot load the other builds.
  if VARIANT:find("^luajit") and not VARIANT:find("sanitize") then
    recipe("Neovim", "adds the bodies to the buffer", function(write)
      local use = ([[
        vim.cmd("Fetch %s/user %s/cart")
        vim.wait(20000, function() return vim.api.nvim_buf_line_count(0) == 3 end, 5)
        io.stdout:write(table.concat(vim.api.nvim_buf_get_lines(0, 1, -1, true), ";"))
        vim.cmd("qall!")
      ]]):format(web.origin, web.origin)
      local command = { "nvim", "--headless", "--clean", "-n", "-c", "luafile " .. write(nil, use) }
      local env = { XDG_CACHE_HOME = dir, XDG_STATE_HOME = dir }
      assert.equal("ann;3 items", process.check(command, { env = env }))
    end)
  end

  it("page has none that is not run here", function()
    for title in pairs(blocks) do
      assert(covered[title] or title == "Neovim", title)
    end
  end)
end)
