-- Runs detached tasks inside another libuv loop: luv's, or Neovim's. That loop polls one descriptor
-- of ours, and gives the engine a turn when it is readable.
local engine = require("fanout.internal.engine")
local c = require("fanout.core").luv

--- The part of luv's module that is used.
---@class fanout.LuvModule
---@field new_poll fun(fd: integer): table

---@class fanout.luv
local luv = {}

--- How long quitting Neovim waits for cancelled tasks to clean up.
local QUIT_PATIENCE_MS = 5000

---@type fanout.LuvModule?
local attached

--- Neovim's global, if this is the loop of its main thread.
---@param uv fanout.LuvModule
---@return table?
local function neovim_of(uv)
  local vim = rawget(_G, "vim")
  return type(vim) == "table" and vim.api and uv == (vim.uv or vim.loop) and vim or nil
end

--- From now on `fanout.detach` returns at once, and its task runs as the loop of `uv` turns.
---@param uv fanout.LuvModule luv's module, or Neovim's `vim.uv`
function luv.attach(uv)
  if not c then
    engine.misuse("fanout.luv.attach: under nginx, tasks run in nginx's own loop")
  elseif type(uv) ~= "table" or type(uv.new_poll) ~= "function" then
    engine.misuse("fanout.luv.attach: uv must be luv's module or vim.uv, got " .. type(uv))
  elseif attached == uv then
    return
  elseif attached then
    engine.misuse("fanout.luv.attach: fanout is attached to another loop already")
  end
  local vim = neovim_of(uv)
  local fd, poll, live

  local function turn_in_editor()
    c.turn(true)
  end

  local function on_readable()
    if vim then
      -- The editor's API is closed to luv callbacks.
      poll:stop()
      vim.schedule(turn_in_editor)
    elseif not c.turn(false) then
      poll:stop()
    end
  end

  ---@param has_tasks boolean
  local function watch(has_tasks)
    live = has_tasks
    if not poll or poll:is_closing() then
      poll = assert(uv.new_poll(fd))
    end
    assert(poll:start("r", on_readable))
    if live then
      poll:ref()
    else
      poll:unref()
    end
  end

  fd, attached = c.attach(watch), uv
  watch(false)
  if vim then
    vim.api.nvim_create_autocmd("VimLeavePre", {
      callback = function()
        if live and vim.v.exiting ~= vim.NIL and c.quit("the editor is quitting") then
          vim.wait(QUIT_PATIENCE_MS, function()
            return not live
          end, 1)
        end
      end,
    })
  end
end

return luv
