#!/usr/bin/env bash
# Runs hal-rma's examples, each of which checks itself against a serial result. With no argument they
# run as threads and as processes. Needs scripts/install/opencl.sh.
#
#   rma-examples.sh [MPIRUN...]    under this command instead, built with the MPI that MPICC names
set -euo pipefail
cd "$(dirname "$0")/../.."

features=opencl
(($# == 0)) || features+=,mpi
cargo build --package hal-rma --features "$features" --examples

for example in halo work_stealing hash_table heat "heat --opencl"; do
    read -ra words <<<"$example"
    words[0]="$(realpath "${CARGO_TARGET_DIR:-target}")/debug/examples/${words[0]}"
    if (($#)); then
        timeout 200 "$@" "${words[@]}"
    else
        timeout 200 "${words[@]}"
        timeout 200 "${words[@]}" --processes
    fi
done
