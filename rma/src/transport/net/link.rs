//! What the network needs of MPI. Ranks are numbered as in the job.

use std::ptr::NonNull;
use std::sync::Arc;

use hal_runtime::Result;

use super::message::Message;
use super::remote::OneSided;
use crate::transport::shm::SharedWindow;

/// Messages from one rank to another arrive in the order they were sent.
pub(crate) trait Link: Send + Sync {
    /// Fails unless this thread may call MPI now.
    fn check_thread(&self) -> Result<()>;

    /// Whether MPI allows a thread of ours to poll.
    fn allows_thread(&self) -> bool;

    /// Never waits. From a thread that may not call MPI, the message goes at the next poll. `label`
    /// is only for [`in_flight`](Self::in_flight), and does not travel.
    fn send(&self, to: usize, label: u64, message: Message) -> Result<()>;

    /// Like [`send`](Self::send), followed at once by `body` as a message of its own.
    ///
    /// # Safety
    /// Even if this fails, `body` stays valid and unchanged until nothing with this label is in flight.
    unsafe fn send_borrowed(&self, to: usize, label: u64, head: Message, body: &[u8])
    -> Result<()>;

    /// Has the next message of `from` written straight to `room`, unless it has begun to arrive.
    /// [`receive`](Self::receive) then gives an empty message in its place.
    ///
    /// # Safety
    /// Even if this fails, `room` is left to the link until nothing with this label is in flight.
    unsafe fn receive_next_into(&self, from: usize, label: u64, room: NonNull<[u8]>) -> Result<()>;

    /// How many messages with this label have yet to leave, or to arrive.
    fn in_flight(&self, label: u64) -> usize;

    /// The next message, if one has come. It never waits.
    fn receive(&self) -> Result<Received>;

    /// Whether this rank needs windows to use [`OneSided`] calls, or gains by it.
    fn prefers_one_sided(&self) -> Result<bool>;

    /// Makes MPI windows of the memory. It is collective over the window's ranks.
    fn expose(&self, memory: WindowMemory<'_>) -> Result<Box<dyn OneSided>>;

    /// Says that this rank will send nothing more but replies. The link closes once all ranks have
    /// said so.
    fn begin_closing(&self);
}

pub(crate) enum Received {
    /// The sender, and its message.
    Message(usize, Message),
    /// Some message is on its way in or out.
    Busy,
    Nothing,
}

/// A rank's share of a window, for [`OneSided`] calls.
pub(crate) struct WindowMemory<'a> {
    pub(crate) team: u64,
    /// Each of the window's ranks, as the job numbers it.
    pub(crate) members: &'a [usize],
    /// Has the control words, and keeps all the memory valid.
    pub(crate) shared: Arc<SharedWindow>,
    /// The start and the length of the rank's part. A dynamic window has none.
    pub(crate) part: Option<(NonNull<u8>, usize)>,
}
