//! Seeded rounds of start, send and shutdown at a random moment, under injected faults.
//!
//! It counts the threads and the heap of its whole process, so it is a program of its own.
//! `XPUHAL_ROUNDS=FIRST..END` runs other seeds than the first 10,000.
#![cfg(target_os = "linux")]

use std::io::Write;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{panic, thread};

use fake_ascend::Fake;
use fastrand::Rng;
use hal_channel::{Channel, ChannelBuilder, Error, ErrorKind, Item, Receiver, Registry, Report};
use hal_channel::{Result, Sender, Step, Tensor};
use hal_conformance::{CountingHeap, Faulty, Operation};
use hal_runtime::{Device, Place};

const LONG: Duration = Duration::from_secs(60);
const PRODUCERS: usize = 2;
/// What tables and queues may keep as spare capacity. It is under a byte for each round.
const HEAP_SLACK: usize = 8192;

#[global_allocator]
static HEAP: CountingHeap = CountingHeap;

/// For each producer, the numbers of its batches.
type Ledger = Arc<Mutex<[Vec<usize>; PRODUCERS]>>;

struct Bench {
    faulty: Faulty,
    fake: Fake,
    npu: Device,
}

/// Sends numbered batches, and notes those that the channel accepted. Their shape says which they
/// are, so that a batch whose copy fails still counts.
fn produce(sender: &Sender, own: usize, mut random: Rng, sent: &Ledger) -> Result<()> {
    for number in 1..random.usize(1..10) {
        let tensor = Tensor::new(&[own + 1, number], vec![number as u8; (own + 1) * number])?;
        let outcome = match random.u8(..20) {
            // This skips the panic hook, which would print and keep the text.
            0 => panic::resume_unwind(Box::new("injected")),
            1 => return Err(Error::new(ErrorKind::Failed, "injected")),
            2 => sender.end_sequence().and_then(|()| Ok(sender.send(tensor)?)),
            3..6 => sender.try_send(tensor).map_err(Error::from),
            6..12 => sender.reserve(tensor.layout()).and_then(|mut slot| {
                slot.bytes_mut(0)?.fill(number as u8);
                Ok(slot.send()?)
            }),
            _ => sender.send(tensor).map_err(Error::from),
        };
        match outcome {
            Ok(()) => sent.lock().unwrap()[own].push(number),
            Err(error) if error.kind() == ErrorKind::Closed => return Err(error),
            Err(error) => assert_expected(&error),
        }
    }
    Ok(())
}

fn assert_expected(error: &Error) {
    let is_plain = matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Closed);
    let is_injected = error.to_string().contains("injected") || error.vendor_code().is_some();
    assert!(is_plain || is_injected, "{error:?}");
}

fn consume(receiver: &Receiver, received: &Ledger) -> Result<()> {
    for item in receiver {
        let batch = match item.map(Item::into_batch).inspect_err(assert_expected) {
            Ok(Some(batch)) => batch,
            Ok(None) | Err(_) => continue,
        };
        let (&[rows, number], buffer) = (batch[0].shape(), batch[0].byte_buffer()?) else {
            panic!()
        };
        received.lock().unwrap()[rows - 1].push(number);
        if buffer.place() == Place::Pinned {
            assert!(buffer.map()?.iter().all(|&byte| usize::from(byte) == number));
        }
    }
    Ok(())
}

impl Bench {
    fn round(&self, seed: u64) {
        let (mut random, registry) = (Rng::with_seed(seed), Registry::new());
        let _unread = self.start_blocked_producer(&mut random, &registry);
        self.inject_faults(&mut random);
        let (channel, sent, received) = self.start_stream(&mut random, &registry);

        let (moment, mut backoff) = (random.u64(..12), hal_runtime::wait::Backoff::new());
        while channel.stats().sent < moment && !channel.is_closed() {
            backoff.snooze();
        }
        let is_orderly = random.bool();
        if is_orderly {
            channel.close();
            channel.flush().unwrap();
        }
        let reports = shut_down(&mut random, &registry, &channel);
        self.faulty.clear();
        self.fake.stop_failing();

        assert_eq!(reports.iter().flat_map(Report::destroyed).count(), 2);
        let failures = reports.iter().flat_map(Report::failures);
        failures.filter(|f| f.step() != Step::Join).for_each(|f| assert_expected(f.cause()));
        for (sent, received) in sent.lock().unwrap().iter().zip(&*received.lock().unwrap()) {
            assert!(sent.starts_with(received), "sent {sent:?}, received {received:?}");
            assert!(!is_orderly || sent == received, "sent {sent:?}, received {received:?}");
        }
        let stats = channel.stats();
        assert_eq!(stats.sent, stats.received + stats.discarded);
    }

    /// A channel that nobody reads, on the device or on the NPU.
    fn start_blocked_producer(&self, random: &mut Rng, registry: &Registry) -> Option<Receiver> {
        let builder = Channel::builder("blocked").capacity(2);
        let (sender, receiver) = if random.u8(..8) == 0 {
            (builder.native_sender(&self.npu).unwrap(), None)
        } else {
            builder.upload(self.faulty.device()).map(|(s, r)| (s, Some(r))).unwrap()
        };
        registry.add(sender.channel()).unwrap();
        let flood = |sender: &Sender| loop {
            sender.send(Tensor::new(&[1], &[0u8])?)?;
        };
        sender.spawn("flood", flood).unwrap();
        receiver
    }

    fn start_stream(&self, random: &mut Rng, registry: &Registry) -> (Channel, Ledger, Ledger) {
        let builder =
            Channel::builder("stream").capacity(random.usize(1..4)).max_bytes(random.usize(18..40));
        let build =
            if random.u8(..4) == 0 { ChannelBuilder::download } else { ChannelBuilder::upload };
        let (sender, receiver) = build(builder, self.faulty.device()).unwrap();
        let (channel, sent, received) =
            (sender.channel().clone(), Ledger::default(), Ledger::default());
        registry.add(&channel).unwrap();
        for own in 0..PRODUCERS {
            let (random, sent) = (random.fork(), sent.clone());
            let work = move |sender: &Sender| produce(sender, own, random, &sent);
            sender.clone().spawn("producer", work).unwrap();
        }
        let ledger = received.clone();
        receiver.spawn("consumer", move |receiver| consume(receiver, &ledger)).unwrap();
        (channel, sent, received)
    }

    fn inject_faults(&self, random: &mut Rng) {
        use Operation::{Alloc, AllocPinned, Copy, Submit};
        for operation in [Alloc, AllocPinned, Submit, Copy] {
            if random.u8(..4) == 0 {
                self.faulty.on(operation).skip(random.u64(..4)).times(random.u64(1..6)).fail();
            }
        }
        for call in ["acltdtSendTensor", "acltdtStopChannel", "acltdtDestroyChannel"] {
            if random.u8(..3) == 0 {
                self.fake.fail_next(call, 507_000);
            }
        }
    }

    /// Waits for the queues' own threads to end and their memory to go, and measures the heap.
    fn settle(&self, most_threads: usize) -> usize {
        let started = Instant::now();
        let is_freed = |place| self.faulty.usage(place).live_allocations == 0;
        while threads() > most_threads || !is_freed(Place::Device) || !is_freed(Place::Pinned) {
            assert!(started.elapsed() < LONG, "{} threads, or memory, are left", threads());
            thread::sleep(Duration::from_millis(5));
        }
        HEAP.live_bytes()
    }
}

/// Shuts down from this thread and perhaps from another too, until everything is destroyed.
fn shut_down(random: &mut Rng, registry: &Registry, channel: &Channel) -> Vec<Report> {
    let (tell, reports) = mpsc::channel();
    let own = registry.clone();
    let call = move || Ok(_ = tell.send(own.shutdown(Duration::MAX)));
    match random.u8(..4) {
        0 => _ = channel.spawn("quitter", call),
        1 => _ = thread::spawn(call),
        _ => drop(call),
    }
    let first = registry.shutdown(if random.bool() { Duration::ZERO } else { Duration::MAX });
    let mut reports = Vec::from_iter(reports.into_iter().chain([first]));
    // The first of these may meet an injected failure to destroy.
    reports.extend([(); 2].map(|()| registry.shutdown(Duration::MAX)));
    assert!(registry.channels().is_empty());
    reports
}

fn threads() -> usize {
    std::fs::read_dir("/proc/self/task").unwrap().count()
}

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("XPUHAL_ROUNDS") else { return 0..10_000 };
    let (first, end) = range.split_once("..").expect("XPUHAL_ROUNDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

/// Ends the process if one round takes very long, and names its seed.
fn start_watchdog() -> Arc<AtomicU64> {
    let seed = Arc::new(AtomicU64::new(0));
    let watched = seed.clone();
    thread::spawn(move || {
        loop {
            let before = watched.load(Relaxed);
            thread::sleep(2 * LONG);
            if watched.load(Relaxed) == before {
                // The test harness would hold back what `eprintln` writes.
                _ = writeln!(std::io::stderr(), "seed {before} hangs");
                std::process::exit(1);
            }
        }
    });
    seed
}

#[test]
fn rounds_neither_hang_nor_leak_nor_lose_an_item() {
    let (fake, progress) = (Fake::new(), start_watchdog());
    let bench = Bench { faulty: Faulty::new(hal_cpu::open(0).unwrap()), npu: fake.open(0), fake };
    let run = |seeds: Range<u64>| {
        for seed in seeds {
            progress.store(seed, Relaxed);
            let round = panic::catch_unwind(panic::AssertUnwindSafe(|| bench.round(seed)));
            assert!(round.is_ok(), "seed {seed} failed");
        }
    };

    let idle_threads = threads();
    // These load what is loaded only once.
    run(u64::MAX - 100..u64::MAX);
    let heap_before = bench.settle(idle_threads);
    run(seeds());
    let heap_after = bench.settle(idle_threads);
    assert!(heap_after < heap_before + HEAP_SLACK, "{heap_before} bytes grew to {heap_after}");

    let Bench { fake, npu, .. } = bench;
    drop(npu);
    fake.assert_clean();
}
