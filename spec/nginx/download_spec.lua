-- Downloads inside a content handler, from their own spec files.
require("spec.support.resty.bridge").describe(
  "spec/download/mirrors_spec.lua spec/download/resume_spec.lua spec/download/single_spec.lua"
)
