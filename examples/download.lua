-- Downloads one file from all the URLs that have it, and shows what each is sending. Run it again
-- after an interruption, and it goes on from where it was. With a digest the URLs share the work.
-- usage: lua download.lua -o FILE [--sha256 DIGEST] URL...
local fanout = require("fanout")

local arguments, flags, urls = { ... }, {}, {}
while arguments[1] do
  local word = table.remove(arguments, 1)
  if word:sub(1, 1) == "-" then
    flags[word] = table.remove(arguments, 1) or ""
  else
    urls[#urls + 1] = word
  end
end
local file, digest = flags["-o"], flags["--sha256"]
flags["-o"], flags["--sha256"] = nil, nil
if not (file and urls[1]) or next(flags) then
  io.stderr:write("usage: -o FILE [--sha256 DIGEST] URL...\n")
  os.exit(2)
elseif digest and not (#digest == 64 and digest:find("^%x+$")) then
  io.stderr:write("usage: --sha256 takes a digest of 64 hexadecimal digits\n")
  os.exit(2)
end

local mirrors, began, WIDTH = fanout.mirrors(urls), fanout.now(), 20

--- A line for each mirror that has been asked: its share of the file, and its latest failure.
local function describe(attempts, total)
  local rows, lines = {}, {}
  for _, attempt in ipairs(attempts) do
    local row = rows[attempt.mirror] or { mirror = attempt.mirror, bytes = 0, seconds = 0 }
    rows[#rows + 1] = not rows[attempt.mirror] and row or nil
    rows[attempt.mirror], row.error = row, attempt.error or row.error
    row.bytes, row.seconds = row.bytes + attempt.bytes, row.seconds + attempt.elapsed
  end
  for _, row in ipairs(rows) do
    local bar = ("#"):rep(math.min(math.ceil(WIDTH * row.bytes / math.max(total, 1)), WIDTH))
    local speed = row.bytes / math.max(row.seconds, 0.001)
    lines[#lines + 1] = ("|%-20s| %7.1f MB %6.1f MB/s  %s"):format(
      bar,
      row.bytes / 1e6,
      speed / 1e6,
      row.mirror
    )
    lines[#lines + 1] = row.error and "  " .. tostring(row.error) or nil
  end
  return lines
end

local on_terminal = os.execute("test -t 1")
local drawn, drawn_at, size = 0, -math.huge, 0

local function erase()
  io.write(("\27[A\27[2K"):rep(drawn))
end

local function on_progress(bytes, total, attempts)
  size = total or bytes
  if (on_terminal == true or on_terminal == 0) and fanout.now() - drawn_at >= 0.1 then
    local lines = describe(attempts, size)
    lines[#lines + 1] = ("%.1f of %s MB"):format(
      bytes / 1e6,
      total and ("%.1f"):format(total / 1e6) or "?"
    )
    erase()
    io.write("\27[?7l", table.concat(lines, "\n"), "\27[?7h\n") -- a long line must not wrap
    drawn, drawn_at = #lines, fanout.now()
  end
end

local res, err = mirrors:download("", file, {
  sha256 = digest,
  resume = true,
  on_progress = on_progress,
  signal = fanout.signal.os("SIGINT", "SIGTERM"),
})

erase()
for _, line in ipairs(describe((res or err).attempts, size)) do
  print(line)
end
if not res then
  local why = err.kind == "aggregate" and "Every mirror failed" or tostring(err)
  io.stdout:flush()
  io.stderr:write(("\n%s; %s was left alone.\n"):format(why, file))
  os.exit(1)
end
print(("\nSaved %.0f bytes to %s in %.1f s."):format(size, file, fanout.now() - began))
