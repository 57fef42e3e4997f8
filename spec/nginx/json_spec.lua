-- JSON inside a content handler, from its own spec files.
require("spec.support.resty.bridge").describe("spec/json/*_spec.lua")
