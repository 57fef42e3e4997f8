-- The resty.http adapter inside a content handler, from its own spec file.
require("spec.support.resty.bridge").describe("spec/compat/*_spec.lua")
