#!/usr/bin/env bash
# Model-checks the semaphore, the event graph and the channel. LOOM_MAX_PREEMPTIONS=3 goes deeper.
set -euo pipefail
cd "$(dirname "$0")/../.."

export RUSTFLAGS="--cfg loom"
model() {
    cargo test --locked --release --no-default-features --target-dir target/loom "$@"
}

model --package hal-sync --package hal-events --test loom
model --package hal-channel --lib loom
