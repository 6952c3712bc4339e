#!/usr/bin/env bash
# Model-checks the tracker, leases, the semaphore, the pool's line, the event graph, the channel
# and the locks of windows.
# LOOM_MAX_PREEMPTIONS=3 goes deeper, except where a model states a lower bound of its own.
#
#   loom.sh [PACKAGE...]    by default, every one that has models
set -euo pipefail
cd "$(dirname "$0")/../.."

(($#)) || set -- hal-{runtime,sync,pool,events,channel,rma}
RUSTFLAGS="--cfg loom" cargo test --locked --release --no-default-features \
    --target-dir target/loom "${@/#/--package=}" --lib --test loom
