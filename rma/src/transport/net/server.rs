//! Doing what other machines ask of this rank's share of a window.
//!
//! Whoever polls the network does a request at once, unless it may have to wait for a loan or a
//! device. A poller must not: it may have a deadline, or be the thread that a kernel waits for. Such
//! a request, and all behind it from the same origin, go to a thread that lives as long as they last.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::thread;

use hal_runtime::{Result, ok_or_log};

use super::link::Link;
use super::message::{Message, MessageKind};
use crate::error::{lock, no_thread};
use crate::transport::wire::{self, Target};

pub(super) struct Server {
    target: Arc<dyn Target>,
    link: Arc<dyn Link>,
    /// The requests that wait, each with its origin. The one being done stays at the front as `None`.
    backlog: Mutex<VecDeque<(usize, Option<PendingRequest>)>>,
}

struct PendingRequest {
    message: Message,
    /// How many of its bytes have been done.
    done: usize,
    reply: Message,
}

impl Server {
    pub(super) fn new(target: Arc<dyn Target>, link: Arc<dyn Link>) -> Self {
        Self { target, link, backlog: Mutex::default() }
    }

    /// Does a request, or queues it. Only one thread at a time calls this.
    pub(super) fn accept(
        self: Arc<Self>,
        origin: usize,
        argument: u64,
        message: Message,
    ) -> Result<()> {
        // The argument's two halves are described at `MessageKind::Request`.
        let reply = Message::new(
            MessageKind::Reply,
            0,
            argument & u64::from(u32::MAX),
            (argument >> 32) as usize + 1,
        );
        let mut request = PendingRequest { message, done: Message::HEADER, reply };
        let is_next = lock(&self.backlog).iter().all(|(other, _)| *other != origin);
        if is_next && self.advance(&mut request, false) {
            return self.link.send(origin, 0, request.reply);
        }
        let mut backlog = lock(&self.backlog);
        if backlog.is_empty() {
            let (server, thread) = (Arc::clone(&self), thread::Builder::new());
            thread.name("rma-server".into()).spawn(move || server.drain()).map_err(no_thread)?;
        }
        backlog.push_back((origin, Some(request)));
        Ok(())
    }

    /// Does as much of a request as it can. Returns whether the reply is ready.
    fn advance(&self, request: &mut PendingRequest, may_block: bool) -> bool {
        let (mut rest, mut outcome) = (&request.message[request.done..], Ok(()));
        while !rest.is_empty() && outcome.is_ok() {
            if !may_block && !wire::begins_with_update(rest) && self.target.may_block() {
                request.done = request.message.len() - rest.len();
                return false;
            }
            outcome = wire::execute(&mut rest, &*self.target, &mut request.reply);
        }
        wire::end_reply(&mut request.reply, Message::HEADER, outcome);
        true
    }

    fn drain(&self) {
        let mut backlog = lock(&self.backlog);
        while let Some((origin, request)) = backlog.front_mut() {
            let (origin, mut request) = (*origin, request.take().expect("one thread drains"));
            drop(backlog);
            self.advance(&mut request, true);
            // A link that cannot send has closed, or fails the job at its next poll.
            ok_or_log("sending a reply", self.link.send(origin, 0, request.reply));
            backlog = lock(&self.backlog);
            backlog.pop_front();
        }
    }
}
