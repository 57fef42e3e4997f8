-- lua-resty-http takes a client's certificate and key as the OpenSSL objects that `ngx.ssl` parses.
-- They belong to nginx's OpenSSL, which may not be libcurl's, so they cross over as text.
local ffi = require("ffi")

-- Under names of our own, since another library may have declared the real ones with other types.
if not pcall(ffi.typeof, "fanout_bio") then
  ffi.cdef([[
    typedef struct fanout_bio fanout_bio;
    void *fanout_BIO_s_mem(void) asm("BIO_s_mem");
    fanout_bio *fanout_BIO_new(void *) asm("BIO_new");
    int fanout_BIO_free(fanout_bio *) asm("BIO_free");
    long fanout_BIO_ctrl(fanout_bio *, int, long, void *) asm("BIO_ctrl");
    int fanout_sk_num(void *) asm("OPENSSL_sk_num");
    void *fanout_sk_value(void *, int) asm("OPENSSL_sk_value");
    int fanout_write_X509(fanout_bio *, void *) asm("PEM_write_bio_X509");
    int fanout_write_key(fanout_bio *, void *, void *, void *, int, void *, void *)
      asm("PEM_write_bio_PrivateKey");
  ]])
end

local C = ffi.C
local BIO_CTRL_INFO = 3

---@param write fun(bio: any, object: any): boolean
---@return fun(object: any): string
local function converter(write)
  local texts = setmetatable({}, { __mode = "k" })
  return function(object)
    if not texts[object] then
      local bio, start = C.fanout_BIO_new(C.fanout_BIO_s_mem()), ffi.new("char *[1]")
      assert(bio ~= nil, "not enough memory")
      if write(bio, object) then
        local length = C.fanout_BIO_ctrl(bio, BIO_CTRL_INFO, 0, start)
        texts[object] = ffi.string(start[0], length)
      end
      C.fanout_BIO_free(bio)
    end
    return texts[object] or error("a client certificate or key cannot be written as PEM")
  end
end

return {
  cert = converter(function(bio, chain)
    for index = 0, C.fanout_sk_num(chain) - 1 do
      if C.fanout_write_X509(bio, C.fanout_sk_value(chain, index)) ~= 1 then
        return false
      end
    end
    return true
  end),
  key = converter(function(bio, key)
    return C.fanout_write_key(bio, key, nil, nil, 0, nil, nil) == 1
  end),
}
