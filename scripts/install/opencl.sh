#!/usr/bin/env bash
# Installs the OpenCL loader and Debian's PoCL, on which the OpenCL tests run.
set -euo pipefail

packages=(ocl-icd-libopencl1 pocl-opencl-icd "$@")

if ! dpkg --status "${packages[@]}" >/dev/null 2>&1; then
    as_root=()
    [[ $EUID -eq 0 ]] || as_root=(sudo)
    "${as_root[@]}" apt-get update --quiet
    "${as_root[@]}" apt-get install --yes --quiet --no-install-recommends "${packages[@]}"
fi
