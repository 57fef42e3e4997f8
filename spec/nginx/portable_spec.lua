-- The specs that hold on every host, run from their own files inside a content handler.
require("spec.support.resty.bridge").describe("spec/core/*_spec.lua spec/http/*_spec.lua")
