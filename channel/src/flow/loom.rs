//! Models of the queue under every interleaving. A lost wake-up shows as a deadlock.
//!
//!     RUSTFLAGS="--cfg loom" cargo test -p hal-channel --release --lib loom

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;

use hal_runtime::wait::block_on;
use loom::thread::{self, JoinHandle};

use super::{Flow, Request, Room};
use crate::load::Load;
use crate::wait::now;
use crate::{ErrorKind, Result};

type Numbers = Flow<usize>;

fn model(items: usize, body: fn(&Arc<Numbers>)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(2);
    builder.max_branches = 10_000;
    builder
        .check(move || body(&Arc::new(Flow::new("model".into(), Load { items, bytes: 10 }, None))));
}

fn spawn<T: 'static>(flow: &Arc<Numbers>, body: fn(&Numbers) -> T) -> JoinHandle<T> {
    let flow = flow.clone();
    thread::spawn(move || body(&flow))
}

/// Sends a number that weighs as many bytes.
fn send(flow: &Numbers, number: usize) -> Result<()> {
    block_on(Room::reserve(flow, Request { bytes: number, ..Request::default() }))?.send(number)
}

fn receive(flow: &Numbers) -> Result<Option<usize>> {
    block_on(flow.next())
}

#[test]
fn two_senders_get_through_one_place() {
    model(1, |flow| {
        let senders = [spawn(flow, |flow| send(flow, 1)), spawn(flow, |flow| send(flow, 2))];
        let received = [(); 2].map(|()| receive(flow).unwrap().unwrap());
        assert!(received == [1, 2] || received == [2, 1]);
        senders.into_iter().for_each(|sender| sender.join().unwrap().unwrap());
    });
}

#[test]
fn a_send_that_races_a_close_is_received_exactly_if_it_succeeds() {
    model(1, |flow| {
        let (sender, receiver) = (spawn(flow, |flow| send(flow, 1)), spawn(flow, receive));
        flow.close();
        let was_sent = sender.join().unwrap().is_ok();
        assert_eq!(receiver.join().unwrap().unwrap(), was_sent.then_some(1));
    });
}

#[test]
fn a_stop_ends_a_sender_and_a_receiver_and_accounts_for_every_item() {
    model(1, |flow| {
        let sender =
            spawn(flow, |flow| (0..).take_while(|_| send(flow, 1).is_ok()).take(2).count());
        let receiver = spawn(flow, |flow| receive(flow).is_ok());
        flow.stop(ErrorKind::Closed.into());
        let (sent, received) = (sender.join().unwrap() as u64, receiver.join().unwrap());
        let stats = flow.stats();
        assert_eq!((stats.sent, stats.received), (sent, received.into()));
        assert_eq!((stats.depth, stats.discarded), (0, sent - stats.received));
    });
}

#[test]
fn a_close_ends_a_wait_for_memory() {
    model(1, |flow| {
        let sender = spawn(flow, |flow| block_on(flow.while_open(pin!(pending::<Result<()>>()))));
        flow.close();
        assert_eq!(sender.join().unwrap().unwrap_err().kind(), ErrorKind::Closed);
    });
}

#[test]
fn a_sender_that_leaves_the_line_wakes_the_one_behind() {
    model(3, |flow| {
        send(flow, 5).unwrap();
        let small = spawn(flow, |flow| send(flow, 1));
        assert_eq!(
            now(Room::reserve(flow, Request { bytes: 10, ..Request::default() }))
                .err()
                .unwrap()
                .kind(),
            ErrorKind::WouldBlock
        );
        small.join().unwrap().unwrap();
    });
}
