#!/usr/bin/env bash
# Installs every peer that cargo does not. Needs Debian's apt, pip and micromamba.
set -euo pipefail
cd "$(dirname "$0")/../scripts/install"

./apt.sh g++ python3-venv
./opencl.sh
./python.sh
./mpi.sh
./graph-peers.sh
