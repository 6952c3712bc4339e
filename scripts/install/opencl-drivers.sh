#!/usr/bin/env bash
# Installs all five OpenCL drivers that need no GPU, about 1.5 GB. Needs pip and micromamba.
set -euo pipefail

tools="${XPUHAL_TOOLS:-$HOME/.cache/xpuhal}"

"$(dirname "$0")/opencl.sh"
"$(dirname "$0")/apt.sh" mesa-opencl-icd libclc-15 oclgrind

if [[ ! -e "$tools/pocl-7/installed" ]]; then
    rm -rf "$tools/pocl-7"
    micromamba create --yes --quiet --prefix "$tools/pocl-7" --channel conda-forge pocl-cpu=7.1
    touch "$tools/pocl-7/installed"
fi

if [[ ! -e "$tools/intel-opencl/installed" ]]; then
    rm -rf "$tools/intel-opencl"
    python3 -m pip install --quiet --ignore-installed --prefix "$tools/intel-opencl" \
        'intel-opencl-rt==2026.*' 'intel-cmplr-lib-rt==2026.*'
    touch "$tools/intel-opencl/installed"
fi
