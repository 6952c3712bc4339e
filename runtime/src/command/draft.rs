//! A command in the making, which collects the regions that it uses.

use super::declarations::RecycledDeclarations;
use super::prepared::{Body, Owner, Prepared};
use crate::backend::{Span, Work};
use crate::track::{Handle, Mode};
use crate::{Access, Buffer, Device, Error, ErrorKind, Pod, Result, SharedWords};

pub(super) struct Draft {
    pub(super) owner: Owner,
    pub(super) declared: RecycledDeclarations,
}

impl Draft {
    #[inline]
    pub(super) fn new(device: &Device) -> Self {
        Self::of(Owner::Device(device.clone()))
    }

    #[inline]
    pub(super) fn of(owner: Owner) -> Self {
        Self { owner, declared: RecycledDeclarations::new() }
    }

    /// Tracks a buffer, which may be a peer's.
    #[inline]
    pub(super) fn track<T: Pod>(&mut self, buffer: &Buffer<T>, access: Access) -> Span {
        self.add(&buffer.region, access.into());
        buffer.span()
    }

    #[inline(always)]
    fn add(&mut self, region: &Handle, mode: Mode) {
        if let Err(error) = region.check_allows(mode) {
            self.declared.error.get_or_insert(error);
        }
        self.declared.regions.push((region.clone(), mode));
    }

    /// Tracks a buffer for a kernel or a foreign call.
    #[inline(always)]
    pub(super) fn declare<T: Pod>(&mut self, buffer: &Buffer<T>, access: Access) {
        self.expect_own(buffer.device());
        self.add(&buffer.region, access.into());
    }

    pub(super) fn share(&mut self, words: &SharedWords) -> Span {
        self.expect_own(words.device());
        self.declared.may_stall = true;
        words.span()
    }

    #[inline(always)]
    fn expect_own(&mut self, owner: &Device) {
        if self.owner.device() != owner {
            self.declared.error.get_or_insert(not_its_own(self.owner.device(), owner));
        }
    }

    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        self.declared.error.clone().map_or(Ok(()), Err)
    }

    /// Makes a command of anything but a launch.
    #[inline]
    pub(super) fn finish(self, work: Option<Work>) -> Result<Prepared> {
        self.check()?;
        let ready = |work| Body::Ready(self.owner.device().state.recycler.cell(work));
        let body = work.map_or(Body::Empty, ready);
        Ok(self.into_prepared(body))
    }

    /// Call it only after a [`check`](Self::check).
    #[inline]
    pub(super) fn into_prepared(self, body: Body) -> Prepared {
        let Self { owner, mut declared } = self;
        let regions = &mut declared.regions;
        regions.sort_unstable_by_key(|(region, _)| region.key());
        regions.dedup_by(|(region, mode), (kept, strongest)| {
            let is_repeat = region.key() == kept.key();
            if is_repeat {
                *strongest = (*strongest).max(*mode);
            }
            is_repeat
        });
        Prepared { owner, peer: None, body, declared, parts: None }
    }
}

#[cold]
fn not_its_own(device: &Device, owner: &Device) -> Error {
    let message =
        format!("{device} cannot use memory of {}", device.state.describe_other(&owner.state));
    Error::new(ErrorKind::InvalidInput, message)
}
