//! Operations on memory that only a neighbour's own process can touch: a device's, or memory in
//! place where the system forbids one process to reach another's.
//!
//! An origin takes the target's mailbox for one operation, and sends it a piece at a time: while the
//! target works on one buffer, the origin empties and refills the other. The target writes its reply
//! over the request.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use bytemuck::{bytes_of, bytes_of_mut};
use hal_runtime::{ErrorKind, Result};

use super::part::Part;
use super::wait::{SharedDoorbell, Waiter};
use crate::error::no_thread;
use crate::transport::action::{Action, Span};
use crate::transport::control::Update;
use crate::transport::wire::{self, Target};

const BUFFERS: u64 = 2;
/// A length, then a request or its reply.
const BUFFER_LEN: usize = size_of::<u64>() + wire::LONGEST;

// The control words. The first two are a ticket lock among origins, and the others count requests.
const TICKETS: usize = 0;
const TURNS: usize = 1;
const SENT: usize = 2;
const SERVED: usize = 3;

/// One rank's mailbox.
pub(crate) struct Mailbox {
    pub(super) buffers: Part,
    /// The first of its control words.
    pub(super) first_word: usize,
}

impl Mailbox {
    pub(super) const BYTES: usize = BUFFERS as usize * BUFFER_LEN;
    pub(super) const WORDS: usize = 4;

    /// The operation is complete on return. `check_owner` fails once the mailbox's owner has left.
    pub(crate) fn perform(
        &self,
        span: &Span<'_>,
        mut action: Action<'_>,
        waiter: &Waiter,
        check_owner: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        self.wait(TURNS, self.count(TICKETS), waiter, check_owner)?;
        // The last origin may have given up on requests that are still in the buffers.
        check_owner()?;
        let mut message = Vec::new();
        let collect = |number, mut action: Action<'_>, message: &mut Vec<u8>| {
            self.wait(SERVED, number + 1, waiter, check_owner)?;
            self.read(number, message)?;
            let fetched = wire::decode_reply(message)?;
            action.fetched().into_iter().for_each(|data| data.copy_from_slice(fetched));
            Ok(())
        };
        let mut in_flight = VecDeque::new();
        let mut outcome = span.for_each_piece(wire::PIECE, wire::RUNS, |runs, packed| {
            if in_flight.len() == BUFFERS as usize
                && let Some((number, packed)) = in_flight.pop_front()
            {
                collect(number, action.part(packed), &mut message)?;
            }
            message.clear();
            wire::encode_operation(&mut message, span.region, runs, &action.part(packed.clone()));
            self.write(self.buffers.words.load(self.first_word + SENT), &message)?;
            in_flight.push_back((self.count(SENT), packed));
            Ok(())
        });
        // Even after an error, so that the next origin finds the buffers free.
        for (number, packed) in in_flight {
            outcome = outcome.and(collect(number, action.part(packed), &mut message));
        }
        self.count(TURNS);
        outcome
    }

    /// Starts a thread that does what is asked of this rank, until the result is dropped.
    pub(crate) fn serve(
        self,
        waiter: &Waiter,
        target: impl Target + 'static,
    ) -> Result<MailboxServer> {
        let waiter = Waiter { progress: None, ..waiter.clone() };
        let server =
            MailboxServer { is_stopped: Arc::default(), bell: self.buffers.words.bell.clone() };
        let is_stopped = Arc::clone(&server.is_stopped);
        let serve = move || -> Result<()> {
            let (mut request, mut reply) = (Vec::new(), Vec::new());
            let check =
                || if is_stopped.load(SeqCst) { Err(ErrorKind::Closed.into()) } else { Ok(()) };
            for number in 0.. {
                self.wait(SENT, number + 1, &waiter, &check).and_then(|()| check())?;
                self.read(number, &mut request)?;
                reply.clear();
                let executed = wire::execute(&mut &request[..], &target, &mut reply);
                wire::end_reply(&mut reply, 0, executed);
                self.write(number, &reply)?;
                self.count(SERVED);
            }
            Ok(())
        };
        // Its only errors are the window's end and the job's failure, which origins see too.
        let thread = thread::Builder::new().name("rma-mailbox".into()).spawn(serve);
        thread.map(|_| server).map_err(no_thread)
    }

    /// Adds one to a control word, and returns what it held before.
    fn count(&self, word: usize) -> u64 {
        self.buffers.words.update(self.first_word + word, Update::Add(1))
    }

    fn wait(
        &self,
        word: usize,
        least: u64,
        waiter: &Waiter,
        check: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let words = &self.buffers.words;
        let ready = || Ok((words.load(self.first_word + word) >= least).then_some(()));
        waiter.until(Some(&words.bell), None, ready, check)
    }

    fn read(&self, number: u64, message: &mut Vec<u8>) -> Result<()> {
        let mut len = 0_u64;
        self.access(number, 0, Action::Get(bytes_of_mut(&mut len)))?;
        message.resize(len as usize, 0);
        self.access(number, size_of::<u64>(), Action::Get(message))
    }

    fn write(&self, number: u64, message: &[u8]) -> Result<()> {
        self.access(number, 0, Action::Put(bytes_of(&(message.len() as u64))))?;
        self.access(number, size_of::<u64>(), Action::Put(message))
    }

    fn access(&self, number: u64, offset: usize, action: Action<'_>) -> Result<()> {
        let offset = (number % BUFFERS) as usize * BUFFER_LEN + offset;
        self.buffers.perform(&Span::contiguous(0, offset, action.len()), action)
    }
}

/// Dropping it ends the thread that serves a mailbox.
pub(crate) struct MailboxServer {
    is_stopped: Arc<AtomicBool>,
    bell: SharedDoorbell,
}

impl Drop for MailboxServer {
    fn drop(&mut self) {
        self.is_stopped.store(true, SeqCst);
        self.bell.ring();
    }
}
