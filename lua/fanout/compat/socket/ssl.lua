-- LuaSec's client side, on the sockets of the LuaSocket adapter.
local client = require("fanout.compat.socket.client")
local wait = require("fanout.compat.wait")

---@class fanout.compat.SslParameters
---@field mode? "client"|"server"
---@field verify? string|string[]
---@field cafile? string
---@field capath? string
---@field certificate? string a path, like `key`
---@field key? string
---@field password? string|fun(): string
---@field certificates? { certificate: string, key: string, password: any }[]

---@class fanout.compat.SslClient : fanout.compat.Client
---@field parameters fanout.compat.SslParameters
---@field server_name? string
---@field secured? boolean
---@field load_certificate? fun(pem: string): table LuaSec's own
local methods = {}

local metatable = { __index = methods }

-- Where systems keep the authorities that are trusted anyway.
local SYSTEM_FOLDERS =
  { ["/etc/ssl/certs"] = true, ["/etc/pki/tls/certs"] = true, ["/usr/lib/ssl/certs"] = true }

-- ssl.https copies the methods that it finds with `pairs`.
for name, method in pairs(client.methods) do
  methods[name] = method
end
for _, name in ipairs({ "connect", "setpeername", "bind", "setsockname", "listen" }) do
  methods[name] = nil
end

---@param parameters fanout.compat.SslParameters
---@return boolean
local function verifies(parameters)
  local flags = parameters.verify
  for _, flag in ipairs(type(flags) == "table" and flags or { flags }) do
    if flag ~= "none" then
      return true
    end
  end
  return false
end

---@param self fanout.compat.SslClient
---@return fanout.StartTlsOptions
local function starttls_options(self)
  local parameters = self.parameters
  local identity = parameters.certificates and parameters.certificates[1] or parameters
  local password = identity.password
  local opts = {
    verify = verifies(parameters),
    ca_file = parameters.cafile,
    cert_file = identity.certificate,
    key_file = identity.key,
    password = type(password) == "function" and password() or password,
    server_name = self.server_name,
  }
  -- LuaSec checks no name. A private authority may vouch for a server without one; the system's
  -- vouch for anybody, so with them the host is checked all the same.
  if opts.verify and opts.ca_file and not opts.server_name then
    opts.server_name = false
  end
  return opts
end

---@param name string
function methods:sni(name)
  self.server_name = name
end

---@return boolean, string?
function methods:dohandshake()
  if not self.secured then
    local ok, err = wait(self.socket.starttls, self.socket, starttls_options(self))
    if not ok then
      return false, err
    end
    self.secured = true
  end
  return true
end

-- Nothing may go out in the clear, if a library leaves the handshake to its first call.
for name, partial in pairs({ send = 0, receive = "" }) do
  methods[name] = function(self, ...)
    local ok, err = self:dohandshake()
    if not ok then
      return nil, err, partial
    end
    return client.methods[name](self, ...)
  end
end

---@return "nothing"
function methods.want()
  return "nothing"
end

---@return boolean, string?
function methods:getpeerverification()
  if self.secured and verifies(self.parameters) then
    return true
  end
  return false, "the certificate was not checked"
end

---Without LuaSec, a certificate has only the methods that channel binding needs.
---@return table?
function methods:getpeercertificate()
  local pem, signature = self.socket:peer_certificate()
  if not pem then
    return nil
  elseif self.load_certificate then
    return self.load_certificate(pem)
  end
  return {
    pem = function()
      return pem
    end,
    getsignaturename = function()
      return signature
    end,
  }
end

---@param self fanout.compat.SslClient
---@return string
function metatable.__tostring(self)
  return "SSL connection: " .. tostring(self.socket):match("%S+$")
end

metatable.__close = methods.close

---Changes `wrap` and `newcontext` of the module, which is LuaSec's or an empty table. What is not a
---client of ours is left to LuaSec.
---@param ssl table
return function(ssl)
  local their_wrap, their_newcontext = ssl.wrap, ssl.newcontext

  ---@type table<any, fanout.compat.SslParameters>
  local contexts = setmetatable({}, { __mode = "k" })

  function ssl.newcontext(parameters)
    if not their_newcontext then
      return parameters
    end
    local context, err = their_newcontext(parameters)
    if context then
      contexts[context] = parameters
    end
    return context, err
  end

  function ssl.wrap(plain, context)
    if their_wrap and not client.is(plain) then
      return their_wrap(plain, context)
    end
    local parameters = contexts[context] or context
    if not client.is(plain) or type(parameters) ~= "table" or parameters.mode == "server" then
      return nil, "fanout's adapter wraps only its own sockets, as clients, with its own contexts"
    end
    local folder = verifies(parameters) and not parameters.cafile and parameters.capath
    if folder and not SYSTEM_FOLDERS[folder:gsub("/$", "")] then
      return nil, "fanout's adapter takes no capath but the system's: give cafile"
    end
    local socket = plain.socket
    -- As in LuaSec, the plain socket is left closed.
    plain.socket = client.new().socket
    return setmetatable({
      socket = socket,
      options = {},
      parameters = parameters,
      load_certificate = ssl.loadcertificate,
    }, metatable)
  end
end
