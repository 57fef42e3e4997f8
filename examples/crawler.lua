-- A polite crawler. It follows links within the sites that it is given, and prints one line for each
-- page. Each host has a pool of its own, which limits how many requests it gets and how fast, so a
-- slow host holds up no other. It obeys robots.txt and Retry-After. Exits with 1 if any page failed.
--
--   lua examples/crawler.lua URL...

local fanout = require("fanout")
local http = require("fanout.http")

local AGENT = "fanout-crawler"
local MOST_PAGES = 1000
local EACH_HOST = { limit = 2, rate = 5 }

-- A redirect is queued like a link, so that it too keeps to its host's limit and rules.
local client = http.client({ headers = { ["User-Agent"] = AGENT }, max_body = 8 * 1024 * 1024 })
local PAGE = { redirects = 0, accept = { 200, 301, 302, 303, 307, 308 } }

---@alias Rule { allow: boolean, pattern: string }

---@type table<string, fanout.Pool> by host name, whatever the scheme and port
local pools = {}
---@type table<string, { pool: fanout.Pool, rules: fanout.Task }> by origin
local sites = {}
local seen, queued, failures = {}, 0, 0

---The rules of robots.txt that name this crawler, or else those for all.
---@param text string
---@return Rule[]
local function parse_robots(text)
  local by_agent, group, last_field = {}, {}, nil
  for line in text:gsub("^\239\187\191", ""):gmatch("[^\r\n]+") do
    local field, value = line:match("^%s*([%a-]+)%s*:%s*([^#%s]*)")
    field = field and field:lower()
    if field == "user-agent" then
      group = last_field == field and group or {}
      by_agent[value:lower()] = by_agent[value:lower()] or {}
      table.insert(group, by_agent[value:lower()])
    elseif (field == "allow" or field == "disallow") and value ~= "" then
      for _, rules in ipairs(group) do
        table.insert(rules, { allow = field == "allow", pattern = value })
      end
    end
    last_field = field or last_field
  end
  return by_agent[AGENT] or by_agent["*"] or {}
end

---Whether the path starts as the pattern does, where * is any text and a last $ is the end.
---@param pattern string
---@param path string
---@return boolean
local function matches(pattern, path)
  local text, position = "\n" .. path .. "\n", 0
  for piece in ("\n" .. pattern:gsub("%$$", "\n")):gmatch("[^*]+") do
    position = select(2, text:find(piece, position + 1, true))
    if not position then
      return false
    end
  end
  return true
end

---The longest rule that matches decides, and Allow wins a tie.
---@param rules Rule[]
---@param path string
---@return boolean
local function allows(rules, path)
  local best = { allow = true, pattern = "" }
  for _, rule in ipairs(rules) do
    local better = #rule.pattern > #best.pattern or #rule.pattern == #best.pattern and rule.allow
    if better and matches(rule.pattern, path) then
      best = rule
    end
  end
  return best.allow
end

---The slot is given up between attempts, and a Retry-After holds back all requests to that host.
---@param pool fanout.Pool
---@param url string
---@param opts? table
local function get(pool, url, opts)
  return fanout.retry(function()
    return pool:run(function()
      local res, err = client:get(url, opts)
      if err and err.retry_after then
        pool:pause(math.min(err.retry_after, 60))
      end
      return res, err
    end)
  end)
end

---A site with no robots.txt allows everything. One that cannot say is left alone.
---@param pool fanout.Pool
---@param origin string
---@return Rule[]?, fanout.Error?
local function read_rules(pool, origin)
  local res, err = get(pool, origin .. "/robots.txt")
  if res then
    return parse_robots(res.body)
  elseif err.status and err.status < 500 and not err.retryable then
    return {}
  end
  return nil, err
end

---@param res fanout.http.Response
---@return string[]
local function links_of(res)
  local links = { res.status ~= 200 and res.headers.location or nil }
  if (res.headers["content-type"] or ""):find("html") then
    for _, link in res.body:gmatch("<[aA]%s[^<>]-[hH][rR][eE][fF]=([\"'])([^<>]-)%1") do
      links[#links + 1] = link:gsub("&amp;", "&")
    end
  end
  return links
end

---@param url string
---@return string? origin, string host, string path
local function split(url)
  local origin, host, path = url:match("^(https?://([^/?#@]+))/?([^#]*)")
  return origin, host and host:gsub(":%d+$", ""), "/" .. (path or "")
end

---@param base string
---@param link string
local function follow(base, link)
  local origin, _, path = split(http.resolve(base, link) or "")
  local site, url = sites[origin], origin and origin .. path
  if not site or seen[url] or queued == MOST_PAGES then
    return
  end
  seen[url], queued = true, queued + 1
  fanout.spawn(function()
    local res
    local rules, err = site.rules:wait()
    if rules and not allows(rules, path) then
      return print("disallowed " .. url)
    elseif rules then
      res, err = get(site.pool, url, PAGE)
    end
    if not res then
      failures = failures + 1
      return print(("failed %s: %s"):format(url, tostring(err)))
    end
    print(("%d %s"):format(res.status, url))
    for _, found in ipairs(links_of(res)) do
      follow(url, found)
    end
  end)
end

---@param url string
local function add_site(url)
  local origin, host = split(http.resolve(url, "/") or "")
  if not origin then
    io.stderr:write("crawler: not the URL of a site: ", url, "\nusage: crawler.lua URL...\n")
    os.exit(2)
  end
  pools[host] = pools[host] or fanout.pool(EACH_HOST)
  sites[origin] = sites[origin]
    or { pool = pools[host], rules = fanout.spawn(read_rules, pools[host], origin) }
end

-- `run` returns when the last task that was spawned under it has ended.
fanout.run(function()
  for index = 1, math.max(#arg, 1) do
    add_site(arg[index] or "")
  end
  for _, url in ipairs(arg) do
    follow(url, url)
  end
end)
if queued == MOST_PAGES then
  io.stderr:write(("crawler: stopped at the limit of %d pages\n"):format(MOST_PAGES))
end
os.exit(failures == 0 and 0 or 1)
