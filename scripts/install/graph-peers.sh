#!/usr/bin/env bash
# Installs Taskflow and oneTBB, the peers of benchmark suite `events`. Needs micromamba.
set -euo pipefail

taskflow="${XPUHAL_TOOLS:-$HOME/.cache/xpuhal}/taskflow"
if [[ ! -e "$taskflow/include/taskflow/taskflow.hpp" ]]; then
    rm -rf "$taskflow"
    micromamba create --yes --quiet --no-deps --prefix "$taskflow" --channel conda-forge taskflow=4
fi

"$(dirname "$0")/apt.sh" g++ libtbb-dev
