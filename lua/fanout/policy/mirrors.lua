-- fanout.mirrors: the calls of a set of mirrors, and the checks of their arguments.
local Health = require("fanout.policy.mirrors.health")
local calls = require("fanout.policy.calls")
local check = require("fanout.check")
local download = require("fanout.policy.mirrors.download")
local fanout = require("fanout")
local hedge = require("fanout.policy.mirrors.hedge")
local http = require("fanout.http")
local list_item = require("fanout.list_item")

---@class fanout.MirrorsOptions: fanout.KnownNames
---@field stagger? number a fixed hedge delay, in place of the learned one
---@field budget? fanout.Budget pays for each hedge and failover
---@field spread? boolean share calls among the healthy mirrors by load and latency

---@alias fanout.MirrorUrls string[]|fun(): string?, any

---@class fanout.MirrorResponse: fanout.http.Response
---@field mirror string the base URL that won, without credentials
---@field attempts fanout.Attempt[] in the order sent

---@class fanout.Mirrors
---@field health fanout.Health
---@field stagger number?
---@field budget fanout.Budget?
local Mirrors = {}
Mirrors.__index = Mirrors

local a_set = check.instance("a set of mirrors", Mirrors)
local check_options = check.options(
  "fanout.mirrors",
  { stagger = check.seconds, budget = check.budget, spread = check.boolean }
)
local check_call_options =
  check.options("mirrors:call", { timeout = check.seconds, signal = check.signal })

---@param url string
---@return string
local function without_credentials(url)
  local start, rest = url:match("^([^:/?#]*://)(.*)")
  return start and start .. rest:gsub("^[^/?#]*@", "") or url
end

---@param iterator fun(): string?, any
---@return string[]
local function collect(iterator)
  local urls = {}
  while true do
    local url, err = iterator()
    if err ~= nil and url == nil then
      error(err, 0)
    elseif url == nil then
      return urls
    end
    urls[#urls + 1] = url
  end
end

---@param name string of the call
---@param given fanout.MirrorUrls
---@return fanout.MirrorAddress[]
local function read_list(name, given)
  local urls = check.callback.accepts(given) and collect(given --[[@as function]]) or given --[[@as string[] ]]
  check.argument(name, "urls", urls, check.table)
  check.list(name, "urls", urls, "mirrors have no names, and options go in a second table")
  local addresses = {}
  for index, url in ipairs(urls) do
    check.argument(name, ("urls[%d]"):format(index), url, check.string)
    local base = list_item((url:gsub("^\239\187\191", "")))
    if base then
      addresses[#addresses + 1] =
        { index = index, base = base, name = without_credentials(base), shown = http.redact(base) }
    end
  end
  if #addresses == 0 then
    check.misuse(name .. ": urls must be a list of at least one URL")
  end
  return addresses
end

---A path that no mirror can be asked for is refused once, and so counts against none of them.
---@param name string
---@param path string
---@return string? label for messages
---@return fanout.Error? err
local function read_path(name, path)
  local _, err = http.join("http://mirror/base/", path)
  local problem = err and err.message
  if path:find("^%a[%w+.-]*://") then
    problem = "got a whole URL, but needs a path to put after each mirror's base"
  end
  if problem then
    return nil, fanout.error("invalid", name .. ": " .. problem, { attempts = {} })
  end
  return name .. " " .. http.redact(path):gsub("%c", "?")
end

local a_repeatable_body = check.rule(
  "a string, since a reader cannot be sent twice",
  function(value)
    return value == nil or type(value) == "string"
  end
)

---Gets `path` from the first mirror to answer well.
---@param path string
---@param opts? fanout.http.Options
---@return fanout.MirrorResponse? res
---@return fanout.Error? err with `attempts`
function Mirrors:get(path, opts)
  check.argument("mirrors:get", "self", self, a_set)
  check.argument("mirrors:get", "path", path, check.string)
  opts = type(opts) == "table" and opts or {}
  http.check("mirrors:get", opts --[[@as table]])
  check.argument("mirrors:get", "body", opts.body, a_repeatable_body)
  local label, err = read_path("mirrors:get", path)
  if not label then
    return nil, err
  end
  return calls.as_task(hedge, self, label, function(base)
    local url, problem = http.join(base, path)
    if not url then
      return nil, problem
    end
    return http.get(url, opts)
  end, opts)
end

---Saves `path` as `file`, from as many mirrors as make it faster.
---@param path string
---@param file string
---@param opts? fanout.download.Options
---@return fanout.MirrorResponse? res
---@return fanout.Error? err with `attempts`
function Mirrors:download(path, file, opts)
  check.argument("mirrors:download", "self", self, a_set)
  check.argument("mirrors:download", "path", path, check.string)
  check.argument("mirrors:download", "file", file, check.string)
  http.check("mirrors:download", opts, { "split" })
  opts = check.flatten(opts or {})
  if opts.split ~= nil then
    check.argument("mirrors:download", "split", opts.split, check.count)
  end
  check.argument("mirrors:download", "body", opts.body, a_repeatable_body)
  local label, err = read_path("mirrors:download", path)
  if not label then
    return nil, err
  end
  return calls.as_task(download, self, label, function(base)
    return assert(http.join(base, path))
  end, file, opts)
end

---Hedges `fn(base)`, which must therefore be safe to run twice, and returns the winner's values.
---@generic T
---@param fn fun(base: string): T
---@param opts? fanout.WaitOptions
---@return T? value
---@return any ... the failure, or more values
function Mirrors:call(fn, opts)
  check.argument("mirrors:call", "self", self, a_set)
  check.argument("mirrors:call", "fn", fn, check.callback)
  return calls.as_task(hedge, self, "mirrors:call", fn, check_call_options(opts))
end

---Changes the set, and keeps what is known of the mirrors that stay. Calls under way are not affected.
---@param urls fanout.MirrorUrls
function Mirrors:update(urls)
  check.argument("mirrors:update", "self", self, a_set)
  self.health:update(read_list("mirrors:update", urls))
end

---One row for each mirror, in the order given.
---@return fanout.MirrorStats[]
function Mirrors:stats()
  check.argument("mirrors:stats", "self", self, a_set)
  return self.health:stats()
end

---@param urls fanout.MirrorUrls base URLs, the preferred first; blank ones and comments are skipped
---@param opts? fanout.MirrorsOptions
---@return fanout.Mirrors
return function(urls, opts)
  local addresses = read_list("fanout.mirrors", urls)
  opts = check_options(opts)
  local health = Health.new(opts.spread or false)
  health:update(addresses)
  return setmetatable({ health = health, stagger = opts.stagger, budget = opts.budget }, Mirrors)
end
