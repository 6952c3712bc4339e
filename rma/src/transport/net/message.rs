//! The memory of a message. It is owned, so that MPI can keep it for as long as it needs to.

use std::ops::{Deref, DerefMut};
use std::sync::Mutex;

use crate::error::lock;
use crate::transport::wire;

/// The capacity of every long message.
const LONG: usize = wire::LONGEST + Message::SHORT;
const MOST_SPARES: usize = 16;

/// Long messages' memory, kept for reuse. The allocator would give it back to the system, and every
/// long message would then pay for page faults.
static SPARES: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

#[derive(Default)]
pub(crate) struct Message(Vec<u8>);

impl Message {
    /// A message that is no longer than this is allocated afresh.
    const SHORT: usize = 32 << 10;
    /// The length of the header: a kind, a team's id, and an argument whose meaning depends on the
    /// kind.
    pub(super) const HEADER: usize = size_of::<[u64; 3]>();

    pub(crate) fn with_capacity(len: usize) -> Self {
        if len <= Self::SHORT || len > LONG {
            return Self(Vec::with_capacity(len));
        }
        Self(lock(&SPARES).pop().unwrap_or_else(|| Vec::with_capacity(LONG)))
    }

    /// With room for `len` bytes after the header.
    pub(super) fn new(kind: MessageKind, team: u64, argument: u64, len: usize) -> Self {
        let mut message = Self::with_capacity(Self::HEADER + len);
        message.extend_from_slice(bytemuck::bytes_of(&[kind as u64, team, argument]));
        message
    }

    /// The kind, the team and the argument.
    pub(super) fn header(&self) -> Option<(MessageKind, u64, u64)> {
        use MessageKind::*;
        let [kind, team, argument] = wire::take::<[u64; 3]>(&mut &self[..]).ok()?;
        let kinds = [Collective, Bulk, Request, Reply, Watch, Absent, Failure, Dropped, Unused];
        Some((*kinds.get(kind as usize)?, team, argument))
    }

    pub(super) fn set_argument(&mut self, argument: u64) {
        self[..Self::HEADER][2 * size_of::<u64>()..].copy_from_slice(&argument.to_ne_bytes());
    }

    pub(super) fn body(&self) -> &[u8] {
        &self[Self::HEADER..]
    }
}

#[derive(Clone, Copy)]
pub(super) enum MessageKind {
    /// A piece of a collective.
    Collective,
    /// The sender's next message has no header, and is a piece of a collective. The argument is its
    /// length.
    Bulk,
    /// Operations on a window. The high half of the argument is the length of the reply, and the low
    /// half is the request's number.
    Request,
    /// The answer to a request, with that request's number as its argument.
    Reply,
    /// Asks to be told when the receiver is absent from the team.
    Watch,
    /// The answer to that, with the absence as its argument.
    Absent,
    /// The job has failed. The argument says whether this is only an echo.
    Failure,
    /// The sender, and every rank below it in the window's tree, has dropped the window.
    Dropped,
    /// Every rank has dropped the window.
    Unused,
}

impl Deref for Message {
    type Target = Vec<u8>;

    #[inline]
    fn deref(&self) -> &Vec<u8> {
        &self.0
    }
}

impl DerefMut for Message {
    #[inline]
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        if self.capacity() == LONG
            && let mut spares = lock(&SPARES)
            && spares.len() < MOST_SPARES
        {
            self.clear();
            spares.push(std::mem::take(&mut self.0));
        }
    }
}
