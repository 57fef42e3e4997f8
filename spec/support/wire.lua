-- What the HTTP specs share: a scripted server for each file, and a fresh tag and folder for each
-- spec.
--
--   local site = wire.site({ setup = setup, teardown = teardown, before_each = before_each })
--   http.get(site:url({ status = 500 }))   -- recorded under this spec's tag
--   site:last(), site:seen(), site:await({ open = 0 })
--
-- `site.upstream`, `site.tag` and `site.dir` are set while a spec runs, and so is `site.front`, a
-- gateway, if the hooks have `tls = true`.

local gateway = require("spec.support.gateway")
local process = require("spec.support.process")
local server = require("spec.support.server")

local wire = {}

-- Content codings, by the program that makes each.
wire.CODINGS = { gzip = "gzip", zstd = "zstd", brotli = "br" }

-- Seconds for hundreds of handshakes under a sanitizer. nginx gives up on an upstream at 60.
wire.PATIENCE = 50

local Site = {}

-- Most specs need no folder, so it is made at first use.
function Site.__index(site, name)
  if name == "dir" then
    site.dir = site.root .. "/" .. site.tag
    process.check({ "mkdir", site.dir })
    return site.dir
  end
  return Site[name]
end

function wire.site(hooks)
  local site = setmetatable({}, Site)
  hooks.setup(function()
    site.root = process.tmpdir()
    site.upstream = server.start()
    site.front = hooks.tls and gateway.start(site.upstream)
  end)
  hooks.before_each(function()
    site:retag()
    site.dir = nil
  end)
  hooks.teardown(function()
    if site.front then
      site.front:stop()
    end
    site.upstream:stop()
    process.remove(site.root)
  end)
  return site
end

-- Starts a new record, for a spec that goes through several cases.
function Site:retag()
  self.tag = self.upstream:tag()
end

function Site:script(script)
  local tagged = { tag = self.tag }
  for name, value in pairs(script or {}) do
    tagged[name] = value
  end
  return tagged
end

-- `via` is another listener of the scripted server, or the name of one of the gateway's.
function Site:url(script, via)
  if type(via) == "string" then
    return self.front:url(via, self:script(script))
  end
  return (via or self.upstream):url(self:script(script))
end

function Site:another(opts)
  return self.upstream:another(opts)
end

function Site:seen()
  return self.upstream:seen(self.tag)
end

function Site:last()
  return self.upstream:last(self.tag)
end

-- Blocks the process, so what it waits for must need nothing more from the client.
function Site:await(counts)
  return self.upstream:await(self.tag, counts)
end

local function ask(url)
  return server.decode(assert(require("fanout.http").get(url)).body)
end

-- Like `await`, but other tasks go on meanwhile.
function Site:meet(counts)
  return ask(self.upstream:await_url(self.tag, counts))
end

function Site:release()
  return ask(self.upstream:release_url(self.tag))
end

-- The URL, and the file, of the word `text` as the program `tool` compresses it. A number stands
-- for that much of the scripted server's pattern.
function Site:compressed(tool, text)
  local file = ("%s/%s.%s"):format(self.root, text, tool)
  if not process.read(file) then
    local source = type(text) == "number" and wire.pattern(text) or "printf %s " .. text
    local level = tool == "brotli" and "-q 4 -w 22" or ""
    process.check(("%s | %s -c %s >%s"):format(source, tool, level, process.quote(file)))
  end
  return self:url({ file = file, headers = "Content-Encoding: " .. wire.CODINGS[tool] }), file
end

-- A shell command that prints server.bytes(size).
function wire.pattern(size)
  return ("yes %s | head -c %d"):format(server.bytes(31), size)
end

-- The SHA-256 of server.bytes(size), from a program that shares nothing with the client.
function wire.sha256(size)
  return process.check(wire.pattern(size) .. " | sha256sum"):match("%x+")
end

-- The lines of a response head, followed by `body`.
function wire.raw(lines, body)
  return table.concat(lines, "\r\n") .. "\r\n\r\n" .. (body or "")
end

-- Reads a stream to its end; returns the text, or nil, the error and the text so far.
function wire.drain(res)
  local chunks = {}
  while true do
    local chunk, err = res:read()
    if err then
      return nil, err, table.concat(chunks)
    elseif not chunk then
      return table.concat(chunks)
    end
    chunks[#chunks + 1] = chunk
  end
end

return wire
