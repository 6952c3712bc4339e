#!/usr/bin/env bash
# What `cargo test` leaves out of the CUDA back end: the committed PTX, and the interop examples,
# which run on the fake driver.
set -euo pipefail
cd "$(dirname "$0")/../.."

scripts/ptx.sh check

# cust finds a toolkit by its lib64 folder, and links to the libcuda.so there.
target="$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}")"
export CUDA_LIBRARY_PATH="$target/fake-toolkit"
cargo build --quiet --manifest-path fakes/cuda/Cargo.toml --target-dir "$target/fakes"
install -D "$target/fakes/debug/libfake_cuda.so" "$CUDA_LIBRARY_PATH/lib64/libcuda.so"
ln --symbolic --force libcuda.so "$CUDA_LIBRARY_PATH/lib64/libcuda.so.1"
cargo clippy --quiet -p hal-cuda --lib --examples --features cudarc,cust -- -D warnings
for example in cudarc cust; do
    LD_LIBRARY_PATH="$CUDA_LIBRARY_PATH/lib64" \
        cargo run --quiet -p hal-cuda --example "$example" --features "$example"
done
