#!/usr/bin/env bash
# Installs Taskflow and oneTBB, the peers of benchmark suite `events`. Needs micromamba.
set -euo pipefail

taskflow="${XPUHAL_TOOLS:-$HOME/.cache/xpuhal}/taskflow"
if [[ ! -e "$taskflow/include/taskflow/taskflow.hpp" ]]; then
    rm -rf "$taskflow"
    micromamba create --yes --quiet --no-deps --prefix "$taskflow" --channel conda-forge taskflow=4
fi

packages=(g++ libtbb-dev)
if ! dpkg --status "${packages[@]}" >/dev/null 2>&1; then
    as_root=()
    [[ $EUID -eq 0 ]] || as_root=(sudo)
    "${as_root[@]}" apt-get update --quiet
    "${as_root[@]}" apt-get install --yes --quiet --no-install-recommends "${packages[@]}"
fi
