-- Runs one job and prints its figure: bench/job.lua scheduler.fanout map 1000000

print(require("bench.measure").job(...))
