-- Runs a peer's script on Node, with the packages of bench/get/package.json.

local process = require("bench.harness.process")

local FOLDER = "build/bench"
local CHECK = [[command -v npm && node -e 'process.exit(+(parseInt(process.versions.node) < 20))']]

local node = {}

---@return string? reason why Node cannot run on this machine
function node.absent()
  return not process.succeeds(CHECK) and "needs Node 20 and npm" or nil
end

---@param script string its path
---@param ... string|number
---@return string output
function node.run(script, ...)
  local copy = FOLDER .. "/" .. script:gsub("/", "-")
  process.prepare(([[
    mkdir -p %s
    cp %s %s
    cp bench/get/package.json %s
    cd %s
    npm ls >/dev/null 2>&1 || npm install --no-audit --no-fund --ignore-scripts
  ]]):format(FOLDER, script, copy, FOLDER, FOLDER))
  return process.run({ "node", copy, ... }, process.client_cpu)
end

return node
