-- wrk's script: stops after a number of responses, all of which must have the expected length.
--
--   wrk -t 1 -s wrk.lua URL -- COUNT LENGTH
-- luacheck: globals init response

local left, length

function init(arguments)
  left, length = tonumber(arguments[1]), tonumber(arguments[2])
end

function response(status, _, body)
  if status ~= 200 or #body ~= length then
    io.stderr:write(("wrong response: status %d, %d bytes\n"):format(status, #body))
    os.exit(1)
  end
  left = left - 1
  if left == 0 then
    io.write("complete\n")
    os.exit(0)
  end
end
