-- Never run. lua-language-server must warn about each line that is marked, and about no other.
local cluster = require("fanout.cluster")
local fanout = require("fanout")
local http = require("fanout.http")
local json = require("fanout.json")
local process = require("fanout.process")

local URL = "https://example.com/"
local mirrors, api = fanout.mirrors({ URL }, { spread = true }), http.client({ base_url = URL })
local pool, breaker = fanout.pool({ limit = 8, adaptive = true }), fanout.breaker({ ratio = 0.5 })

local function get()
  return http.get(URL, { timeout = 1, headers = { Accept = "*/*" }, tls = { verify = true } })
end

-- Misspelt options.
http.get(URL, { timeot = 1 }) -- mistake
http.post(URL, { jsno = {} }) -- mistake
http.get(URL, { tls = { cafile = "ca.pem" } }) -- mistake
http.download(URL, "file", { resum = true }) -- mistake
http.client({ baseurl = URL }) -- mistake
api:get("/", { qeury = {} }) -- mistake
fanout.all({ URL }, http.get, { limt = 2 }) -- mistake
fanout.all({ get }, { limt = 2 }) -- mistake
fanout.retry(get, { tries = 2 }) -- mistake
fanout.breaker({ threshold = 2 }) -- mistake
fanout.budget({ share = 0.1 }) -- mistake
fanout.pool({ limit = 1, adaptiv = true }) -- mistake
fanout.mirrors({ URL }, { hedge = 1 }) -- mistake
mirrors:get("/", { sha = "" }) -- mistake
mirrors:download("/", "file", { splits = 2 }) -- mistake
cluster.pool({ name = "db", connect = get, leese = 1 }) -- mistake
process.run({ "ls" }, { dir = "/" }) -- mistake

-- Values of the wrong type.
http.get(URL, { timeout = "5" }) -- mistake
fanout.sleep("1") -- mistake
fanout.timeout(get, 1) -- mistake

-- Unknown functions.
fanout.all_setled({ get }) -- mistake
fanout.signal.timout(1) -- mistake
fanout.fs.raed("file") -- mistake
http.fetch(URL) -- mistake
json.parse("{}") -- mistake
pool:submit(get) -- mistake
mirrors:fetch("/") -- mistake

-- Wrong fields of results.
print(assert(http.get(URL)).code) -- mistake
print(assert(fanout.retry(get)).code) -- mistake
print(assert(fanout.timeout(1, get)).code) -- mistake
print(assert(breaker:run(get)).code) -- mistake
print(assert(pool:run(get)).code) -- mistake
print(assert(mirrors:get("/")).winner) -- mistake
print(assert(mirrors:get("/")).attempts[1].took) -- mistake
print(mirrors:stats()[1].alive) -- mistake
print(assert(process.run({ "ls" })).output) -- mistake

local res, err = mirrors:get("/")
print(res.status) -- mistake
print(err and err.mesage) -- mistake

-- The same things done right.
print(assert(fanout.retry(get, { attempts = 2, budget = fanout.budget({ ratio = 0.1 }) })).status)
print(assert(fanout.timeout(1, http.get, URL)).body, assert(breaker:run(get)).headers)
print(res and res.mirror, res and res:json(), err and err.message, mirrors:stats()[1].healthy)
print(fanout.all({ URL }, http.get, { limit = pool, timeout = 1 }))
print(fanout.each({ get }, { limit = 2, signal = fanout.signal.timeout(1), on_result = print }))
print(mirrors:download("/", "file", { resume = true, split = 2, sha256 = "", timeout = 1 }))
print(api:get("/", { query = { page = 2 }, signal = fanout.controller().signal }))
print(http.client({ base_url = URL, timeout = 1, cookies = true, on_done = print }))
print(fanout.fs.read("file"), fanout.process.run({ "ls" }, { cwd = "/", timeout = 1 }))
print(fanout.singleflight(http.get)(URL), fanout.tcp():connect("localhost", 80))
