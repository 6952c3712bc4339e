#!/usr/bin/env bash
# Runs the examples, each of which checks its own result. Needs scripts/install/opencl.sh.
# cuda.sh runs the CUDA ones, and mpi.sh runs hal-rma's under MPI.
set -euo pipefail
cd "$(dirname "$0")/../.."

# Building them as the workspace's tests do reuses those tests' dependencies.
cargo build --locked --workspace --examples
for example in server loader pipeline persistent_kernel; do
    timeout 200 "${CARGO_TARGET_DIR:-target}/debug/examples/$example"
done

cargo run --locked --package hal-sync --features opencl --example persistent_kernel -- opencl
scripts/checks/rma-examples.sh
