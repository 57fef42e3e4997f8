-- A soak over TLS, against nginx and Node's server, each behind a relay that resets, stalls and goes
-- silent. Each response is checked against its request, and each server counts its POSTs.
local fanout = require("fanout")
local gateway = require("spec.support.gateway")
local gauge = require("spec.support.stress.gauge")
local http = require("fanout.http")
local nginx = require("spec.support.nginx")
local node = require("spec.support.node")
local process = require("spec.support.process")
local random = require("spec.support.stress.random")
local rounds = require("spec.support.stress.rounds")
local wire = require("spec.support.wire")

local WIDTH, DAY = 48, 24 * 3600
local EXPECTED_FAILURES = { connect = true, network = true, timeout = true }

-- The same answers as Node's, but nginx has only one way to cut a body.
local NGINX = [[
server {
  listen 127.0.0.1:${TLS_PORT} ssl http2 backlog=4096;
  ssl_certificate ${KEYS}/server.pem;
  ssl_certificate_key ${KEYS}/server.key;
  client_body_buffer_size 1m;
  location / {
    content_by_lua_block {
      local query, seen = ngx.req.get_uri_args(), package.loaded.seen
      if ngx.var.uri == "/tally" then
        local ran = 0
        for id in query.ids:gmatch("%d+") do
          ran = ran + (seen.runs[tonumber(id)] and 1 or 0)
        end
        return ngx.print(seen.posts, " ", seen.twice, " ", ran)
      end
      local id = tonumber(query.id)
      if ngx.req.get_method() == "POST" then
        seen.posts, seen.twice = seen.posts + 1, seen.twice + (seen.runs[id] and 1 or 0)
        seen.runs[id] = true
        ngx.req.read_body()
      end
      local word = ("%d:%d;"):format(id, #(ngx.req.get_body_data() or ""))
      local size = math.max(tonumber(query.size), #word)
      local body = word:rep(math.ceil(size / #word)):sub(1, size)
      ngx.header.content_length = not query.unsized and size or nil
      ngx.print(query.cut and body:sub(1, size / 2) or body)
      if query.cut then
        ngx.flush(true)
        ngx.exit(ngx.ERROR)
      end
    }
  }
}
init_by_lua_block { package.loaded.seen = { posts = 0, twice = 0, runs = {} } }
]]

local SIZES = { 0, 0, 100, 100, 100, 300, 300, 1000, 1000, 5000 }
local SMALL, LARGE = ("x"):rep(50), ("x"):rep(100000)

local function receive(res, err)
  if res and not res.body then
    return wire.drain(res)
  end
  return res and res.body, err
end

-- Only one origin leaves lengths out, since that changes how some libcurls share its connections.
local function exchange(run, id)
  local pick, settings, tally = run.pick, run.settings, run.tally
  local target = pick(run.targets)
  local query = { id = id, size = pick(100) == 1 and 200000 or pick(SIZES) }
  query.unsized = target.unsized and pick(2) == 1 or nil
  query.cut = pick(settings.every) == 1 and pick(settings.cuts) or nil
  local opts = { url = target.relay:url(query), tls = run.tls, http_version = settings.version }
  opts.timeout, opts.stream = settings.timeout, pick(20) == 1
  if pick(4) == 1 then
    opts.method, opts.body = "POST", pick(100) == 1 and LARGE or SMALL
  end
  local abandoned = pick(settings.every) == 1
  opts.signal = abandoned and fanout.signal.timeout(pick(3) / 1000) or nil

  local body, err = receive(http.request(opts))
  if body then
    local right = not query.cut and body == node.body(id, opts.body and #opts.body, query.size)
    tally.wrong = tally.wrong + (right and 0 or 1)
    return true
  end
  assert(EXPECTED_FAILURES[err.kind], err)
  tally.failed = tally.failed + ((query.cut or abandoned) and 0 or 1)
  if opts.body and err.retryable then
    table.insert(target.unsent, id)
  end
  return true
end

-- A POST that is called retryable must not have reached the server.
local function audit(run)
  local tally = run.tally
  tally.posts, tally.twice, tally.faults = 0, 0, 0
  for _, target in ipairs(run.targets) do
    local url = ("https://127.0.0.1:%d/tally?ids=0,%s"):format(
      target.port,
      table.concat(target.unsent, ",")
    )
    local posts, twice, ran =
      assert(http.get(url, { tls = run.tls })).body:match("(%d+) (%d+) (%d+)")
    tally.posts, tally.twice = tally.posts + tonumber(posts), tally.twice + tonumber(twice)
    tally.misjudged = tally.misjudged + tonumber(ran)
    tally.faults = tally.faults + target.relay:seen().faults
    target.unsent = {}
  end
end

-- In CPU time, so that other programs do not count. The soak's own Lua does.
local function watch_for_stalls(tally)
  while true do
    local before = os.clock()
    fanout.sleep(0.001)
    tally.stall = math.max(tally.stall, os.clock() - before)
  end
end

local function play(run, count)
  local tally = run.tally
  local last = tally.requests + count
  local function next_id()
    if tally.requests < last then
      tally.requests = tally.requests + 1
      return tally.requests
    end
  end
  assert(fanout.race({
    function()
      watch_for_stalls(tally)
    end,
    function()
      return fanout.each(next_id, function(id)
        return exchange(run, id)
      end, { limit = WIDTH })
    end,
  }))
  audit(run)
  local threads = process.read("/proc/self/status"):match("Threads:%s*(%d+)")
  tally.threads = math.max(tally.threads, tonumber(threads))
  return count, gauge.read(fanout.pool(1))
end

--- Makes `settings.requests` requests, and returns the tally. Raises if memory or descriptors grow.
--- Other settings: `seed`; `version` for `http_version`; `timeout`; `every`, the odds of each kind
--- of fault; `cuts`, a list of the ways to cut a body; and `report`, for lines of progress.
return function(settings)
  local keys, port = gateway.certificates(), process.free_port()
  local peers = node.start(keys, { lifetime = DAY })
  local web = nginx.start({
    lua = true,
    http = NGINX,
    lifetime = DAY,
    vars = { KEYS = keys, TLS_PORT = port },
  })
  local tally = { requests = 0, wrong = 0, failed = 0, misjudged = 0, stall = 0, threads = 0 }
  local run = { settings = settings, pick = random(settings.seed), tls = peers.tls, tally = tally }
  local ok, err = pcall(function()
    run.targets = {
      { port = port },
      { port = peers:open("https").port, unsized = true },
      { port = peers:open("https").port },
    }
    for index, target in ipairs(run.targets) do
      target.unsent = {}
      target.relay = peers:open(
        "relay",
        { to = target.port, every = settings.every, seed = settings.seed + index }
      )
    end
    audit(run)
    rounds.run(function()
      return play(run, math.ceil(settings.requests / rounds.COUNT))
    end, settings.report)
  end)
  web:stop()
  peers:stop()
  process.remove(keys)
  assert(ok, err)
  return tally
end
