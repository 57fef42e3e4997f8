-- The peer's pages, unchanged, on the resty.http adapter.

require("fanout.compat").install("resty.http")

return require("bench.handler.resty")
