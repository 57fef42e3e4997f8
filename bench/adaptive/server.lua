-- Services of limited capacity, which requests describe: /NAME/CAPACITY/MILLISECONDS/queue or
-- /refuse. Like most servers it finishes work whose client has left. Prints its base URL.

local uv = require("luv")

local services = {}

local function serve_next(service)
  local job = service.queue[service.first]
  if not job or service.busy >= job.capacity then
    return
  end
  service.queue[service.first], service.first = nil, service.first + 1
  service.busy = service.busy + 1
  local timer = uv.new_timer()
  uv.update_time()
  timer:start(job.milliseconds, 0, function()
    timer:close()
    service.busy = service.busy - 1
    job.answer("200 OK")
    serve_next(service)
  end)
end

local function handle(head, answer)
  local name, capacity, milliseconds, when_full = head:match("^GET /(.-)/(%d+)/(%d+)/(%a+)")
  services[name] = services[name] or { busy = 0, queue = {}, first = 1, last = 0 }
  local service = services[name]
  if when_full == "refuse" and service.busy >= tonumber(capacity) then
    return answer("503 Service Unavailable")
  end
  service.last = service.last + 1
  service.queue[service.last] =
    { capacity = tonumber(capacity), milliseconds = tonumber(milliseconds), answer = answer }
  serve_next(service)
end

local function accept(client)
  local head = ""
  local function answer(status)
    if not client:is_closing() then
      client:write("HTTP/1.1 " .. status .. "\r\nContent-Length: 0\r\n\r\n")
    end
  end
  client:nodelay(true)
  client:read_start(function(_, data)
    if not data then
      return client:close()
    end
    head = head .. data
    if head:find("\r\n\r\n", 1, true) then
      handle(head, answer)
      head = ""
    end
  end)
end

local listener = uv.new_tcp()
assert(listener:bind("127.0.0.1", 0))
assert(listener:listen(1024, function()
  local client = uv.new_tcp()
  assert(listener:accept(client))
  accept(client)
end))

uv.new_signal():start("sigpipe", function() end)
print("http://127.0.0.1:" .. listener:getsockname().port)
io.stdout:flush()
uv.run()
