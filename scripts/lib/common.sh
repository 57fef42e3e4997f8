# What every script starts with: strict mode, the checkout's location and messages.
set -euo pipefail

root=$(readlink -f "$(dirname "${BASH_SOURCE[0]}")/../..")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/fanout

# nginx and ldconfig live in sbin, which Debian leaves out of an ordinary user's PATH.
PATH=$PATH:/usr/sbin:/sbin

say() {
  printf '%s\n' "$*" >&2
}

die() {
  say "run: $*"
  exit 1
}

# Runs a command, and shows its output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || {
    say "$output"
    return 1
  }
}

# For commands that talk only to local servers: libcurl would send even those through a proxy.
clear_proxies() {
  unset {http,https,all,no}_proxy {HTTP,HTTPS,ALL,NO}_PROXY
}

source "$root/scripts/lib/packages.sh"
source "$root/scripts/lib/variants.sh"
