#!/usr/bin/env bash
# A user's own choice of cudarc's API version has to build through every crate, once ours is switched off.
set -euo pipefail
cd "$(dirname "$0")/../.."

for version in 12080 13000; do
    cargo check --quiet --no-default-features -p hal-cuda -p xpuhal \
        --features "hal-cuda/cudarc,cudarc/cuda-$version,xpuhal/cuda" \
        --features xpuhal/sync,xpuhal/pool,xpuhal/events,xpuhal/channel,xpuhal/rma
done
