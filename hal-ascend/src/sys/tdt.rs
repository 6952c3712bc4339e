//! `acl_tdt.h`.

use std::ffi::{c_char, c_void};

use super::{aclDataType, aclError};

types! {
    acltdtTensorType = i32;
}

opaque!(acltdtChannelHandle, acltdtDataset, acltdtDataItem);

constants! {
    ITEM_KINDS: acltdtTensorType {
        ACL_TENSOR_DATA_TENSOR = 0;
        ACL_TENSOR_DATA_END_OF_SEQUENCE = 1;
        ACL_TENSOR_DATA_ABNORMAL = 2;
    }
}

functions! {
    /// The functions of `libacl_tdt_channel.so`.
    Functions {
        fn acltdtCreateChannel(device: u32, name: *const c_char) -> *mut acltdtChannelHandle;
        fn acltdtCreateChannelWithCapacity(
            device: u32,
            name: *const c_char,
            capacity: usize,
        ) -> *mut acltdtChannelHandle;
        fn acltdtSendTensor(
            channel: *const acltdtChannelHandle,
            dataset: *const acltdtDataset,
            milliseconds: i32,
        ) -> aclError;
        fn acltdtReceiveTensor(
            channel: *const acltdtChannelHandle,
            dataset: *mut acltdtDataset,
            milliseconds: i32,
        ) -> aclError;
        fn acltdtQueryChannelSize(
            channel: *const acltdtChannelHandle,
            size: *mut usize,
        ) -> aclError;
        fn acltdtStopChannel(channel: *mut acltdtChannelHandle) -> aclError;
        fn acltdtDestroyChannel(channel: *mut acltdtChannelHandle) -> aclError;

        fn acltdtCreateDataset() -> *mut acltdtDataset;
        fn acltdtDestroyDataset(dataset: *mut acltdtDataset) -> aclError;
        fn acltdtAddDataItem(dataset: *mut acltdtDataset, item: *mut acltdtDataItem) -> aclError;
        fn acltdtGetDatasetSize(dataset: *const acltdtDataset) -> usize;
        fn acltdtGetDataItem(dataset: *const acltdtDataset, index: usize) -> *mut acltdtDataItem;

        fn acltdtCreateDataItem(
            kind: acltdtTensorType,
            dims: *const i64,
            rank: usize,
            element: aclDataType,
            data: *mut c_void,
            len: usize,
        ) -> *mut acltdtDataItem;
        fn acltdtDestroyDataItem(item: *mut acltdtDataItem) -> aclError;
        fn acltdtGetTensorTypeFromItem(item: *const acltdtDataItem) -> acltdtTensorType;
        fn acltdtGetDataTypeFromItem(item: *const acltdtDataItem) -> aclDataType;
        fn acltdtGetDataAddrFromItem(item: *const acltdtDataItem) -> *mut c_void;
        fn acltdtGetDataSizeFromItem(item: *const acltdtDataItem) -> usize;
        fn acltdtGetDimNumFromItem(item: *const acltdtDataItem) -> usize;
        fn acltdtGetDimsFromItem(
            item: *const acltdtDataItem,
            dims: *mut i64,
            rank: usize,
        ) -> aclError;
    }
}
