//! Moving a collective's data between a device and the host.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use hal_runtime::{Buffer, Result};

use crate::error::{invalid, zeroed};
use crate::transport::device::{Selection, StagingPool};

pub(super) fn download<T: Pod>(pool: &StagingPool, buffer: &Buffer<T>) -> Result<Vec<T>> {
    let (bytes, mut data) = (buffer.cast()?, zeroed(buffer.len())?);
    let room = cast_slice_mut(&mut data);
    pool.with(bytes.device(), |staging| staging.read(Selection::whole(&bytes), room))?;
    Ok(data)
}

pub(super) fn upload<T: Pod>(pool: &StagingPool, data: &[T], buffer: &Buffer<T>) -> Result<()> {
    let bytes = buffer.cast()?;
    pool.with(bytes.device(), |staging| staging.write(cast_slice(data), Selection::whole(&bytes)))
}

pub(super) fn check_room<T: Pod>(buffer: &Buffer<T>, len: usize) -> Result<()> {
    match buffer.len() == len {
        true => Ok(()),
        false => {
            Err(invalid!("the result has {len} elements, but its buffer has {}", buffer.len()))
        }
    }
}
