# A variant is one interpreter with one way of compiling for it, built in build/VARIANT.

default_variants=(lua54 luajit)
build_packages=(build-essential cmake pkg-config libuv1-dev libcurl4-openssl-dev nettle-dev)

is_variant() {
  [[ $1 =~ ^(lua54|luajit)$ ]]
}

# Builds a variant, and exports what its programs and their children need to find it.
use_variant() {
  local variant=$1 headers
  export FANOUT_ROOT=$root FANOUT_BUILD=$root/build/$variant FANOUT_LUA
  case $variant in
    lua54) FANOUT_LUA=$(command -v lua5.4) headers=$(pkg-config --cflags-only-I lua5.4) ;;
    luajit) FANOUT_LUA=$(command -v luajit) headers=$(pkg-config --cflags-only-I luajit) ;;
  esac
  headers=${headers#-I}
  mkdir -p "$FANOUT_BUILD"
  quietly cmake -S "$root" -B "$FANOUT_BUILD" -DLUA_INCDIR="${headers%% *}" -DFANOUT_WERROR=ON \
    -DCMAKE_EXPORT_COMPILE_COMMANDS=ON || die "could not configure $variant"
  quietly cmake --build "$FANOUT_BUILD" --parallel "$(nproc)" || die "could not build $variant"
  unset LUA_{PATH,CPATH,INIT}_5_{4,5} LUA_INIT
  export LUA_PATH="$root/lua/?.lua;$root/lua/?/init.lua;$root/?.lua;;"
  export LUA_CPATH="$FANOUT_BUILD/?.so;;"
}
