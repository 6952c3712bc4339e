#!/usr/bin/env bash
# Installs the standard library's source, from which scripts/checks/targets.sh checks other targets.
set -euo pipefail

version="$(rustc --version | cut -d ' ' -f 2)"
folder="${XPUHAL_TOOLS:-$HOME/.cache/xpuhal}/rust-src-$version"
library=lib/rustlib/src/rust/library

if [[ -d "$(rustc --print sysroot)/$library" || -d "$folder/$library" ]]; then
    exit
fi
if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$folder" --channel conda-forge --no-deps "rust-src=$version"
else
    rustup component add rust-src
fi
