-- What is particular to nginx and can be seen from within one worker.
require("spec.support.resty.bridge").describe("spec/nginx/inside/*.lua")
