#!/usr/bin/env bash
# Formats, lints and type checks, for Rust, shell and Python. Needs scripts/install/python.sh.
set -euo pipefail
cd "$(dirname "$0")/../.."

cargo fmt --all --check
cargo clippy --workspace --all-targets --locked -- -D warnings
cargo clippy --manifest-path fakes/Cargo.toml --target-dir target/fakes --workspace --all-targets -- -D warnings
RUSTDOCFLAGS="-D warnings" cargo doc --workspace --no-deps --locked

git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck

python="${XPUHAL_TOOLS:-$HOME/.cache/xpuhal}/python/bin"
mapfile -t scripts < <(git ls-files '*.py')
"$python/ruff" check --no-cache --quiet "${scripts[@]}"
"$python/mypy" --strict --cache-dir target/mypy "${scripts[@]}"
