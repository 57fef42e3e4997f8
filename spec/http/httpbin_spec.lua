-- The client against httpbin, a server that shares no code or assumptions with it.
local http = require("fanout.http")
local kit = require("spec.support.kit")
local process = require("spec.support.process")
local wire = require("spec.support.wire")

describe("against httpbin, the client", function()
  local child, client

  setup(function()
    local port = process.free_port()
    local command =
      { "/usr/bin/python3", "-m", "httpbin.core", "--host", "127.0.0.1", "--port", port }
    child = process.start(command):wait_port(port)
    client = http.client({ base_url = "http://127.0.0.1:" .. port })
  end)

  teardown(function()
    child:stop()
  end)

  describe("is understood when it sends", function()
    local text = { ["a b"] = "c&d=e+f%", word = "żółć" }

    it("a query", function()
      assert.same(text, assert(client:get("/get", { query = text })):json().args)
    end)

    it("a form", function()
      assert.same(text, assert(client:post("/post", { form = text })):json().form)
    end)

    it("JSON", function()
      assert.same(text, assert(client:put("/put", { json = text })):json().json)
    end)

    it("a plain body", function()
      assert.equal("a=b", assert(client:patch("/patch", { body = "a=b" })):json().data)
    end)

    it("a header", function()
      local res = assert(client:delete("/delete", { headers = { ["X-Thing"] = "1" } }))
      assert.equal("1", res:json().headers["X-Thing"])
    end)
  end)

  it("decodes gzip, deflate and brotli", function()
    for path, field in pairs({ gzip = "gzipped", deflate = "deflated", brotli = "brotli" }) do
      assert.matches('"' .. field .. '": ?true', assert(client:get("/" .. path)).body)
    end
  end)

  it("follows relative and absolute redirects", function()
    assert.matches("/get$", assert(client:get("/relative-redirect/3")).url)
    assert.matches("/get$", assert(client:get("/absolute-redirect/3")).url)
  end)

  it("logs in with a URL's user and password", function()
    local err = kit.fails("status", client:get("/basic-auth/alice/secret"))
    assert.equal(401, err.status)
    assert.equal(200, assert(http.get((err.url:gsub("//", "//alice:secret@")))).status)
  end)

  it("lists cookies", function()
    local res = assert(client:get("/cookies/set", { query = { a = 1, b = 2 }, redirects = 0 }))
    table.sort(res.headers["set-cookie"])
    assert.same({ "a=1; Path=/", "b=2; Path=/" }, res.headers["set-cookie"])
  end)

  it("makes conditional and partial requests", function()
    assert.equal(
      304,
      assert(client:get("/etag/v1", { headers = { ["If-None-Match"] = "v1" } })).status
    )
    local res = assert(client:get("/range/26", { headers = { Range = "bytes=2-4" } }))
    assert.same({ 206, "cde" }, { res.status, res.body })
  end)

  it("streams the bytes that it gets whole", function()
    local path = "/stream-bytes/50000?seed=1&chunk_size=999"
    local whole = assert(client:get(path)).body
    assert.equal(50000, #whole)
    assert.is_true(whole == wire.drain(assert(client:get(path, { stream = true }))))
  end)
end)
