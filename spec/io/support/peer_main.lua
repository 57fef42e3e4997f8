-- A TCP server for socket specs. It prints its port, and each client's first line is an order:
--   echo         send everything back          say HEX   send these bytes and stay
--   tell HEX     send these bytes and close    drip HEX  send them one at a time
--   flood        send without end              deaf      read nothing more
--   reset        send a TCP reset              count     send how many other clients are open
--   cut HEX      send these bytes and reset
local uv = require("luv")

local open = 0
uv.new_signal():start("sigpipe", function() end)

local function bytes(hex)
  return (hex:gsub("..", function(pair)
    return string.char(tonumber(pair, 16))
  end))
end

local function close(client, method)
  if not client:is_closing() then
    open = open - 1
    client[method or "close"](client)
  end
end

local orders = {}

function orders.echo() end

function orders.say(client, text)
  client:write(text)
end

function orders.tell(client, text)
  client:write(text, function()
    close(client)
  end)
end

function orders.drip(client, text)
  local timer = uv.new_timer()
  timer:start(1, 1, function()
    if text == "" or client:is_closing() then
      return timer:close()
    end
    client:write(text:sub(1, 1))
    text = text:sub(2)
  end)
end

function orders.flood(client)
  local block = ("x"):rep(65536)
  local function more(err)
    if err or client:is_closing() then
      return close(client)
    end
    client:write(block, function(failure)
      local timer = uv.new_timer()
      timer:start(0, 0, function()
        timer:close()
        more(failure)
      end)
    end)
  end
  more()
end

function orders.deaf(client)
  client:read_stop()
  open = open - 1
end

function orders.reset(client)
  close(client, "close_reset")
end

function orders.cut(client, text)
  client:write(text, function()
    orders.reset(client)
  end)
end

function orders.count(client)
  orders.tell(client, (open - 1) .. "\n")
end

local function serve(client)
  local pending, order = "", nil
  open = open + 1
  client:nodelay(true)
  client:read_start(function(_, chunk)
    if not chunk then
      return close(client)
    elseif not order then
      pending = pending .. chunk
      local hex
      order, hex, chunk = pending:match("^(%a+) ?(%x*)\n(.*)")
      if order then
        orders[order](client, bytes(hex))
      end
    end
    if order == "echo" and chunk ~= "" then
      client:write(chunk)
    end
  end)
end

local listener = uv.new_tcp()
assert(listener:bind(arg[1], tonumber(arg[2])))
assert(listener:listen(1024, function()
  local client = uv.new_tcp()
  listener:accept(client)
  serve(client)
end))
io.stdout:write(listener:getsockname().port, "\n"):flush()
uv.run()
