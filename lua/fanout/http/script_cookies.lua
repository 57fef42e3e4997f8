--- Cookies on the scripted network. libcurl's own engine works only on a real transfer.
local engine = require("fanout.internal.engine")
local fanout = require("fanout")

local cookies = {}

--- The cookies of each client's jar, oldest first.
local jars = setmetatable({}, { __mode = "k" })

local function in_domain(host, domain)
  return host == domain or host:sub(-#domain - 1) == "." .. domain
end

--- A date counts by its year alone: servers use one in the past to delete a cookie.
local function expiry_of(attributes)
  local seconds = tonumber(attributes["max-age"] or "")
  local year = tonumber((attributes.expires or ""):match("%d%d%d%d") or "")
  if seconds then
    return fanout.now() + seconds
  end
  return year and year < tonumber(os.date("!%Y")) and -math.huge or math.huge
end

local function parse(text, host, path)
  local name, value, rest = text:match("^%s*([^=;]-)%s*=%s*([^;]*)(.*)")
  local attributes = {}
  for key, setting in (rest or ""):gmatch(";%s*([^=;%s]+)%s*=?%s*([^;]*)") do
    attributes[key:lower()] = setting
  end
  local domain = attributes.domain and attributes.domain:lower():gsub("^%.", "")
  if not name or (domain and not in_domain(host, domain)) then
    return nil
  end
  return {
    name = name,
    value = value,
    domain = domain or host,
    shared = domain ~= nil,
    path = (attributes.path or ""):match("^/.*") or path:match("^(.+)/") or "/",
    secure = attributes.secure ~= nil,
    expiry = expiry_of(attributes),
  }
end

local function add(list, cookie)
  for index, old in ipairs(list) do
    if old.name == cookie.name and old.domain == cookie.domain and old.path == cookie.path then
      list[index] = cookie
      return
    end
  end
  list[#list + 1] = cookie
end

---@param jar userdata
---@param url string
---@param lines string[] a reply's header lines
function cookies.store(jar, url, lines)
  local _, host, path = engine.http.normalize(url)
  jars[jar] = jars[jar] or {}
  for _, line in ipairs(lines) do
    local cookie = line:lower():find("^set%-cookie:") and parse(line:match(":(.*)"), host, path)
    if cookie then
      add(jars[jar], cookie)
    end
  end
end

--- The header line for a request, if any cookie goes with it.
---@param jar userdata
---@param url string
---@return string?
function cookies.header(jar, url)
  local _, host, path = engine.http.normalize(url)
  local sent = {}
  for _, cookie in ipairs(jars[jar] or {}) do
    local folder = cookie.path:gsub("/?$", "/", 1)
    if
      (cookie.shared and in_domain(host, cookie.domain) or host == cookie.domain)
      and (path == cookie.path or path:sub(1, #folder) == folder)
      and (not cookie.secure or url:find("^https"))
      and cookie.expiry > fanout.now()
    then
      sent[#sent + 1] = cookie.name .. "=" .. cookie.value
    end
  end
  return sent[1] and "Cookie: " .. table.concat(sent, "; ")
end

return cookies
