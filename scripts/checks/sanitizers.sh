#!/usr/bin/env bash
# Runs the tests of the crates that need no driver under sanitizers. Needs scripts/install/targets.sh.
#
#   sanitizers.sh [address] [thread]    by default, both
set -euo pipefail
cd "$(dirname "$0")/../.."

packages=(hal-core hal-cpu hal-conformance hal-sync hal-pool hal-events hal-channel hal-rma xpuhal)
features=xpuhal/sync,xpuhal/pool,xpuhal/events,xpuhal/channel,xpuhal/rma

library="${XPUHAL_TOOLS:-$HOME/.cache/xpuhal}/rust-src-$(rustc --version | cut -d ' ' -f 2)/lib/rustlib/src/rust/library"
[[ ! -d $library ]] || export __CARGO_TESTS_ONLY_SRC_ROOT="$library"
export RUSTC_BOOTSTRAP=1 XPUHAL_ROUNDS=0..500
# Tests forget handles and lose devices on purpose, and some ask for more memory than there is.
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1
export TSAN_OPTIONS=allocator_may_return_null=1:die_after_fork=0

(($#)) || set -- address thread
for sanitizer; do
    # ThreadSanitizer has to see the standard library's own synchronisation.
    rebuild=()
    [[ $sanitizer != thread ]] || rebuild=(-Zbuild-std)
    # PoCL is not built for sanitizers.
    RUSTFLAGS="-Zsanitizer=$sanitizer" cargo test "${rebuild[@]}" --locked --tests --no-fail-fast \
        --target "$(rustc --print host-tuple)" --target-dir "target/$sanitizer" \
        "${packages[@]/#/--package=}" --features "$features" -- --skip opencl
done
