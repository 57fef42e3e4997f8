# A variant is one interpreter with one way of compiling for it, built in build/VARIANT.
# Its name is the interpreter's, with -sanitize, -coverage or -release after it for those builds.
# Only -release, which the benchmarks use, is built without assertions, as the rock is.

# Prints the variants that the arguments name, or the default ones.
expand_variants() {
  (($#)) || set -- lua54 luajit
  local name
  for name; do
    is_variant "$name" || die "no variant is called '$name'"
    case $name in
      sanitize) printf '%s\n' {lua54,luajit}-sanitize ;;
      *) echo "$name" ;;
    esac
  done
}

is_variant() {
  [[ $1 =~ ^((lua54|luajit)(-sanitize|-coverage|-release)?|sanitize|newest54|lua55)$ ]]
}

# Prints the system packages that building the given variants takes.
packages_for() {
  local variant
  {
    printf '%s\n' build-essential cmake pkg-config libuv1-dev libcurl4-openssl-dev nettle-dev \
      libssl-dev libidn2-dev libdeflate-dev libsimdjson-dev zlib1g-dev libbrotli-dev libzstd-dev
    for variant; do
      case $variant in
        luajit*) printf '%s\n' luajit libluajit-5.1-dev ;;&
        lua54* | newest54 | lua55) printf '%s\n' lua5.4 liblua5.4-dev ;;&
        lua55) echo dpkg-dev ;;
        *-sanitize) echo patchelf ;;
      esac
    done
  } | sort -u
}

# Takes variants, then more packages after `--`, and installs all that is missing in one go.
need_for() {
  local variants=() packages
  while (($#)) && [[ $1 != -- ]]; do
    variants+=("$1")
    shift
  done
  mapfile -t packages < <(packages_for "${variants[@]}")
  need "${packages[@]}" "${@:2}"
}

need_for_specs() {
  need_for "$@" -- lua5.4 luajit lua-busted lua-cjson lua-luv lua-socket lua-sec lua-redis \
    nginx libnginx-mod-http-lua libnginx-mod-stream lua-resty-core lua-nginx-redis lua-nginx-string redis-server \
    python3-httpbin tinyproxy-bin ca-certificates openssl curl brotli zstd wrk procps \
    luarocks lua5.1 liblua5.1-0-dev git zip unzip nodejs postgresql neovim bsdutils
}

# The functions below add to use_variant's `headers` and `options`.

use_system_lua() {
  FANOUT_LUA=$(command -v "$1")
  read -r headers _ < <(pkg-config --cflags-only-I "$1")
  headers=${headers#-I}
}

use_conda_lua() {
  local prefix
  prefix=$(conda_prefix "$FANOUT_VARIANT" "lua=$1" libuv 'libcurl>=8' simdjson) || exit 1
  FANOUT_LUA=$prefix/bin/lua headers=$prefix/include
  options+=(-DCMAKE_PREFIX_PATH="$prefix")
}

# Copies a program, making the sanitizer's runtime its first library. LD_PRELOAD would also reach
# every other program that the specs start.
link_sanitizer() {
  local copy=$FANOUT_BUILD/bin/$2
  [[ ! $copy -nt $1 ]] || return 0
  mkdir -p "$FANOUT_BUILD/bin"
  patchelf --add-needed "$(readlink -f "$(gcc -print-file-name=libasan.so)")" --output "$copy" "$1"
  chmod +x "$copy"
}

# The vptr check needs a descriptor, and reports a fault when a spec has used them all up.
use_sanitizers() {
  options+=(-DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_COMPILER=gcc -DCMAKE_CXX_COMPILER=g++
    -DCMAKE_{C,CXX}_FLAGS='-O1 -fno-omit-frame-pointer -fsanitize=address,undefined,float-cast-overflow -fno-sanitize=vptr -fno-sanitize-recover=all')
  link_sanitizer "$FANOUT_LUA" lua
  FANOUT_LUA=$FANOUT_BUILD/bin/lua

  # Specs preload a fake resolver ahead of the runtime. Undefined behaviour aborts, so that it
  # leaves a report in the same place as the rest.
  export ASAN_OPTIONS=verify_asan_link_order=0:handle_abort=1:allocator_may_return_null=1
  export UBSAN_OPTIONS=print_stacktrace=1:abort_on_error=1
  if [[ $FANOUT_VARIANT == luajit* ]]; then
    # The leak check cannot see into LuaJIT's own heap, and nginx frees nothing when it exits.
    ASAN_OPTIONS+=:detect_leaks=0
    if has nginx; then
      link_sanitizer "$(command -v nginx)" nginx
      PATH=$FANOUT_BUILD/bin:$PATH
    fi
  fi
}

# line_hook.c takes over the module's entry point, which brings it into every process that loads it.
use_coverage() {
  local hook=$FANOUT_BUILD/line_hook.o
  gcc -O2 -fPIC -c -I"$headers" -DLINES_FILE="\"$FANOUT_BUILD/lua.lines\"" -o "$hook" \
    "$root/scripts/lib/line_hook.c"
  options+=(-DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_COMPILER=gcc -DCMAKE_MODULE_LINKER_FLAGS="\"$hook\""
    -DCMAKE_CXX_COMPILER=g++
    -DCMAKE_{C,CXX}_FLAGS='--coverage -fprofile-update=atomic -Dluaopen_fanout_core=fo_open_unhooked')
}

# Builds a variant, and exports what its programs and their children need to find it.
use_variant() {
  local headers options=() assertions=ON
  export FANOUT_VARIANT=$1 FANOUT_ROOT=$root FANOUT_BUILD=$root/build/$1 FANOUT_LUA
  unset LUA_{PATH,CPATH,INIT}{,_5_4,_5_5}
  local path="$root/lua/?.lua;$root/lua/?/init.lua;$root/?.lua" cpath="$FANOUT_BUILD/?.so"
  mkdir -p "$FANOUT_BUILD"

  case $1 in
    lua54*) use_system_lua lua5.4 ;;&
    luajit*) use_system_lua luajit ;;&
    *-sanitize) use_sanitizers ;;
    *-coverage) use_coverage ;;
    *-release) assertions=OFF options+=(-DCMAKE_BUILD_TYPE=RelWithDebInfo) ;;
    newest54)
      use_conda_lua 5.4
      path+=";$(lua5.4 -e 'print(package.path)')" cpath+=";$(lua5.4 -e 'print(package.cpath)')"
      ;;
    lua55)
      use_conda_lua 5.5
      export LUA_PATH_5_5="$path;$FANOUT_BUILD/modules/?.lua;$FANOUT_BUILD/modules/?/init.lua;;"
      export LUA_CPATH_5_5="$cpath;$FANOUT_BUILD/modules/?.so;;"
      ;;
  esac
  export LUA_PATH="$path;;" LUA_CPATH="$cpath;;"

  # Warnings fail only when asked to, as in CI: a newer compiler must not stop a newcomer.
  options+=(-DLUA_INCDIR="$headers" -DFANOUT_WERROR="${FANOUT_WERROR:-OFF}"
    -DFANOUT_ASSERT="$assertions" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON)
  (
    flock 9
    [[ -f $FANOUT_BUILD/fanout/core.so ]] || say "Building $1 ..."
    quietly cmake -S "$root" -B "$FANOUT_BUILD" "${options[@]}" &&
      cmake --build "$FANOUT_BUILD" --parallel "$(nproc)" >/dev/null
  ) 9>"$FANOUT_BUILD/lock" || die "could not build $1"
}
