--- From the options that give a request's body to what C takes: a string, or a list of sources.
local check = require("fanout.check")
local encode = require("fanout.http.encode")
local engine = require("fanout.internal.engine")
local fanout = require("fanout")
local json = require("fanout.json")

---@class fanout.http.Part
---@field name string
---@field value? string|number|boolean
---@field file? string a path
---@field filename? string by default the last component of `file`
---@field type? string

--- The whole body, or a part of a form if it has a name. It has one of `value`, `file` and `reader`.
---@class fanout.http.Source
---@field name? string
---@field filename? string
---@field type? string
---@field value? string
---@field file? string
---@field reader? fanout.http.Reader
---@field size? integer if it is known
---@field repeatable? boolean whether it can be read a second time

local body = {}

--- The options of which a call has one at most.
body.KINDS = { "body", "json", "form", "file", "multipart" }

--- Those, and the one that goes with them.
body.OPTIONS =
  { body = true, json = true, form = true, file = true, multipart = true, length = true }

local FROM_TABLES, MADE = { "json", "form", "multipart" }, {}

local PART_FIELDS = { "name", "value", "file", "filename", "type" }

local LENGTH = check.rule("a whole number of 0 or more", function(value)
  return type(value) == "number" and value >= 0 and value < 2 ^ 53 and value % 1 == 0
end)

local function refusal(message, ...)
  return nil, nil, fanout.error("invalid", message:format(...), { retryable = false })
end

local function source_of_part(name, part)
  check.argument(name, "a part of multipart", part, check.table)
  local field, value, file, filename, kind = engine.check_options(name, part, PART_FIELDS)
  check.argument(name, "a part's name", field, check.string)
  for what, text in pairs({ file = file, filename = filename, type = kind }) do
    check.argument(name, "a part's " .. what, text, check.string)
  end
  if (value == nil) == (file == nil) then
    engine.misuse(name .. ": give a part one of value and file")
  elseif file == nil and not encode.text(value) then
    engine.expected(value, name, "a part's value", "a string, a number or a boolean")
  end
  filename = filename or file and file:match("[^/]*$")
  return { name = field, value = encode.text(value), file = file, filename = filename, type = kind }
end

local makers = {}

function makers.multipart(name, parts)
  check.argument(name, "multipart", parts, check.table)
  check.list(name, "multipart", parts, "give each part as { name = ..., value = ... }")
  local sources = {}
  for index, part in ipairs(parts) do
    local source = source_of_part(name, part)
    if (source.name .. (source.filename or "")):find("\0", 1, true) then
      return refusal("bad multipart: the name or the filename of part %d contains NUL", index)
    elseif source.type and source.type:find("%c") then
      return refusal("bad multipart: the type of part %d contains a control character", index)
    end
    sources[index] = source
  end
  if #sources == 0 then
    return refusal("bad multipart: a form needs at least one part")
  end
  return sources
end

function makers.file(name, path)
  check.argument(name, "file", path, check.string)
  return { { file = path } }
end

function makers.form(name, fields)
  return encode.fields(name, "form", fields), "application/x-www-form-urlencoded"
end

function makers.json(_, value)
  local ok, text = pcall(json.encode, value)
  if ok then
    return text, "application/json"
  elseif not fanout.is_error(text, "invalid") then
    error(text, 0)
  end
  return nil, nil, text
end

function makers.body(name, value, length)
  if engine.is_callable(value) then
    return { { reader = value, size = length } }
  elseif type(value) ~= "string" then
    engine.expected(value, name, "body", "a string or a function")
  elseif length and length ~= #value then
    return refusal("bad body: it has %d bytes, but length is %d", #value, length)
  end
  return value
end

--- The body that the options give, and its content type; or `nil, nil, err`.
---@param name string
---@param opts fanout.http.Options
---@return string|fanout.http.Source[]|nil body
---@return string? content_type
---@return fanout.Error? err
function body.of(name, opts)
  local length, found = opts.length, nil
  if
    length == nil
    and opts.body == nil
    and opts.json == nil
    and opts.form == nil
    and opts.file == nil
    and opts.multipart == nil
  then
    return nil
  end
  for _, kind in ipairs(body.KINDS) do
    if opts[kind] ~= nil then
      if found then
        engine.misuse(name .. ": give only one of body, json, form, file and multipart")
      end
      found = kind
    end
  end
  if length ~= nil then
    check.argument(name, "length", length, LENGTH)
    if found ~= "body" then
      engine.misuse(name .. ": length goes only with body")
    end
  end
  local value = opts[found]
  if getmetatable(value) == MADE then
    return value.body, value.content_type, value.err
  end
  return makers[found](name, value, length)
end

--- Makes the body now, for a call that waits before it sends: other tasks may change its tables
--- meanwhile. What this would raise is left for `body.of`.
---@param name string
---@param copy table of the options, in which the result takes the table's place
function body.make_now(name, copy)
  for _, kind in ipairs(FROM_TABLES) do
    if type(copy[kind]) == "table" then
      local ok, made, content_type, err = pcall(makers[kind], name, copy[kind])
      if ok then
        copy[kind] = setmetatable({ body = made, content_type = content_type, err = err }, MADE)
      end
    end
  end
end

return body
