-- Decoding and encoding alone. `library` is "fanout.json" or "cjson".

local documents = require("bench.json.documents")
local measure = require("bench.measure")

local jobs = {}

-- Enough that one document's strings have been collected before it comes again. The texts are
-- also the live heap, in step with which the collector lets garbage build up.
local function texts_of(kilobytes, heap_kilobytes)
  return measure.list(math.max(12, math.ceil(heap_kilobytes / kilobytes)), function(number)
    return documents.make(kilobytes, number)
  end)
end

---Times `step` on each input in turn.
local function time(inputs, count, step)
  local function run(times)
    for turn = 1, times do
      local number = turn % #inputs + 1
      step(inputs[number], number)
    end
  end
  run(math.ceil(count / 10))
  return measure.cpu(count, function()
    run(count)
  end)
end

function jobs.decode(library, kilobytes, count, heap_kilobytes)
  local decode = require(library).decode
  return time(texts_of(kilobytes, heap_kilobytes), count, function(text, number)
    measure.expect("page", decode(text).page, number)
  end)
end

function jobs.pick(library, kilobytes, count, heap_kilobytes)
  local decode = require(library).decode
  return time(texts_of(kilobytes, heap_kilobytes), count, function(text, number)
    local picked = library == "cjson" and documents.pick(decode(text))
      or decode(text, documents.PICKS)
    measure.expect("page", picked.email and picked.page, number)
  end)
end

-- A program encodes what it has just built, so there are few values, which stay in the CPU's cache.
function jobs.encode(library, kilobytes, count)
  local json = require(library)
  local values = measure.list(6, function(number)
    return json.decode(documents.make(kilobytes, number))
  end)
  return time(values, count, function(value, number)
    value.page = value.page + number
    assert(#json.encode(value) > kilobytes * 850, "the text is too short")
  end)
end

return jobs
