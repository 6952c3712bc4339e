//! TDT channels, with their traps: stopping wakes no sender, a plain channel's calls cannot time
//! out, destroying does not wait for calls in flight, and items only borrow their data.

mod channel;
mod dataset;

pub(crate) use channel::Channel;
pub(crate) use dataset::{Dataset, Stored};

/// One item of a data set, as the graph on the device sees it.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Item {
    /// The `acltdtTensorType`: 0 is a tensor, 1 the end of a sequence, 2 an abnormal end.
    pub kind: i32,
    /// The `aclDataType`, which is -1 for a marker.
    pub element: i32,
    /// The shape.
    pub dims: Vec<i64>,
    /// The elements.
    pub bytes: Vec<u8>,
}

impl Item {
    /// The marker that ends a sequence.
    pub const END_OF_SEQUENCE: Self = Self::marker(1);
    /// The marker that says the sender failed.
    pub const ABNORMAL: Self = Self::marker(2);

    const fn marker(kind: i32) -> Self {
        Self { kind, element: -1, dims: Vec::new(), bytes: Vec::new() }
    }

    /// A one-dimensional `UINT8` tensor.
    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self { kind: 0, element: 4, dims: vec![bytes.len() as i64], bytes: bytes.into() }
    }
}
