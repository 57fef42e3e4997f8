-- The pages that a gateway makes. The targets are for nginx, beside lua-resty-http.

---@type bench.Page[]
-- stylua: ignore
return {
  { title = "six 20 KB, five values each", name = "picked", parts = 6, kilobytes = 20, count = 2000, at_least = 3 },
  { title = "six 2 KB, merged", name = "merged", parts = 6, kilobytes = 2, count = 4000, at_least = 1.4 },
  { title = "six 20 KB, merged", name = "merged", parts = 6, kilobytes = 20, count = 1000, at_least = 1.8 },
  { title = "six 200 KB, merged", name = "merged", parts = 6, kilobytes = 200, count = 200, at_least = 1.8 },
  { title = "six 20 KB over HTTPS, merged", name = "merged", parts = 6, kilobytes = 20, https = true, count = 1000, at_least = 1.8 },
  { title = "six 20 KB gzipped, merged", name = "merged", parts = 6, kilobytes = 20, gzip = true, count = 1000, at_least = 1.3 },
  { title = "three bodies of 64 KB", name = "all", parts = 3, kilobytes = 64, count = 4000, at_least = 1.5, adapter = true },
  { title = "three bodies of 1 MB", name = "all", parts = 3, kilobytes = 1000, count = 400, at_least = 1.5 },
  { title = "all of 3 small GETs", name = "all", parts = 3, count = 10000, at_least = 1.2, adapter = true },
  { title = "any of 3 small GETs", name = "any", parts = 3, count = 10000, at_least = 1.2 },
  { title = "streamed relay of 1 MB", name = "relay", parts = 1, kilobytes = 1000, count = 1000, at_least = 1.2, adapter = true },
  { title = "one lone GET", name = "lone", parts = 1, count = 20000, at_least = 1, adapter = true },
  { title = "six Redis GETs", name = "redis", parts = 6, count = 10000, at_least = 0.9 },
}
