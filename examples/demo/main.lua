-- Runs mirror_failover.lua against the three local mirrors. This process is still alive when the
-- stalled mirror reports, so it was the cancellation that closed the socket, not an exit.
local examples = assert(os.getenv("FANOUT_ROOT"), "start this with ./run demo") .. "/examples"

local mirrors = assert(io.popen('exec lua5.4 "$FANOUT_ROOT/examples/demo/mirrors.lua"'))
local urls = assert(mirrors:read("l"), "the mirrors did not start")

print("Three local mirrors: the first stalls, the second answers 500, the third is good.")
print("The next one is asked after 200 ms, or as soon as one fails.\n")
assert(loadfile(examples .. "/mirror_failover.lua"))(urls:match("(%S+)%s+(%S+)%s+(%S+)"))

print(mirrors:read("l"))
os.exit(mirrors:close() and 0 or 1, true)
