#!/usr/bin/env bash
# Installs Debian's Open MPI and MPICH, and what building for them and testing across hosts needs.
set -euo pipefail

"$(dirname "$0")/apt.sh" openmpi-bin libopenmpi-dev mpich libmpich-dev libclang-dev iproute2
