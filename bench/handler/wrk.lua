-- wrk's script: stops after a number of responses, none of which may be too short.
--
--   wrk -t 1 -s wrk.lua URL -- COUNT LEAST_LENGTH
-- luacheck: globals init response

local left, least

function init(arguments)
  left, least = tonumber(arguments[1]), tonumber(arguments[2])
end

function response(status, _, body)
  if status ~= 200 or #body < least then
    io.stderr:write(("wrong response: status %d, %d bytes\n"):format(status, #body))
    os.exit(1)
  end
  left = left - 1
  if left == 0 then
    io.write("complete\n")
    os.exit(0)
  end
end
