local kit = require("spec.support.kit")
local process = require("spec.support.process")
local testing = require("fanout.testing")

describe("the README's Lua", function()
  local blocks = {}
  for source in process.read("README.md"):gmatch("\n```lua\n(.-)\n```") do
    blocks[#blocks + 1] = source
  end

  --- Runs every block as it stands. Returns the lines printed and the log of requests.
  local function run_blocks(routes)
    local lines = {}
    local globals = setmetatable({}, { __index = _G })
    function globals.print(...)
      lines[#lines + 1] = table.concat({ ... }, " ")
    end
    return kit.run(function()
      local log = testing.http(routes)
      for _, source in ipairs(blocks) do
        assert(load(source, "=README.md", "t", globals))()
      end
      return lines, log
    end)
  end

  it("gets each file from a mirror that has it, and aborts the request that stalls", function()
    local lines, log = run_blocks({
      ["https://eu.example/a.txt"] = { delay = 60 },
      ["https://eu.example/b.txt"] = { status = 500, delay = 0.05 },
      ["https://eu.example/c.txt"] = { body = "europe" },
      ["https://us.example/*"] = { body = "usa", delay = 0.02 },
    })
    assert.same({
      "https://us.example/a.txt 3",
      "https://us.example/b.txt 3",
      "https://eu.example/c.txt 6",
    }, lines)

    local requests = {}
    for i, request in ipairs(log) do
      requests[i] = ("%.2f %s %s"):format(request.at, request.url, request.outcome)
    end
    assert.same({
      "0.00 https://eu.example/a.txt cancelled",
      "0.00 https://eu.example/b.txt answered",
      "0.05 https://us.example/b.txt answered",
      "0.07 https://eu.example/c.txt answered",
      "0.20 https://us.example/a.txt answered",
    }, requests)
  end)

  it("raises the reason when no mirror has a file", function()
    local routes = { ["https://*"] = { status = 404 } }
    kit.contains(kit.is_kind("aggregate", kit.raises(run_blocks, routes)), "404")
  end)

  it("gives up after 5 s", function()
    local err = kit.is_kind("timeout", kit.raises(run_blocks, { ["https://*"] = { delay = 20 } }))
    assert.matches("after 5 s", err.message)
  end)
end)

describe("the manual", function()
  local pages = { "README.md", "CHANGELOG.md" }
  for _, name in ipairs(process.list("docs")) do
    pages[#pages + 1] = name:match("%.md$") and "docs/" .. name or nil
  end

  local function prose(page)
    return "\n" .. process.read(page):gsub("\n```.-\n```", "")
  end

  local function has_heading(page, anchor)
    for heading in prose(page):gmatch("\n#+ ([^\n]+)") do
      if heading:lower():gsub("[^%w _-]", ""):gsub(" ", "-") == anchor then
        return true
      end
    end
    return false
  end

  local function resolves(page, link)
    local path, anchor = link:match("^([^#]*)#?(.*)$")
    local target = path == "" and page or (page:match(".*/") or "") .. path
    local file = io.open(target)
    return file and file:close() and (anchor == "" or has_heading(target, anchor))
  end

  it("has no relative link to a missing file or heading", function()
    local links, broken = 0, {}
    for _, page in ipairs(pages) do
      for link in prose(page):gsub("`[^`\n]*`", ""):gmatch("%]%(([^)]+)%)") do
        links = links + 1
        if not link:match("^%a+:") and not resolves(page, link) then
          broken[#broken + 1] = page .. ": " .. link
        end
      end
    end
    assert.same({}, broken)
    assert.is_true(links >= #pages)
  end)

  it("has no Lua block that does not compile", function()
    local blocks, broken = 0, {}
    for _, page in ipairs(pages) do
      local text = process.read(page)
      for at, source in text:gmatch("()```lua\n(.-)\n *```") do
        local _, lines = text:sub(1, at):gsub("\n", "")
        -- LuaJIT cannot read the attributes of Lua 5.4.
        source = jit and source:gsub(" <c[lo][a-z]+>", "") or source
        local _, problem = load(("\n"):rep(lines + 1) .. source, "=" .. page)
        blocks, broken[#broken + 1] = blocks + 1, problem
      end
    end
    assert.same({}, broken)
    assert.is_true(blocks >= #pages)
  end)

  it("is listed page by page in the README", function()
    for _, name in ipairs(process.list("docs")) do
      if name:match("%.md$") then
        kit.contains(process.read("README.md"), "(docs/" .. name .. ") |")
      end
    end
  end)
end)
