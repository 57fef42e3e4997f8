-- Child processes inside a content handler, where the worker reaps every child that it sees.
require("spec.support.resty.bridge").describe("spec/io/process_spec.lua")
