# Sourced by the shell scripts: where things are, and how a script speaks.
# shellcheck shell=bash disable=SC2034

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
build=${FLORET_BUILD:-$root/build}
# Outside the checkout, so that every clone shares one LibTorch and one set of caches.
deps=${FLORET_DEPS:-${XDG_CACHE_HOME:-$HOME/.cache}/floret-deps}
python=$deps/python/bin/python

say() { printf '== %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}
