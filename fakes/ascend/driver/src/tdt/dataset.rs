//! Data sets and their items.

use super::Item;
use crate::call::{Array, Outcome, code, forbidden, getter, release, require, status, value};
use crate::state::{Handle, State};

const MAX_RANK: usize = 128;

#[derive(Default)]
pub(crate) struct Dataset {
    pub(super) items: Vec<Handle>,
    /// A received set owns its items. A built one borrows them.
    was_received: bool,
}

pub(crate) struct Stored {
    /// For a received item, the data starts at the second byte, so that it is not aligned.
    item: Item,
    /// The data of a built item, which is read only when it is sent.
    borrowed: Option<(Array<u8>, usize)>,
}

impl State {
    /// Copies what a built set points to, as sending does.
    pub(super) fn serialise(&self, dataset: Handle) -> Outcome<Vec<Item>> {
        let copy = |&handle: &Handle| match self.items.get(handle)? {
            Stored { item, borrowed: Some((data, len)) } => {
                // SAFETY: the caller keeps an item's data for as long as the item is in use.
                Ok(Item { bytes: unsafe { data.read(*len) }?, ..item.clone() })
            }
            _ => forbidden(code::INVALID_PARAM, "a received item cannot be sent"),
        };
        self.datasets.get(dataset)?.items.iter().map(copy).collect()
    }

    /// Replaces what a set held with received items.
    pub(super) fn deserialise(&mut self, dataset: Handle, items: Vec<Item>) -> Outcome {
        let store = |mut item: Item| {
            item.bytes.insert(0, 0);
            self.items.insert(Stored { item, borrowed: None })
        };
        let items = items.into_iter().map(store).collect();
        let old = std::mem::replace(
            self.datasets.get_mut(dataset)?,
            Dataset { items, was_received: true },
        );
        require(
            old.was_received || old.items.is_empty(),
            code::INVALID_PARAM,
            "the set is in use",
        )?;
        old.items.into_iter().try_for_each(|item| self.items.remove(item).map(drop))
    }
}

#[unsafe(no_mangle)]
extern "C" fn acltdtCreateDataItem(
    kind: i32,
    dims: Array<i64>,
    rank: usize,
    element: i32,
    data: Array<u8>,
    len: usize,
) -> Handle {
    value("acltdtCreateDataItem", |call| {
        let agree = (dims.address() == 0) == (rank == 0) && rank <= MAX_RANK;
        require(agree, code::INVALID_PARAM, "give 1 to 128 dimensions, or null for none")?;
        // SAFETY: `rank` came with the array, and this call has not returned.
        let dims = unsafe { dims.read(rank) }?;
        let (item, len) = match kind {
            0 => (Item { kind, element, dims, bytes: Vec::new() }, len),
            1 | 2 if rank == 0 => (Item::marker(kind), 0),
            _ => return forbidden(code::INVALID_PARAM, "send a tensor, or a marker with no shape"),
        };
        Ok(call.items.insert(Stored { item, borrowed: Some((data, len)) }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn acltdtDestroyDataItem(item: Handle) -> i32 {
    release("acltdtDestroyDataItem", |call| {
        let was_built = call.items.remove(item)?.borrowed.is_some();
        require(was_built, code::INVALID_PARAM, "a received item belongs to its set")
    })
}

#[unsafe(no_mangle)]
extern "C" fn acltdtCreateDataset() -> Handle {
    value("acltdtCreateDataset", |call| Ok(call.datasets.insert(Dataset::default())))
}

#[unsafe(no_mangle)]
extern "C" fn acltdtDestroyDataset(dataset: Handle) -> i32 {
    release("acltdtDestroyDataset", |call| {
        let Dataset { items, was_received } = call.datasets.remove(dataset)?;
        let mut owned = items.into_iter().filter(|_| was_received);
        owned.try_for_each(|item| call.items.remove(item).map(drop))
    })
}

#[unsafe(no_mangle)]
extern "C" fn acltdtAddDataItem(dataset: Handle, item: Handle) -> i32 {
    status("acltdtAddDataItem", |call| {
        // The library asks the runtime where the item's data lies.
        call.current()?;
        call.items.get(item)?;
        let dataset = call.datasets.get_mut(dataset)?;
        require(!dataset.was_received, code::UNSUPPORTED, "the set was received")?;
        dataset.items.push(item);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn acltdtGetDatasetSize(dataset: Handle) -> usize {
    getter("acltdtGetDatasetSize", |state| Ok(state.datasets.get(dataset)?.items.len()))
}

#[unsafe(no_mangle)]
extern "C" fn acltdtGetDataItem(dataset: Handle, index: usize) -> Handle {
    value("acltdtGetDataItem", |call| match call.datasets.get(dataset)?.items.get(index) {
        Some(&item) => Ok(item),
        None => forbidden(code::INVALID_PARAM, "the set has no such item"),
    })
}

#[unsafe(no_mangle)]
extern "C" fn acltdtGetTensorTypeFromItem(item: Handle) -> i32 {
    getter("acltdtGetTensorTypeFromItem", |state| Ok(state.items.get(item)?.item.kind))
}

#[unsafe(no_mangle)]
extern "C" fn acltdtGetDataTypeFromItem(item: Handle) -> i32 {
    getter("acltdtGetDataTypeFromItem", |state| Ok(state.items.get(item)?.item.element))
}

#[unsafe(no_mangle)]
extern "C" fn acltdtGetDimNumFromItem(item: Handle) -> usize {
    getter("acltdtGetDimNumFromItem", |state| Ok(state.items.get(item)?.item.dims.len()))
}

#[unsafe(no_mangle)]
extern "C" fn acltdtGetDataAddrFromItem(item: Handle) -> usize {
    getter("acltdtGetDataAddrFromItem", |state| {
        let Stored { item, borrowed } = state.items.get(item)?;
        let owned = || item.bytes.get(1..).filter(|data| !data.is_empty());
        let owned = || owned().map_or(0, |data| data.as_ptr().expose_provenance());
        Ok(borrowed.map_or_else(owned, |(data, _)| data.address()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn acltdtGetDataSizeFromItem(item: Handle) -> usize {
    getter("acltdtGetDataSizeFromItem", |state| {
        let Stored { item, borrowed } = state.items.get(item)?;
        Ok(borrowed.map_or_else(|| item.bytes.len() - 1, |(_, len)| len))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn acltdtGetDimsFromItem(item: Handle, dims: *mut i64, room: usize) -> i32 {
    status("acltdtGetDimsFromItem", |call| {
        let shape = &call.items.get(item)?.item.dims;
        let agree = dims.is_null() == (room == 0) && room >= shape.len();
        require(agree, code::INVALID_PARAM, "give room for every dimension, or null for none")?;
        // SAFETY: the caller passed room for `room` dimensions, which is enough.
        unsafe { dims.copy_from(shape.as_ptr(), shape.len()) };
        Ok(())
    })
}
