#!/usr/bin/env bash
# Installs NVRTC, ptxas and cuda.h from NVIDIA's Python wheels. None of them needs a GPU.
set -euo pipefail

# A driver rejects PTX newer than itself, so NVRTC is as old as the oldest driver we support.
packages=(
    nvidia-cuda-nvrtc-cu12==12.0.140
    nvidia-cuda-nvcc-cu12==12.9.86
    nvidia-cuda-runtime-cu12==12.9.79
)
folder="${XPUHAL_TOOLS:-$HOME/.cache/xpuhal}/cuda"

if [[ "$(cat "$folder/installed" 2>/dev/null)" != "${packages[*]}" ]]; then
    rm -rf "$folder"
    python3 -m pip install --quiet --no-deps --target "$folder" "${packages[@]}"
    echo "${packages[*]}" >"$folder/installed"
fi
