//! Read-only buffers that hold part of a file, such as a model's weights.

use std::fs::File;
use std::sync::Arc;

use crate::buffer::byte_len;
use crate::track::Pipe;
use crate::transfer::write_now;
use crate::{Buffer, Device, Error, Place, Pod, Result, require};

/// How much of a file is in the host's memory at a time, on its way to a device that shares that
/// memory. A small piece is still in the cache when it is copied on.
const UNIFIED_PIECE: usize = 1 << 20;
/// The same for other devices. It takes several of the pipe's pieces for its copies to overlap.
const PIPED_PIECE: usize = 8 * Pipe::PIECE;
/// A multiple of every system's page, at which a mapping can start.
const MAPPING_ALIGNMENT: u64 = 64 << 10;

pub(crate) fn read<T: Pod>(
    device: &Device,
    file: &File,
    offset: u64,
    len: usize,
) -> Result<Buffer<T>> {
    let bytes = checked_size::<T>(file, offset, len)?;
    // SAFETY: it is written whole before anyone sees it.
    let mut buffer = unsafe { Buffer::<T>::uninit(device, Place::Device, len)? };
    let step = if device.state.properties.unified_memory { UNIFIED_PIECE } else { PIPED_PIECE };
    let mut piece = vec![0u8; bytes.min(step)];
    for start in (0..bytes).step_by(step) {
        let piece = &mut piece[..step.min(bytes - start)];
        read_exact_at(file, piece, offset + start as u64)?;
        write_now(&buffer.cast::<u8>()?.slice(start..start + piece.len())?, piece, None)?;
    }
    buffer.make_read_only()?;
    Ok(buffer)
}

/// # Safety
/// As for [`Device::map_file`].
pub(crate) unsafe fn map<T: Pod>(
    device: &Device,
    file: &File,
    offset: u64,
    len: usize,
) -> Result<Buffer<T>> {
    let bytes = checked_size::<T>(file, offset, len)?;
    let lead = (offset % MAPPING_ALIGNMENT) as usize;
    if bytes > 0 && device.state.properties.unified_memory && lead.is_multiple_of(align_of::<T>()) {
        let mut options = memmap2::MmapOptions::new();
        options.offset(offset - lead as u64).len(lead + bytes);
        // SAFETY: the caller's promise.
        let mapping = unsafe { options.map(file) }
            .map_err(|error| Error::from(error).context("cannot map the file"))?;
        if let Some(memory) = device.state.call(|backend| backend.borrow_host(Arc::new(mapping)))? {
            // SAFETY: the back end made the memory of these bytes, which nothing will write.
            let mut whole =
                unsafe { Buffer::<u8>::adopt(device, memory, Place::Device, lead + bytes)? };
            whole.make_read_only()?;
            return whole.slice(lead..)?.cast();
        }
    }
    read(device, file, offset, len)
}

#[cfg(unix)]
fn read_exact_at(file: &File, to: &mut [u8], offset: u64) -> std::io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, to, offset)
}

/// Here reading moves the file's cursor, so threads take turns.
#[cfg(not(unix))]
fn read_exact_at(mut file: &File, to: &mut [u8], offset: u64) -> std::io::Result<()> {
    use std::io::{Read, Seek, SeekFrom};
    static CURSOR: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = CURSOR.lock();
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(to)
}

/// The size of `len` elements, if the file has them all.
fn checked_size<T>(file: &File, offset: u64, len: usize) -> Result<usize> {
    let (bytes, size) = (byte_len::<T>(len)?, file.metadata()?.len());
    require!(
        offset.checked_add(bytes as u64).is_some_and(|end| end <= size),
        "a file of {size} bytes has no {bytes} bytes from byte {offset}"
    );
    Ok(bytes)
}
