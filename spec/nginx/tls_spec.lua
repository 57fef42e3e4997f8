-- HTTPS in a worker that uses OpenSSL itself, or has a second one loaded.
local gateway = require("spec.support.gateway")
local host = require("spec.support.resty.host")
local process = require("spec.support.process")
local server = require("spec.support.server")

local SERVER = [[
location /fanout {
  content_by_lua_block {
    local http = require("fanout.http")
    local res, err = http.get("${URL}", { tls = { ca_file = ngx.var.arg_ca } })
    ngx.print(res and res.body or err.kind)
  }
}
location /nginx { proxy_pass ${URL}; }
]]

-- Like a real one, it has versioned symbols.
local OTHER_OPENSSL = [[
#include <stdlib.h>
#define TRAP(name) void name(void) { abort(); }
TRAP(SSL_CTX_new) TRAP(SSL_CTX_ctrl) TRAP(SSL_new) TRAP(X509_STORE_add_cert) TRAP(ERR_peek_error)
]]

describe("HTTPS in nginx", function()
  local upstream, front

  setup(function()
    upstream = server.start()
    front = gateway.start(upstream)
  end)

  teardown(function()
    front:stop()
    upstream:stop()
  end)

  local function start(env)
    local web = host.start({ server = SERVER, vars = { URL = front:url("h1") }, env = env })
    finally(function()
      web:stop()
    end)
    return web
  end

  it("leaves no error of a failed handshake for nginx to find", function()
    local web = start()
    for _, ca_file in ipairs({ front.other_ca_file, front.key_file }) do
      assert.equal("tls", (host.get(web, "/fanout?ca=" .. ca_file)))
      assert.equal("ok", (host.get(web, "/nginx")))
    end
    host.finish(web)
  end)

  it("uses libcurl's OpenSSL beside another that was loaded first", function()
    local source, library = front.keys .. "/other.c", front.keys .. "/libother.so"
    process.write(source, OTHER_OPENSSL)
    process.check({ "cc", "-shared", "-fPIC", "-Wl,--default-symver", "-o", library, source })
    local web = start({ LD_PRELOAD = library })
    assert.equal("ok", (host.get(web, "/fanout?ca=" .. front.tls.ca_file)))
    host.finish(web)
  end)
end)
