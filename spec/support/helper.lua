-- The busted helper: every spec ends with `fanout.stats()` at zero and with no report to
-- `on_error` that it did not take through `kit.reported()`.
local busted = require("busted")
local kit = require("spec.support.kit")

busted.before_each(kit.begin_spec)
busted.after_each(kit.end_spec)
