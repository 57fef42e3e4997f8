-- fanout.excuse, as a module that fanout can load at first use.
return require("fanout.policy.excuses").excuse
