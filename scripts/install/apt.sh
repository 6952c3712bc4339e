#!/usr/bin/env bash
# Installs the given Debian packages, unless they are all there.
set -euo pipefail

installed="$(dpkg-query --show --showformat='${db:Status-Status}\n' "$@" 2>/dev/null | grep --count '^installed$' || true)"
if ((installed < $#)); then
    as_root=()
    [[ $EUID -eq 0 ]] || as_root=(sudo)
    "${as_root[@]}" apt-get update --quiet
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install --yes --quiet --no-install-recommends "$@"
fi
