-- TLS sockets inside a content handler, where nginx uses the same OpenSSL.
require("spec.support.resty.bridge").describe("spec/io/starttls_spec.lua")
