#!/usr/bin/env bash
# Installs Debian's Open MPI and MPICH, and what building for them and testing across hosts needs.
set -euo pipefail

packages=(openmpi-bin libopenmpi-dev mpich libmpich-dev libclang-dev iproute2)

if ! dpkg --status "${packages[@]}" >/dev/null 2>&1; then
    as_root=()
    [[ $EUID -eq 0 ]] || as_root=(sudo)
    "${as_root[@]}" apt-get update --quiet
    "${as_root[@]}" apt-get install --yes --quiet --no-install-recommends "${packages[@]}"
fi
