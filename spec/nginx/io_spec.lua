-- Files, sockets and cluster pools inside a content handler, from their own spec files.
require("spec.support.resty.bridge").describe(
  "spec/io/abort_spec.lua spec/io/cluster_spec.lua spec/io/fs_spec.lua spec/io/tcp_spec.lua"
)
