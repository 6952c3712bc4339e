#!/usr/bin/env bash
# Installs the OpenCL loader and Debian's PoCL, on which the OpenCL tests run.
set -euo pipefail

"$(dirname "$0")/apt.sh" ocl-icd-libopencl1 pocl-opencl-icd
