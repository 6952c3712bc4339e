//! Finds the memory for a batch.
//!
//! A batch waits for one buffer of its source at most. So a pool gives it all or nothing, and
//! senders cannot deadlock holding half a batch each.

use std::sync::Arc;

use hal_runtime::{Budget, Buffer, BufferSource, Device, Place, Queue};
use smallvec::SmallVec;

use crate::draft::{Draft, GroupBuffers, HostAccess};
use crate::load::Load;
use crate::packing::Packing;
use crate::positions::Patience;
use crate::recycler::Recycler;
use crate::wait::now;
use crate::{Result, invalid};

pub(crate) struct Transport {
    /// The channel's own, so that copies overlap with the user's kernels.
    pub(crate) queue: Queue,
    /// The user's, if they gave one.
    pub(crate) source: Option<Arc<dyn BufferSource>>,
    /// For a batch's largest tensors, unless there is a source.
    large: Arc<Recycler>,
    /// For its much smaller ones, unless the source has memory for them at once.
    small: Arc<Recycler>,
    /// `None` if the receiver's buffers are pinned themselves.
    staging: Option<Arc<Recycler>>,
}

impl Transport {
    pub(crate) fn new(
        device: &Device,
        place: Place,
        source: Option<Arc<dyn BufferSource>>,
    ) -> Result<Self> {
        if let Some(other) = source.as_ref().map(|it| it.device()).filter(|&it| it != device) {
            let message = format!("its memory belongs to {other}, not this handle of {device}");
            return Err(invalid(message));
        }
        if let Some(given) = source.as_ref().map(|it| it.place()).filter(|&it| it != place) {
            return Err(invalid(format!("it needs {place:?} memory, not {given:?} memory")));
        }
        let queue = device.queue()?;
        let [large, small] = [(); 2].map(|()| Recycler::for_batches(&queue, place));
        let staging = (place != Place::Pinned).then(|| Recycler::for_staging(device));
        Ok(Self { queue, source, large, small, staging })
    }

    /// The limit of a bounded source.
    pub(crate) fn budget(&self) -> Option<Load> {
        match self.source.as_ref()?.budget() {
            Budget::Bytes(bytes) => Some(Load { items: usize::MAX, bytes }),
            Budget::Buffers(items) => Some(Load { items, bytes: usize::MAX }),
            _ => None,
        }
    }

    /// What all users of a bounded source have of it.
    pub(crate) fn in_use(&self) -> Load {
        match self.source.as_ref().map(|source| (source.budget(), source.in_use())) {
            Some((Budget::Buffers(_), items)) => Load { items, bytes: 0 },
            Some((_, bytes)) => Load { items: 0, bytes },
            None => Load::default(),
        }
    }

    /// What a batch counts for until it is dropped and the device has done with it.
    pub(crate) fn footprint(&self, packing: &Packing) -> Load {
        let counts_bytes =
            |source: &&Arc<dyn BufferSource>| matches!(source.budget(), Budget::Bytes(_));
        let source = self.source.as_ref().filter(counts_bytes);
        Load::one(source.map_or(packing.bytes, |source| source.footprint(packing.groups[0].extent)))
    }

    /// Waits for a batch's memory and, where the host is to write, until it may.
    pub(crate) async fn prepare(&self, packing: Packing, patience: Patience) -> Result<Draft> {
        self.queue.device().check()?;
        let mut buffers = SmallVec::new();
        for group in &packing.groups {
            let mut target = match &self.source {
                _ if !buffers.is_empty() => self.take_small(group.extent, patience).await?,
                Some(source) => source.request(group.extent, &self.queue).await?,
                None => self.large.take(group.extent, patience).await?,
            };
            let host_access = match &self.staging {
                _ if !group.is_host_written => HostAccess::None,
                None => HostAccess::Mapped(Some(target.map_mut_async().await?)),
                Some(_) if target.try_host_mut().is_some() => HostAccess::Direct,
                Some(staging) => {
                    let pinned = staging.take(group.extent, patience).await?;
                    HostAccess::Staged(Some(pinned.map_mut_async().await?), pinned)
                }
            };
            buffers.push(GroupBuffers { host_access, target });
        }
        Ok(Draft { packing, buffers, queue: self.queue.clone() })
    }

    /// A source that counts buffers is not asked, since labels that are kept would use it up.
    async fn take_small(&self, bytes: usize, patience: Patience) -> Result<Buffer<u8>> {
        let source = self.source.as_ref().filter(|it| !matches!(it.budget(), Budget::Buffers(_)));
        match source.and_then(|source| now(source.request(bytes, &self.queue)).ok()) {
            Some(buffer) => Ok(buffer),
            None => self.small.take(bytes, patience).await,
        }
    }
}
