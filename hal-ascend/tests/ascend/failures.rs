//! Faults on the device, and calls that fail.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use fake_ascend::{Config, Fake, Fault};
use hal_ascend::Histogram;
use hal_runtime::{Device, ErrorKind, Event, Grid, Place, Result};

use crate::channels::{batch, open};
use crate::kernels::{add, load};
use crate::support::{INTERNAL_ERROR, expect_error};
use crate::user::{User, pointer};

fn await_event(event: &Event) -> Result<()> {
    struct Unpark(thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = pin!(event.wait_async());
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(outcome) => return outcome,
            Poll::Pending => thread::park(),
        }
    }
}

#[test]
fn after_a_kernel_fault_every_waiter_and_future_gets_the_error() {
    for fake in [Fake::new(), Fake::old()] {
        fake.define_kernel("crash", |_| Err(Fault));
        let (device, bystander) = (fake.open(0), fake.open(0));
        let [first, second] = [(); 2].map(|()| device.queue().unwrap());
        let buffer = device.alloc::<u8>(64).unwrap();
        let kernel = load(&fake, &device).unwrap().kernel("crash").unwrap();
        // SAFETY: the kernel touches nothing.
        let crash = unsafe { kernel.launch(Grid::linear(1, 1)).write(&buffer).bind() }.unwrap();

        fake.pause();
        let events = [first.submit(&crash), first.fill(&buffer, 1), second.fill(&buffer, 2)];
        let events = events.map(Result::unwrap);
        let lost =
            |outcome| expect_error(outcome, ErrorKind::Lost, &["ACL_ERROR_RT_AICORE_EXCEPTION"]);
        thread::scope(|scope| {
            for event in &events {
                scope.spawn(|| lost(event.wait()));
                scope.spawn(|| lost(await_event(event)));
            }
            fake.await_calls("aclrtSynchronizeEventWithTimeout", 3);
            fake.resume();
        });
        assert_eq!(lost(events[0].try_wait()).vendor_code(), Some(507_015));
        lost(first.fill(&buffer, 3).map(drop));
        lost(device.alloc::<u8>(1).map(drop));
        assert!(buffer.is_lost());

        bystander.queue().unwrap().finish().unwrap();
    }
}

#[test]
fn an_adopted_stream_stuck_behind_a_fault_does_not_hang_its_waiter() {
    let fake = Fake::new();
    let (device, user) = (fake.open(0), User(&fake));
    let (ours, buffer) = (device.queue().unwrap(), device.alloc::<u8>(1).unwrap());
    user.make("aclrtCreateContext", &[0]);
    let stream = pointer(user.make("aclrtCreateStream", &[]));
    // SAFETY: the stream is the current context's, and neither is ever destroyed.
    let theirs = unsafe { hal_ascend::adopt_queue(&device, stream, ()) }.unwrap();

    fake.pause();
    fake.fault_next_task();
    drop(ours.fill(&buffer, 1).unwrap());
    let stuck = theirs.fill(&buffer, 2).unwrap();
    fake.resume();
    expect_error(stuck.wait(), ErrorKind::Lost, &["AICORE_EXCEPTION"]);
}

#[test]
fn a_size_that_the_driver_calls_invalid_is_out_of_memory() {
    let fake = Fake::new();
    (0..2).for_each(|_| fake.fail_next("aclrtMallocHost", 107_000));
    let refused = fake.open(0).alloc_in::<u8>(Place::Pinned, 1 << 50);
    expect_error(refused, ErrorKind::OutOfMemory, &["1125899906842624 bytes"]);
}

#[test]
fn a_queue_without_events_is_drained_instead() {
    let fake = Fake::new();
    let device = fake.open(0);
    let (queue, buffer) = (device.queue().unwrap(), device.alloc::<u8>(2).unwrap());
    fake.fail_next("aclrtRecordEvent", 207_007);
    queue.fill(&buffer, 5).unwrap().wait().unwrap();
    assert_eq!(
        (fake.calls("aclrtSynchronizeStream"), queue.read_to_vec(&buffer).unwrap()),
        (1, vec![5, 5])
    );

    fake.fail_next("aclrtRecordEvent", 207_007);
    fake.fail_next("aclrtSynchronizeStream", INTERNAL_ERROR);
    expect_error(queue.finish(), ErrorKind::Lost, &["aclrtSynchronizeStream"]);
}

#[test]
fn a_lost_device_is_dropped_without_waiting_and_keeps_what_it_may_still_use() {
    let fake = Fake::old();
    let device = fake.open(0);
    let (queue, words) = (device.queue().unwrap(), device.alloc::<u32>(1).unwrap());
    let kernel = load(&fake, &device).unwrap().kernel("add").unwrap();
    fake.pause();
    let event = queue.submit(&add(&kernel, &words, 1).unwrap()).unwrap();
    fake.fail_next("aclrtSynchronizeEventWithTimeout", INTERNAL_ERROR);
    expect_error(event.wait(), ErrorKind::Lost, &["aclrtSynchronizeEventWithTimeout"]);

    drop((device, queue, words, kernel, event));
    let kept = fake.leaks();
    assert_eq!((kept.device_allocations, kept.binaries, kept.streams), (3, 1, 1));
}

/// Uses every function of the binding, and checks whatever it reads.
fn use_everything(fake: &Fake, device: &Device) -> Result<()> {
    // From a new thread, which has no context yet.
    thread::scope(|scope| scope.spawn(|| device.memory_info()).join().unwrap())?;
    let (queue, timed) = (device.queue()?, device.timed_queue()?);
    let (words, pinned) = (device.upload(&[1_u32; 20])?, device.alloc_in::<u32>(Place::Pinned, 3)?);
    let kernel = load(fake, device)?.kernel("add")?;
    let events = [
        queue.fill(&words.slice(..2)?, 0)?,
        queue.write(&[5], &words.slice(1..2)?)?,
        timed.submit(&add(&kernel, &words, 1)?)?,
        queue.copy(&words.slice(..3)?, &words.slice(17..)?)?,
        queue.fill(&pinned, 0)?,
        queue.copy(&words.slice(17..)?, &pinned)?,
    ];
    events.iter().try_for_each(Event::wait)?;
    assert_eq!(*pinned.map()?, [1, 6, 2]);
    events[2].duration()?;

    let histogram = Histogram::new(device)?;
    let (counts, workspace) =
        (device.alloc(256)?, device.alloc(histogram.workspace_bytes(20, 4)?)?);
    queue.submit(&histogram.command(&words.cast()?, 4, &counts, &workspace)?)?;
    assert_eq!(queue.read_to_vec(&counts)?[..7], [0, 2, 16, 0, 0, 0, 2]);

    let mut channel = open(device, "c", Some(2))?;
    channel.send(&batch(), None)?;
    assert_eq!((channel.depth()?, channel.receive(None)?), (1, batch()));
    channel.stop()?;
    channel.destroy()
}

/// The failures that need not reach the caller: a release or a change of context in a destructor,
/// which has nobody to tell, an event, whose stream is drained instead, a question about peers, and
/// a timing, which two threads may ask for at once when only one answer is used.
fn may_pass_unreported(function: &str) -> bool {
    let words = ["Destroy", "Free", "UnLoad", "Repeatable", "CurrentContext", "SynchronizeStream"];
    words.iter().any(|word| function.contains(word))
        || function == "aclrtEventElapsedTime"
        || ["aclrtCreateEventExWithFlag", "aclrtRecordEvent", "aclrtDeviceCanAccessPeer"]
            .contains(&function)
}

/// Whether these are called at all depends on how soon the streams finish.
const WAITS: [&str; 2] = ["aclrtQueryEventStatus", "aclrtSynchronizeEventWithTimeout"];

fn open_and_use_everything(fake: &Fake) -> Result<()> {
    let device = fake.load()?.open(0)?;
    let outcome = use_everything(fake, &device);
    // Work may still be queued, and a loss must be known before the leaks are counted.
    let limit = Instant::now() + Duration::from_secs(10);
    while device.check().is_ok() && fake.leaks().streams > 0 && Instant::now() < limit {
        thread::yield_now();
    }
    device.queue().and_then(|queue| queue.finish()).and(outcome)
}

/// Fails each function's first call, then its second, and so on. Returns the functions.
fn fail_each_call(api_minor: i32) -> Vec<&'static str> {
    let config = Config { api_minor, histc_workspace: 64, ..Config::default() };
    let mut fake = Fake::with(config.clone());
    open_and_use_everything(&fake).unwrap();
    fake.assert_clean();
    let functions = fake.called_functions();
    for &function in &functions {
        for skip in 0.. {
            fake.fail_after(function, skip, INTERNAL_ERROR);
            let outcome = open_and_use_everything(&fake);
            let is_lost = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Lost);
            // What a lost device may still use is kept, and with it the context.
            if !is_lost {
                fake.assert_clean();
            }
            if fake.stop_failing().is_empty() {
                outcome.unwrap();
                assert!(skip > 0 || WAITS.contains(&function), "{function} never failed");
                break;
            }
            assert!(outcome.is_err() || may_pass_unreported(function), "{function}, call {skip}");
            if is_lost {
                fake = Fake::with(config.clone());
            }
        }
    }
    functions
}

#[test]
fn each_call_can_fail_under_cann_9() {
    assert!(fail_each_call(17).contains(&"aclrtLaunchKernelWithHostArgs"));
}

#[test]
fn each_call_can_fail_under_cann_8_1() {
    assert!(fail_each_call(13).contains(&"aclrtLaunchKernel"));
}
