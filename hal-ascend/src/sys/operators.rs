//! `aclnn/acl_meta.h` and `aclnnop/aclnn_histc.h`.

use std::ffi::c_void;

use super::{aclDataType, aclrtStream};

types! {
    aclFormat = i32;
}

opaque!(aclTensor, aclScalar, aclOpExecutor);

constants! {
    FORMATS: aclFormat {
        ACL_FORMAT_ND = 2;
    }
}

functions! {
    /// The functions of `libnnopbase.so`.
    Operands {
        fn aclCreateTensor(
            dims: *const i64,
            rank: u64,
            element: aclDataType,
            strides: *const i64,
            offset: i64,
            format: aclFormat,
            storage_dims: *const i64,
            storage_rank: u64,
            storage: *mut c_void,
        ) -> *mut aclTensor;
        fn aclDestroyTensor(tensor: *const aclTensor) -> i32;
        fn aclCreateScalar(value: *mut c_void, element: aclDataType) -> *mut aclScalar;
        fn aclDestroyScalar(scalar: *const aclScalar) -> i32;
        fn aclSetAclOpExecutorRepeatable(executor: *mut aclOpExecutor) -> i32;
        fn aclDestroyAclOpExecutor(executor: *mut aclOpExecutor) -> i32;
    }

    /// The histogram operator of `libopapi_math.so` or `libopapi.so`.
    Histc {
        fn aclnnHistcGetWorkspaceSize(
            input: *const aclTensor,
            bins: i64,
            min: *const aclScalar,
            max: *const aclScalar,
            output: *mut aclTensor,
            workspace_size: *mut u64,
            executor: *mut *mut aclOpExecutor,
        ) -> i32;
        fn aclnnHistc(
            workspace: *mut c_void,
            size: u64,
            executor: *mut aclOpExecutor,
            stream: aclrtStream,
        ) -> i32;
    }
}
