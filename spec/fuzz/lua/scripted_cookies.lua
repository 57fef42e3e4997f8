-- Whatever a scripted reply sets, no cookie reaches a host of another domain.
local cookies = require("fanout.http.script_cookies")

return function(input)
  local jar, lines = {}, {}
  for value in input:gmatch("[^\n]+") do
    lines[#lines + 1] = "Set-Cookie: " .. value
  end
  cookies.store(jar, "https://www.a.test/b/c", lines)
  local own = cookies.header(jar, "https://www.a.test/b/c")
  assert(not own or (own:find("^Cookie: .*=") and not own:find("\n")))
  assert(not cookies.header(jar, "https://www.a.example/b/c"))
end
