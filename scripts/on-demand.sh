#!/usr/bin/env bash
# The checks that are too slow for CI. It installs what they need, and takes about an hour and a half.
#
#   on-demand.sh [CHECK...]    by default, all of them
set -euo pipefail
cd "$(dirname "$0")/.."

check() {
    case $1 in
    features) scripts/install/apt.sh jq && scripts/checks/features.sh hal-{sync,pool,events,channel,rma,kernel,conformance} xpuhal{,-cli} ;;
    cudarc) scripts/checks/cudarc-versions.sh ;;
    staging) cargo test --package hal-runtime --test runtime -- --ignored ;;
    sanitizers) scripts/install/targets.sh && scripts/install/cuda.sh && scripts/checks/sanitizers.sh ;;
    loom) LOOM_MAX_PREEMPTIONS=3 scripts/checks/loom.sh ;;
    opencl) scripts/checks/opencl-drivers.sh ;;
    mpi)
        scripts/install/mpi.sh && scripts/install/mpi-5.sh && scripts/install/opencl.sh &&
            MPIS="openmpi mpich openmpi5 mpich5" scripts/checks/mpi.sh tests hosts launches all-hosts programs large
        ;;
    ascend) scripts/checks/ascend-headers.sh ;;
    hardware) scripts/install/opencl.sh && scripts/checks/hardware.sh ;;
    soak) XPUHAL_SOAK_SECONDS=600 cargo test --workspace --test soak -- --nocapture ;;
    decode) scripts/install/apt.sh curl time && scripts/install/python.sh && scripts/install/opencl.sh && scripts/checks/decode.sh ;;
    package) scripts/install/apt.sh jq && scripts/checks/package.sh ;;
    *) echo "there is no check named $1" >&2 && false ;;
    esac
}

(($#)) || set -- features cudarc staging sanitizers loom opencl mpi ascend hardware soak decode package
failed=()
for name; do
    echo "==== $name (at $SECONDS s)"
    check "$name" || failed+=("$name")
done

if ((${#failed[@]})); then
    echo "failed: ${failed[*]}" >&2
    exit 1
fi
echo "passed in $SECONDS s: $*"
