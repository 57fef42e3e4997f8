-- The part of busted that spec files use, for running them inside an nginx handler, where busted
-- itself cannot go. Each request lists the specs of a file or runs one; bridge.lua sends them.
local cjson = require("cjson")
local site = require("spec.support.resty.site")

local runner = {}

local suites = {}

-- The blocks whose `setup` has run and whose `teardown` has not, outermost first.
local entered = {}

local finalizer

local function new_block(name)
  return { name = name, setup = {}, teardown = {}, before_each = {}, after_each = {} }
end

local function load_suite(file)
  local specs, blocks = {}, { new_block(file) }
  local words = {
    assert = require("luassert"),
    match = require("luassert.match"),
    spy = require("luassert.spy"),
    stub = require("luassert.stub"),
  }
  for _, hook in ipairs({ "setup", "teardown", "before_each", "after_each" }) do
    words[hook] = function(fn)
      table.insert(blocks[#blocks][hook], fn)
    end
  end
  words.lazy_setup, words.lazy_teardown = words.setup, words.teardown

  function words.describe(name, body)
    table.insert(blocks, new_block(name))
    body()
    table.remove(blocks)
  end

  function words.it(name, body)
    local names = {}
    for depth = 2, #blocks do
      table.insert(names, blocks[depth].name)
    end
    table.insert(names, name)
    name = table.concat(names, " ")
    if not name:find("#standalone", 1, true) then
      table.insert(specs, { name = name, body = body, blocks = { unpack(blocks) } })
    end
  end

  function words.finally(fn)
    finalizer = fn
  end

  package.loaded.busted = words
  dofile("spec/support/helper.lua")
  setfenv(assert(loadfile(file)), setmetatable(words, { __index = _G }))()
  return specs
end

local function suite(file)
  suites[file] = suites[file] or load_suite(file)
  return suites[file]
end

local function describe_failure(err)
  return debug.traceback(tostring(err), 2)
end

local function attempt(failures, fn)
  local ok, err = xpcall(fn, describe_failure)
  if not ok then
    table.insert(failures, err)
  end
end

local function run_hooks(failures, block, hook)
  for _, fn in ipairs(block[hook]) do
    attempt(failures, fn)
  end
end

local function enter(failures, blocks)
  while #entered > 0 and entered[#entered] ~= blocks[#entered] do
    run_hooks(failures, table.remove(entered), "teardown")
  end
  for depth = #entered + 1, #blocks do
    entered[depth] = blocks[depth]
    run_hooks(failures, blocks[depth], "setup")
  end
end

local commands = {}

function commands.list(query)
  local names = {}
  for index, spec in ipairs(suite(query.file)) do
    names[index] = spec.name
  end
  return { names = names }
end

function commands.run(query, failures)
  local spec = suite(query.file)[tonumber(query.index)]
  enter(failures, spec.blocks)
  for _, block in ipairs(spec.blocks) do
    run_hooks(failures, block, "before_each")
  end
  finalizer = nil
  if #failures == 0 then
    attempt(failures, spec.body)
  end
  if finalizer then
    attempt(failures, finalizer)
  end
  for depth = #spec.blocks, 1, -1 do
    run_hooks(failures, spec.blocks[depth], "after_each")
  end
  return {}
end

function commands.leave(_, failures)
  enter(failures, {})
  return {}
end

--- The content handler.
function runner.serve()
  local query, failures, reply = ngx.req.get_uri_args(), {}, {}
  local expected_log = site.begin()
  attempt(failures, function()
    reply = commands[query.command](query, failures)
  end)
  reply.failures, reply.expected_log = failures, expected_log
  local body = cjson.encode(reply)
  -- A program that a spec started holds this connection open, so its end cannot mark the body's.
  ngx.header.content_length = #body
  ngx.print(body)
end

return runner
