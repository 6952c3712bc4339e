use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use hal_runtime::lease::{Lessor, Pending, Returned, Spare};
use hal_runtime::{Buffer, Command, Device, ErrorKind};

use crate::support::*;

struct ReturnSender(Sender<Returned>);

impl Lessor for ReturnSender {
    fn give_back(self: Arc<Self>, returned: Returned) {
        _ = self.0.send(returned);
    }
}

/// Lends the whole of one arena, to one tenant at a time.
struct Arena {
    bytes: Buffer<u8>,
    lessor: Arc<ReturnSender>,
    returns: Receiver<Returned>,
}

impl Arena {
    fn new(device: &Device) -> Self {
        let (lessor, returns) = channel();
        Self { bytes: device.alloc(8).unwrap(), lessor: Arc::new(ReturnSender(lessor)), returns }
    }

    fn lend(&self, spare: Spare, after: Pending) -> Buffer<u8> {
        // SAFETY: the tests lend again only what has been returned, with its pending uses.
        unsafe { spare.lend(0, 8, after, self.lessor.clone(), 42) }
    }

    fn lend_first(&self) -> Buffer<u8> {
        self.lend(Spare::new(&self.bytes), Pending::new())
    }

    fn lend_again(&self) -> Buffer<u8> {
        let mut returned = self.returns.try_recv().unwrap();
        let pending = returned.take_pending().collect();
        self.lend(returned.into(), pending)
    }
}

#[test]
fn a_lease_returns_with_its_last_handle_of_any_kind() {
    let arena = Arena::new(&cpu().0);
    let mut head = arena.lend_first();
    let tail = head.split_off(4).unwrap();
    let command = Command::fill(&tail, 1).unwrap();
    let view = head.cast::<u16>().unwrap();
    drop((head, tail, view));
    assert!(arena.returns.try_recv().is_err());
    drop(command);
    assert_eq!(arena.returns.try_iter().map(|returned| returned.tag()).collect::<Vec<_>>(), [42]);
}

#[test]
fn the_next_tenant_follows_what_the_last_left_pending() {
    let (device, reader) = cpu();
    let (writer, arena) = (device.queue().unwrap(), Arena::new(&device));
    let mut head = arena.lend_first();
    writer.fill(&head, 1).unwrap();
    let (tail, seen) = (head.split_off(4).unwrap(), device.alloc::<u8>(4).unwrap());
    let gate = hold(&reader);
    reader.copy(&tail, &seen).unwrap();
    drop((head, tail));

    // A tenant that never uses the memory passes the debt on.
    drop(arena.lend_again());
    let overwritten = writer.fill(&arena.lend_again(), 2).unwrap();
    assert_fails(overwritten.try_wait(), ErrorKind::WouldBlock, "");
    drop(gate);
    overwritten.wait().unwrap();
    assert_eq!(reader.read_to_vec(&seen).unwrap(), [1; 4]);
}

#[test]
fn a_renewed_lease_starts_where_the_last_did_and_follows_its_readers() {
    let (device, reader) = cpu();
    let (other, arena) = (device.queue().unwrap(), Arena::new(&device));
    let (mut head, seen) = (arena.lend_first(), device.alloc::<u8>(4).unwrap());
    other.write(&[1, 2, 3, 4, 5, 6, 7, 8], &head).unwrap().wait().unwrap();
    let (tail, gate) = (head.split_off(4).unwrap(), hold(&reader));
    reader.copy(&tail, &seen).unwrap();
    drop((head, tail));

    let mut returned = arena.returns.try_recv().unwrap();
    assert!(returned.is_idle_except_on(reader.id()) && !returned.is_idle_except_on(other.id()));
    // SAFETY: the arena holds six bytes, and the lease has come back.
    let next = unsafe { Spare::from(returned).renew::<u8>(6, arena.lessor.clone()) };
    let overwritten = other.fill(&next.slice(3..).unwrap(), 9).unwrap();
    assert_fails(overwritten.try_wait(), ErrorKind::WouldBlock, "");
    drop(gate);
    assert_eq!(other.read_to_vec(&next).unwrap(), [1, 2, 3, 9, 9, 9]);
    assert_eq!(other.read_to_vec(&seen).unwrap(), [5, 6, 7, 8]);
}

#[test]
fn a_failure_ends_with_the_lease_even_if_it_comes_later() {
    let (device, queue) = cpu();
    let arena = Arena::new(&device);
    let gate = hold(&queue);
    queue.submit(&failing_write(&arena.lend_first())).unwrap();
    let next = arena.lend_again();
    drop(gate);
    assert_eq!(queue.read_to_vec(&next).unwrap(), [0; 8]);
}

#[test]
fn handles_that_go_at_once_return_the_lease_once() {
    let arena = Arena::new(&cpu().0);
    let mut lease = arena.lend_first();
    for _ in 0..300 {
        let clone = lease.clone();
        let racer = std::thread::spawn(move || drop(clone));
        drop(lease);
        racer.join().unwrap();
        lease = arena.lend_again();
        assert!(arena.returns.try_recv().is_err());
    }
}

#[test]
fn a_watched_part_is_released_only_with_the_last_of_its_own_parts() {
    let mut whole = cpu().0.alloc::<u8>(3).unwrap();
    let (mut middle, (tell, released)) = (whole.split_off(1).unwrap(), channel());
    middle.on_release(move |_| tell.send(()).unwrap()).unwrap();
    let last = middle.split_off(1).unwrap();
    drop(middle);
    assert!(released.try_recv().is_err());
    drop(last);
    released.try_recv().unwrap();
}
