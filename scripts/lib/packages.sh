# Finds out which system packages a command lacks, and installs them.

has() {
  command -v "$1" >/dev/null
}

has_module() {
  env -u LUA_PATH -u LUA_CPATH "$1" -e "require '$2'"
}

has_module_file() {
  compgen -G "/usr/share/lua/5.1/$1" || compgen -G "/usr/local/share/lua/5.1/$1"
}

# Asks for the thing itself, not for its Debian package, so that a copy from elsewhere counts.
is_present() {
  case $1 in
    build-essential) has cc && has c++ && has make ;;
    liblua5.4-dev) pkg-config lua5.4 ;;
    libluajit-5.1-dev) pkg-config luajit ;;
    libuv1-dev) pkg-config libuv ;;
    libcurl4-openssl-dev) pkg-config libcurl ;;
    nettle-dev) pkg-config nettle ;;
    libsimdjson-dev) pkg-config simdjson ;;
    libidn2-dev | libdeflate-dev) pkg-config "${1%-dev}" ;;
    libssl-dev) pkg-config openssl ;;
    zlib1g-dev) pkg-config zlib ;;
    libbrotli-dev) pkg-config libbrotlidec ;;
    libzstd-dev) pkg-config libzstd ;;
    liblua5.1-0-dev) pkg-config lua5.1 ;;
    ca-certificates) compgen -G '/etc/ssl/certs/*' ;;
    dpkg-dev) has dpkg-source ;;
    lua-busted) has busted ;;
    lua-check) has luacheck ;;
    lua-cjson | lua-cqueues | lua-luv | lua-socket) has_module lua5.4 "${1#lua-}" ;;
    lua-sec) has_module lua5.4 ssl ;;
    lua-redis) has_module_file redis.lua ;;
    lua-resty-core) has_module_file resty/core.lua ;;
    lua-nginx-string) has_module_file '*/sha256.lua' ;;
    lua-nginx-redis) has_module_file '*/redis.lua' ;;
    libnginx-mod-http-lua) compgen -G '/usr/lib*/nginx/modules/ngx_http_lua_module.so' ;;
    libnginx-mod-stream) compgen -G '/usr/lib*/nginx/modules/ngx_stream_module.so' ;;
    python3-httpbin) /usr/bin/python3 -c 'import importlib.util as u; assert u.find_spec("httpbin")' ;;
    procps) has ps ;;
    nodejs) has node ;;
    bsdutils) has script ;;
    time) [[ -x /usr/bin/time ]] ;;
    neovim) has nvim ;;
    aria2) has aria2c ;;
    postgresql) compgen -G '/usr/lib/postgresql/*/bin/initdb' || has initdb ;;
    libclang-rt-dev) compgen -G "$(clang --print-runtime-dir)/libclang_rt.fuzzer*" ;;
    tinyproxy-bin) has tinyproxy ;;
    *) has "$1" ;;
  esac &>/dev/null
}

# Debian 12 keeps OpenResty's LuaJIT, which its nginx module needs, under a second name.
apt_name() {
  if [[ $1 == *luajit* ]] && grep -q '^Conflicts:.*luajit' <<<"$(apt-cache show luajit2 2>&1)"; then
    echo "${1/luajit/luajit2}"
  else
    echo "$1"
  fi
}

# Makes sure of the given Debian packages, or ends the script with a list of the missing ones.
need() {
  local package missing=() names=() as_root=()
  for package; do
    [[ " ${missing[*]} " == *" $package "* ]] || is_present "$package" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  say "Missing packages: ${missing[*]}"
  has apt-get || die "these are Debian's names; install this system's equivalents and run again"
  if ((EUID != 0)); then
    has sudo || die "there is no sudo here; install them as root and run again"
    as_root=(sudo)
  fi
  say "Installing them with ${as_root[*]:+sudo }apt-get ..."
  # One unreachable source fails the update, although the others may have all that is needed.
  quietly "${as_root[@]}" apt-get update || true
  for package in "${missing[@]}"; do
    names+=("$(apt_name "$package")")
  done
  quietly "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-remove \
    --no-install-recommends -o DPkg::Lock::Timeout=120 "${names[@]}" ||
    die "could not install: ${names[*]}"
  for package in "${missing[@]}"; do
    if [[ $package =~ ^(nginx|redis-server|postgresql)$ && -d /run/systemd/system ]]; then
      say "Its package started $package as a service, which nothing here uses." \
        "To turn it off: systemctl disable --now $package"
    fi
  done
}

# Prints the folder that holds the given conda-forge packages, installing them at first use.
conda_prefix() {
  local prefix=$cache/$1 packages=("${@:2}")
  mkdir -p "$cache"
  (
    flock 9
    [[ $(cat "$prefix/.packages" 2>/dev/null) != "${packages[*]}" ]] || exit 0
    has micromamba ||
      die "micromamba is not on the PATH; it is needed to get ${packages[*]} from conda-forge"
    say "Installing ${packages[*]} from conda-forge into $prefix ..."
    rm -rf "$prefix"
    quietly micromamba create --yes --prefix "$prefix" --override-channels --channel conda-forge \
      "${packages[@]}" || die "could not install: ${packages[*]}"
    echo "${packages[*]}" >"$prefix/.packages"
  ) 9>"$prefix.lock" && echo "$prefix"
}
