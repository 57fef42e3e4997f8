-- Starts one of these benchmarks' servers, and returns the line that it prints.

local process = require("bench.harness.process")

---@param path string
---@return string
return function(path)
  local server = process.start({ "lua5.4", path }, process.server_cpu)
  server:await(function()
    return server.output[1]
  end)
  return (server.output[1]:gsub("\n$", ""))
end
