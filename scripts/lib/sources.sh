# What lint and format share: the project's files by language, and the tools from conda-forge.

# Lists the files with one of the given name patterns, under the paths in `selection`.
sources() {
  local pattern
  for pattern; do
    find "${selection[@]}" \( -name .git -o -name node_modules -o -path ./build -o -path ./build.luarocks \) \
      -prune -o -type f -name "$pattern" -printf '%p\n'
  done | sed 's|^\./||' | sort -u
}

c_sources() {
  sources '*.c' '*.cpp' '*.h'
}

lua_sources() {
  sources '*.lua' '*.rockspec' .busted .luacheckrc
}

# Runs a command on the files named on standard input, if there are any.
on_files() {
  xargs --no-run-if-empty --delimiter='\n' "$@"
}

use_lua_tools() {
  local prefix
  prefix=$(conda_prefix lua-tools stylua=2.5 lua-language-server=3.17) || exit 1
  PATH=$prefix/bin:$PATH
}
