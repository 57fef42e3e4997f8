-- Turns the specs of files that run inside nginx into busted specs, one request for each. A spec
-- with #standalone in its name is left out. A failure replaces nginx, so that it spoils no other.
local busted = require("busted")
local cjson = require("cjson")
local host = require("spec.support.resty.host")
local process = require("spec.support.process")
local redis = require("spec.support.redis")
local server = require("spec.support.server")

local bridge = {}

local SERVER = [[
  set $upstream_port ${UPSTREAM};
  set $redis_port ${REDIS};
  location = /runner {
    content_by_lua_block { require("spec.support.resty.runner").serve() }
  }
  location = /unwatched {
    content_by_lua_block { require("spec.support.resty.site").dispatch() }
  }
  location = /impatient {
    lua_socket_read_timeout 10ms;
    lua_socket_log_errors off;
    content_by_lua_block { require("spec.support.resty.site").dispatch() }
  }
  location = /plain { return 200 plain; }
  location = /site {
    lua_check_client_abort on;
    set_by_lua_block $note { require("spec.support.resty.site").dispatch() return "" }
    rewrite_by_lua_block { require("spec.support.resty.site").dispatch() }
    access_by_lua_block { require("spec.support.resty.site").dispatch() }
    content_by_lua_block { require("spec.support.resty.site").dispatch() }
    header_filter_by_lua_block { require("spec.support.resty.site").dispatch() }
    body_filter_by_lua_block { require("spec.support.resty.site").dispatch() }
    log_by_lua_block { require("spec.support.resty.site").dispatch() }
  }
]]

--- Declares the specs of every file that the shell `pattern` matches.
function bridge.describe(pattern)
  local upstream, store, web = server.start(), redis.start(), nil

  local function ask(command, file, index)
    web = web
      or host.start({ server = SERVER, vars = { UPSTREAM = upstream.port, REDIS = store.port } })
    local ok, reply = pcall(function()
      local path = ("/runner?command=%s&file=%s&index=%d"):format(command, file, index or 0)
      local body, status = host.get(web, path)
      assert(status == 200, body)
      local decoded = cjson.decode(body)
      assert(#decoded.failures == 0, table.concat(decoded.failures, "\n"))
      host.check_log(web, decoded.expected_log)
      return decoded
    end)
    if ok then
      return reply
    end
    web:stop()
    local log = web:error_log():sub(web.log_checked + 1)
    web = nil
    error(reply .. "\n" .. log, 0)
  end

  for file in process.check("ls " .. pattern):gmatch("[^\n]+") do
    busted.describe("in nginx, " .. file .. ":", function()
      for index, name in ipairs(ask("list", file).names) do
        busted.it(name, function()
          ask("run", file, index)
        end)
      end
      busted.teardown(function()
        ask("leave", file)
      end)
    end)
  end

  busted.teardown(function()
    upstream:stop()
    store:stop()
    if web then
      host.finish(web)
    end
  end)
end

return bridge
