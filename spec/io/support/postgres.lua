-- A real Postgres on a free loopback port, which lets the user "app" in over TLS alone.
--
--   local database = postgres.start(keys)   -- a folder with server.pem and server.key
--   database.port, database:query("select 1"), database:stop()
local process = require("spec.support.process")

local postgres = {}

local Database = {}
Database.__index = Database

-- Debian keeps the server's programs off the PATH. Postgres refuses to run as root.
local SCRIPT = [[
set -e
PATH=$(ls -d /usr/lib/postgresql/*/bin | sort -V | tail -n 1):$PATH
install -m 600 "$1/server.pem" "$1/server.key" .
as=
if [ "$(id -u)" = 0 ]; then
  chown -R nobody .
  as="setpriv --reuid=nobody --regid=$(id -g nobody) --clear-groups"
fi
$as initdb --no-sync --no-locale --encoding=UTF8 --auth=trust --username=app data
echo "hostssl all app 127.0.0.1/32 trust" >data/pg_hba.conf
exec $as postgres -D data -h 127.0.0.1 -p "$2" -k "" -F -c shared_buffers=8MB \
  -c ssl=on -c ssl_cert_file=../server.pem -c ssl_key_file=../server.key
]]

function postgres.start(keys)
  local dir, port = process.tmpdir(), process.free_port()
  local child = process.start({ "sh", "-c", SCRIPT, "sh", keys, port }, { cwd = dir })
  child:wait_for("Postgres", function()
    return (child:output() or ""):find("ready to accept connections", 1, true)
  end, 120)
  return setmetatable({ dir = dir, port = port, process = child }, Database)
end

function Database:query(sql)
  local address = ("postgresql://app@127.0.0.1:%d/postgres"):format(self.port)
  return (process.check({ "psql", "-XAtc", sql, address }):gsub("\n$", ""))
end

function Database:stop()
  self.process:stop("INT")
  process.remove(self.dir)
end

return postgres
