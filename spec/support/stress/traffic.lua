-- The soak's HTTP traffic, the same on every host: answers, resets, stalls and aborts, each of
-- which must end in the one right way.
local fanout = require("fanout")
local http = require("fanout.http")
local random = require("spec.support.stress.random")

local traffic = { BATCH = 20, pool = fanout.pool(64) }

local function expect(kind, response, err)
  assert(not response and fanout.is_error(err, kind), tostring(err or "an answer came"))
end

local function answer(origin, token)
  assert(assert(http.get(origin .. "/body=" .. token)).body == tostring(token), "a wrong body")
end

local troubles = {
  function(origin)
    expect("network", http.get(origin .. "/reset=body,size=4096"))
  end,
  function(origin)
    expect("network", http.post(origin .. "/reset=head", { body = "once" }))
  end,
  function(origin)
    expect("status", http.get(origin .. "/status=503"))
  end,
  function(origin)
    expect("timeout", http.get(origin .. "/tag=stalled,stall=body,size=4096", { timeout = 0.005 }))
  end,
  function(origin)
    local signal = fanout.signal.any({ fanout.signal.timeout(0.002) })
    expect("timeout", http.get(origin .. "/tag=stalled,stall=head", { signal = signal }))
  end,
  function(origin)
    local task = fanout.spawn(http.get, origin .. "/tag=stalled,stall=head")
    fanout.sleep(0.001)
    task:abort()
    expect("aborted", task:wait())
  end,
  function(origin)
    local url = origin .. "/tag=stalled,stall=body,size=65536"
    local function lose_interest()
      assert(assert(http.get(url, { stream = true })):read())
      return nil, fanout.error("invalid", "the stream is left open")
    end
    expect("invalid", fanout.run(lose_interest))
  end,
}

--- Makes `BATCH` requests to the scripted server at `origin`, about one in ten of them troubled.
function traffic.batch(origin, seed)
  local pick, work = random(seed), {}
  for index = 1, traffic.BATCH do
    local request, token = troubles[pick(10 * #troubles)] or answer, pick(2 ^ 30)
    work[index] = function()
      request(origin, ("%d"):format(token))
    end
  end
  assert(fanout.each(work, { limit = traffic.pool }))
end

--- The nginx handler.
function traffic.serve()
  traffic.batch("http://127.0.0.1:" .. ngx.var.upstream_port, tonumber(ngx.var.arg_seed))
  ngx.print("done")
end

return traffic
