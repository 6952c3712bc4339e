//! The memory of a batch that is being put together, and the copies that fill it.

use hal_runtime::{Buffer, Command, Event, MappingMut, Queue};
use smallvec::SmallVec;

use crate::packing::Packing;
use crate::tensor::Source;
use crate::{Batch, Error, ErrorKind, Result, Tensor};

pub(crate) struct Draft {
    pub(crate) packing: Packing,
    /// One for each of the packing's groups.
    pub(crate) buffers: SmallVec<[GroupBuffers; 1]>,
    pub(crate) queue: Queue,
}

pub(crate) struct GroupBuffers {
    /// Is dropped first, since it may map the target.
    pub(crate) host_access: HostAccess,
    /// What the receiver gets.
    pub(crate) target: Buffer<u8>,
}

/// How the host writes a group's tensors. A send ends the mapping, so after one has failed there is
/// none until the next write.
pub(crate) enum HostAccess {
    /// It does not: they are all copied from buffers.
    None,
    /// Into the target, which is device memory that the host can address.
    Direct,
    /// Into the target, which is pinned.
    Mapped(Option<MappingMut<u8>>),
    /// Into this pinned buffer, which is then copied to the target.
    Staged(Option<MappingMut<u8>>, Buffer<u8>),
}

impl GroupBuffers {
    fn host_bytes(&mut self) -> Result<&mut [u8]> {
        let (mapping, pinned) = match &mut self.host_access {
            HostAccess::None => unreachable!("the packing notes every group that the host writes"),
            HostAccess::Direct => {
                // It was idle when it was taken, and nobody else has had it since.
                let lost = || Error::new(ErrorKind::Lost, "the batch's memory has been lost");
                return self.target.try_host_mut().ok_or_else(lost);
            }
            HostAccess::Mapped(mapping) => (mapping, &self.target),
            HostAccess::Staged(mapping, pinned) => (mapping, &*pinned),
        };
        let mapped = mapping.take().map_or_else(|| pinned.map_mut(), Ok)?;
        Ok(mapping.insert(mapped))
    }

    /// Ends the host's mapping, and submits the copy of what it has staged, if any.
    fn upload(&mut self, queue: &Queue) -> Result<Option<Event>> {
        match &mut self.host_access {
            HostAccess::None | HostAccess::Direct => {}
            HostAccess::Mapped(mapping) => *mapping = None,
            HostAccess::Staged(mapping, pinned) => {
                *mapping = None;
                return queue.copy(pinned, &self.target).map(Some);
            }
        }
        Ok(None)
    }
}

impl Draft {
    /// Where the host writes the tensor at `index`.
    pub(crate) fn bytes_mut(&mut self, index: usize) -> Result<&mut [u8]> {
        let part = self.packing.part(index)?;
        Ok(&mut self.buffers[part.group].host_bytes()?[part.range.clone()])
    }

    pub(crate) fn all_bytes_mut(&mut self) -> Result<Vec<&mut [u8]>> {
        let groups = self.buffers.iter_mut().map(GroupBuffers::host_bytes);
        let mut groups = groups.collect::<Result<Vec<_>>>()?;
        let mut tensors = Vec::from_iter(self.packing.parts.iter().rev().map(|part| {
            let rest = &mut groups[part.group];
            let (front, own) = std::mem::take(rest).split_at_mut(part.range.start);
            *rest = front;
            &mut own[..part.range.len()]
        }));
        tensors.reverse();
        Ok(tensors)
    }

    /// Submits the copies: first what the host has staged, then the tensors that lie in buffers.
    /// Returns an event that ends when they all have, unless no copy was needed.
    pub(crate) fn submit(&mut self, tensors: &[Tensor<'_>]) -> Result<Option<Event>> {
        for (index, tensor) in tensors.iter().enumerate() {
            if let Source::Host(bytes) = tensor.source() {
                self.bytes_mut(index)?.copy_from_slice(bytes);
            }
        }
        let Self { packing, buffers, queue } = self;
        let mut copies = SmallVec::<[Event; 2]>::new();
        for group in buffers.iter_mut() {
            copies.extend(group.upload(queue)?);
        }
        for (tensor, part) in tensors.iter().zip(&packing.parts) {
            if let Source::Buffer(from) = tensor.source() {
                let to = buffers[part.group].target.slice(part.range.clone())?;
                copies.push(queue.submit(&Command::copy(from, &to)?)?);
            }
        }
        if copies.len() <= 1 {
            return Ok(copies.pop());
        }
        // Only this empty command depends on the copies. A copy that another's failure cancelled
        // would leave an earlier batch's bytes in its tensor, to be read without an error.
        queue.submit_after(&Command::sequence(queue.device(), [])?, &copies).map(Some)
    }

    /// Gives each tensor a region of its own, so that kernels on different ones do not conflict.
    pub(crate) fn into_batch(mut self, event: Option<Event>) -> Result<Batch> {
        let mut tensors = SmallVec::with_capacity(self.packing.parts.len());
        for part in self.packing.parts.into_iter().rev() {
            let target = &mut self.buffers[part.group].target;
            let bytes = match part.range.start {
                0 => target.slice(..part.range.len()),
                start => target.split_off(start)?.slice(..part.range.len()),
            };
            tensors.push(Tensor::in_buffer(part.layout, bytes?)?);
        }
        tensors.reverse();
        Ok(Batch { tensors, event })
    }
}
