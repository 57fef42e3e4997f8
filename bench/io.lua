-- TCP round trips beside cqueues, and fs.lines beside io.lines, on the interpreter that runs it.
-- Each figure is the median CPU time of interleaved runs, thread-pool time included.
local cqueues = require("cqueues")
local cqueues_socket = require("cqueues.socket")
local fanout = require("fanout")
local process = require("spec.support.process")

local QUICK = os.getenv("BENCH_QUICK") == "1"
local ROUNDS = QUICK and 3 or 7
local TRIPS = QUICK and 4000 or 16000
local LINES = QUICK and 300000 or 1000000
local HOST = rawget(_G, "jit") and "LuaJIT" or _VERSION
local COLUMNS = "%-34s %-8s %-10s %7s %7s %7s %-13s %s"
local REQUEST = "GET user:48000"

local function median(list)
  table.sort(list)
  return list[math.ceil(#list / 2)]
end

---Both contestants return how many operations they made. `at_most` is the target for ours / peer.
local function compare(job, peer_name, at_most, ours, peer)
  local costs = { [ours] = {}, [peer] = {} }
  for round = 1, ROUNDS do
    for _, contestant in ipairs(round % 2 == 0 and { ours, peer } or { peer, ours }) do
      collectgarbage()
      local began = os.clock()
      local operations = contestant()
      table.insert(costs[contestant], (os.clock() - began) * 1e6 / operations)
    end
  end
  local our_cost, peer_cost = median(costs[ours]), median(costs[peer])
  local cost = our_cost / peer_cost
  print(
    COLUMNS:format(
      job,
      HOST,
      peer_name,
      ("%.3g"):format(our_cost),
      ("%.3g"):format(peer_cost),
      ("%.2fx"):format(1 / cost),
      ("cost <= %gx"):format(at_most),
      ("%s (cost %.2fx)"):format(cost <= at_most and "met" or "missed", cost)
    )
  )
end

local function round_trips(port, connections, trips)
  local each, line = math.floor(trips / connections), REQUEST .. "\n"

  local function ours()
    fanout.run(function()
      for _ = 1, connections do
        fanout.spawn(function()
          local socket = fanout.tcp()
          assert(socket:connect("127.0.0.1", port))
          socket:send("echo\n")
          for _ = 1, each do
            socket:send(line)
            assert(socket:receive() == REQUEST)
          end
          socket:close()
        end)
      end
    end)
    return each * connections
  end

  local function peer()
    local loop = cqueues.new()
    for _ = 1, connections do
      loop:wrap(function()
        local socket = cqueues_socket.connect({ host = "127.0.0.1", port = port, nodelay = true })
        socket:setmode("b", "bn")
        socket:write("echo\n")
        for _ = 1, each do
          socket:write(line)
          assert(socket:read("*l") == REQUEST)
        end
        socket:close()
      end)
    end
    assert(loop:loop())
    loop:close()
    return each * connections
  end

  compare(("tcp round trip, %d in flight"):format(connections), "cqueues", 1, ours, peer)
end

local function lines(path, job, template, count)
  local file, bytes = assert(io.open(path, "wb")), 0
  for index = 1, count do
    local line = template:format(index)
    bytes = bytes + #line
    assert(file:write(line, "\n"))
  end
  assert(file:close())

  local function reader(open)
    return function()
      local seen = 0
      for line in open(path) do
        seen = seen + #line
      end
      assert(seen == bytes)
      return count
    end
  end
  compare(job, "io.lines", 1.5, reader(fanout.fs.lines), reader(io.lines))
end

local function pin(pid, variable)
  if os.getenv(variable) then
    process.check({ "taskset", "-apc", os.getenv(variable), pid })
  end
end

local echo = require("spec.io.support.peer").start()
pin(echo.process.pid, "BENCH_SERVER_CPU")
pin(process.read("/proc/self/stat"):match("^%d+"), "BENCH_CLIENT_CPU")

print("CPU microseconds per round trip or line; ratio = peer / ours")
print(COLUMNS:format("job", "on", "peer", "ours", "peer", "ratio", "target", "result"))
round_trips(echo.port, 1, TRIPS / 8)
round_trips(echo.port, 64, TRIPS)
echo:stop()

local path = os.tmpname()
lines(path, "lines of 40 bytes", "https://example.com/items/%014d", LINES)
lines(path, "lines of 1,000 bytes", ("x"):rep(990) .. "%010d", math.floor(LINES / 25))
os.remove(path)
