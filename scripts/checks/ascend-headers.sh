#!/usr/bin/env bash
# Checks every signature, type and constant of hal-ascend's binding against Huawei's headers.
#
# The headers come from the CANN installation that ASCEND_HOME_PATH names (8.5 or later), or else
# from Huawei's torch-npu wheel. Their licence keeps them out of this repository.
# Needs a C++ compiler and, without CANN, pip and unzip.
set -euo pipefail
cd "$(dirname "$0")/../.."

readonly wheel_version=2.14.0
readonly tools="${XPUHAL_TOOLS:-$HOME/.cache/xpuhal}/torch-npu-$wheel_version"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

use_toolkit() {
    include=$ASCEND_HOME_PATH/include
    printf '#include <%s>\n' aclnn/acl_meta.h aclnnop/aclnn_histc.h >"$scratch/operators.h"
}

# The wheel lacks the operator headers. It has Huawei's typedefs for some of their functions, and
# the others are left out by name.
use_wheel() {
    include=$tools/torch_npu/include
    if [[ ! -d $tools ]]; then
        python3 -m pip download --quiet --no-deps --only-binary :all: --dest "$scratch" \
            --python-version 3.11 --platform manylinux_2_28_x86_64 "torch-npu==$wheel_version"
        unzip -q "$scratch"/*.whl -d "$scratch/wheel" \
            'torch_npu/include/acl/*' '*/op_api_common_base.h'
        mkdir -p "$(dirname "$tools")"
        mv "$scratch/wheel" "$tools"
    fi
    {
        sed -n '/^typedef struct aclOpExecutor/,/^using OpApiFunc/p' \
            "$include/third_party/op-plugin/op_plugin/utils/op_api_common_base.h"
        for name in aclCreateTensor aclDestroyTensor aclCreateScalar aclDestroyScalar; do
            echo "std::remove_pointer_t<_$name> $name;"
        done
        echo 'std::remove_pointer_t<OpApiFunc> aclnnHistc;'
    } >"$scratch/operators.h"
    for name in aclnnHistcGetWorkspaceSize aclSetAclOpExecutorRepeatable aclDestroyAclOpExecutor; do
        sed -i "/^FUNCTION($name,/d" "$scratch/assertions.h"
        echo "not checked, as only an installed CANN declares it: $name"
    done
}

ASCEND_ASSERTIONS=$scratch/assertions.h \
    cargo test --quiet -p hal-ascend --lib -- --ignored write_assertions >/dev/null

if [[ -n ${ASCEND_HOME_PATH:-} ]]; then use_toolkit; else use_wheel; fi

"${CXX:-c++}" -std=c++17 -fsyntax-only -isystem "$include" -I "$scratch" \
    scripts/checks/ascend-headers.cpp
count() { grep -c "^$1(" "$scratch/assertions.h"; }
echo "$(count FUNCTION) functions, $(count TYPE) types and $(count VALUE) values agree with the headers"
