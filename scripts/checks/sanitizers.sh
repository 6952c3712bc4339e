#!/usr/bin/env bash
# Runs the libraries' tests under sanitizers, on the CPU and the fake drivers.
# Needs scripts/install/targets.sh and cuda.sh.
#
#   sanitizers.sh [address] [thread]    by default, both
set -euo pipefail
cd "$(dirname "$0")/../.."

packages=(hal-{core,runtime,cpu,cuda,ascend,conformance,sync,pool,events,channel,rma} xpuhal)
features=xpuhal/sync,xpuhal/pool,xpuhal/events,xpuhal/channel,xpuhal/rma

tools="${XPUHAL_TOOLS:-$HOME/.cache/xpuhal}"
source scripts/build-std.sh
export XPUHAL_ROUNDS=0..500 XPUHAL_CHAIN_NODES=20000
# Tests panic on purpose, and backtraces are very slow under a sanitizer.
export RUST_BACKTRACE=0
# Tests forget handles and lose devices on purpose, and some ask for more memory than there is.
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1
export TSAN_OPTIONS=allocator_may_return_null=1:die_after_fork=0
# A sanitizer's dlopen ignores the path by which NVRTC finds its own libraries.
export LD_LIBRARY_PATH="$tools/cuda/nvidia/cuda_nvrtc/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"

(($#)) || set -- address thread
for sanitizer; do
    # The fake drivers find the sanitizer's runtime in the test binary. PoCL is not built for one.
    flags="-Zsanitizer=$sanitizer -Clink-arg=-rdynamic" rebuild=()
    if [[ $sanitizer == thread ]]; then
        # It has to see the standard library's own synchronisation.
        rebuild=(-Zbuild-std)
        # It learns of mappings only through libc, and else takes an address that is mapped anew for a race.
        flags+=" --cfg=rustix_use_libc"
    fi
    RUSTFLAGS=$flags \
        cargo test "${rebuild[@]}" --locked --tests --no-fail-fast \
        --target "$(rustc --print host-tuple)" --target-dir "target/$sanitizer" \
        "${packages[@]/#/--package=}" --features "$features" -- --skip opencl
done
