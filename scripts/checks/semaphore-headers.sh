#!/usr/bin/env bash
# Builds the device semaphore's headers with clang, for the targets that no test runs on, and checks
# that the targets which cannot support them get a clear message.
set -euo pipefail
cd "$(dirname "$0")/../../sync"

compile=(clang -Wall -Wextra -Wno-unused-function -Werror -S -o /dev/null)

opencl() {
    "${compile[@]}" -target spir64 -emit-llvm "-cl-std=$1" -include include/xpuhal_semaphore.h \
        examples/persistent_kernel/square.cl
}

# Without the toolkit's headers, CUDA's keywords have to be spelled out.
cuda() {
    "${compile[@]}" -x cuda --cuda-device-only -nocudainc -nocudalib "--cuda-gpu-arch=$1" \
        '-D__device__=__attribute__((device))' '-D__shared__=__attribute__((shared))' \
        -include __clang_cuda_builtin_vars.h include/xpuhal_semaphore.cuh
}

refuses() {
    local message
    if message="$("${@:2}" 2>&1)" || [[ "$message" != *"$1"* ]]; then
        echo "${*:2} should have failed with \"$1\", but printed: $message" >&2
        exit 1
    fi
}

opencl CL2.0
opencl CL3.0
refuses "build with -cl-std=CL2.0" opencl CL1.2
cuda sm_70
refuses "need sm_70 or later" cuda sm_61
