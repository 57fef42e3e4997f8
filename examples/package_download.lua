-- Downloads a package from several mirrors at once. FILE is only ever
-- replaced by a whole, verified copy.
-- usage: lua package_download.lua PATH SHA256 FILE MIRROR...
local fanout = require("fanout")

local path, sha256, file = ...
local urls = { select(4, ...) }
assert(urls[1], "usage: package_download.lua PATH SHA256 FILE MIRROR...")

local res, err = fanout.mirrors(urls):download(path, file, {
  sha256 = sha256,
  idle_timeout = 10,
  on_progress = fanout.progress(path),
})

for _, attempt in ipairs((res or err).attempts) do
  print(("%s %s"):format(attempt.outcome, tostring(attempt.error or attempt.mirror)))
end
if not res then
  os.exit(1)
end
