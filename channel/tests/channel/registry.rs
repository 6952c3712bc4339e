use std::sync::{Arc, Barrier, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use hal_channel::{Channel, ErrorKind, Receiver, Registry, Report, Step};

use crate::support::*;

/// A registered channel whose producer sends until it blocks.
fn busy(registry: &Registry, name: &str) -> Receiver {
    let (sender, receiver) = channel(name, 1);
    registry.add(sender.channel()).unwrap();
    sender.spawn("producer", |sender| (0..).try_for_each(|n| Ok(sender.send(number(n))?))).unwrap();
    receiver
}

fn names(registry: &Registry) -> Vec<String> {
    registry.channels().iter().map(|channel| channel.name().to_owned()).collect()
}

fn failures(report: &Report) -> Vec<(&str, Step, Option<&str>, ErrorKind)> {
    report
        .failures()
        .iter()
        .map(|f| (f.channel(), f.step(), f.worker(), f.cause().kind()))
        .collect()
}

fn until_stopped(channel: &Channel) {
    until(|| channel.is_stopped());
}

#[test]
fn channels_are_added_found_and_removed_by_name() {
    let registry = Registry::new();
    let (a, b) = (busy(&registry, "a"), busy(&registry, "b"));
    assert_eq!(kind(registry.add(channel("a", 1).0.channel())), ErrorKind::InvalidInput);
    assert_eq!(registry.get("a").as_ref(), Some(a.channel()));
    assert_eq!(registry.remove("b").as_ref(), Some(b.channel()));
    assert_eq!(registry.remove("b"), None);

    assert_eq!(registry.shutdown(LONG).destroyed(), ["a"]);
    assert_eq!([value(b.recv()), value(b.recv())], [0, 1], "a removed channel is left running");
}

#[test]
fn a_channel_is_stopped_then_joined_then_destroyed() {
    let registry = Registry::new();
    let receiver = busy(&registry, "a");
    let (own, (tell, seen)) = (receiver.channel().clone(), mpsc::channel());
    let watch = move || {
        until_stopped(&own);
        tell.send(own.is_destroyed()).unwrap();
        Ok(())
    };
    receiver.channel().spawn("watcher", watch).unwrap();

    registry.shutdown(Duration::MAX).into_result().unwrap();
    assert_eq!(seen.try_recv(), Ok(false));
    assert!(receiver.channel().is_destroyed() && registry.channels().is_empty());
    assert_eq!(kind(receiver.channel().spawn("late", || Ok(()))), ErrorKind::Closed);

    let again = registry.shutdown(Duration::ZERO);
    assert!(again.destroyed().is_empty() && again.failures().is_empty());
}

#[test]
fn a_worker_that_is_blocked_on_a_later_channel_ends() {
    let registry = Registry::new();
    let first = busy(&registry, "first");
    let (sender, _receiver) = channel("second", 1);
    registry.add(sender.channel()).unwrap();
    let second = sender.channel().clone();
    let relay =
        move |first: &Receiver| first.sequence().try_for_each(|batch| Ok(sender.send(batch?)?));
    first.spawn("relay", relay).unwrap();
    until_a_sender_waits(&second);
    registry.shutdown(LONG).into_result().unwrap();
}

#[test]
fn every_panic_is_named_and_spares_no_channel() {
    let registry = Registry::new();
    let receivers = ["a", "b", "c"].map(|name| busy(&registry, name));
    receivers[0].channel().spawn("first", || panic!("one")).unwrap();
    let foreign = thread::Builder::new().name("second".into()).spawn(|| panic!("two"));
    receivers[2].channel().attach(foreign.unwrap());

    let report = registry.shutdown(LONG);
    let mut found = failures(&report);
    found.sort_by_key(|failure| failure.0);
    let panicked = |channel, worker| (channel, Step::Work, Some(worker), ErrorKind::Failed);
    assert_eq!(found, [panicked("a", "first"), panicked("c", "second")]);
    assert_eq!(report.destroyed().len(), 3);
    let summary = error(report.into_result()).to_string();
    assert!(summary.contains("panicked: one") && summary.contains("panicked: two"), "{summary}");
}

#[test]
fn a_late_worker_is_named_and_its_channel_kept_for_the_next_call() {
    let registry = Registry::new();
    let (slow, _receiver) = channel("slow", 1);
    let (quick, _receiver) = channel("quick", 1);
    [&slow, &quick].iter().for_each(|sender| registry.add(sender.channel()).unwrap());
    let ((key, wait), (tell, reserved)) = (latch(), mpsc::channel());
    let fill = move |sender: &hal_channel::Sender| {
        let mut slot = sender.reserve(bytes(1000).layout())?;
        tell.send(()).unwrap();
        wait();
        slot.bytes_mut(0)?.fill(1);
        Ok(slot.send()?)
    };
    slow.spawn("sluggard", fill).unwrap();
    reserved.recv().unwrap();

    let started = Instant::now();
    let report = registry.shutdown(SHORT);
    assert!(started.elapsed() >= SHORT);
    assert_eq!(failures(&report), [("slow", Step::Join, Some("sluggard"), ErrorKind::TimedOut)]);
    assert_eq!(report.destroyed(), ["quick"]);
    assert_eq!(names(&registry), ["slow"]);

    drop(key);
    let report = registry.shutdown(LONG);
    assert_eq!((report.destroyed(), report.failures().len()), (&["slow".to_owned()][..], 0));
}

#[cfg(target_os = "linux")]
#[test]
fn a_thread_local_destructor_cannot_hang_a_shutdown() {
    use std::cell::Cell;

    struct OnExit(Option<Box<dyn FnOnce()>>);
    impl Drop for OnExit {
        fn drop(&mut self) {
            self.0.take().unwrap()();
        }
    }
    thread_local!(static ON_EXIT: Cell<Option<OnExit>> = const { Cell::new(None) });

    let (sender, _receiver) = channel("exit", 1);
    let ((key, wait), (tell, exiting)) = (latch(), mpsc::channel());
    let hang = move || {
        tell.send(()).unwrap();
        wait();
    };
    let work = move || {
        ON_EXIT.set(Some(OnExit(Some(Box::new(hang)))));
        Ok(())
    };
    sender.channel().spawn("logger", work).unwrap();
    exiting.recv().unwrap();
    assert_eq!(kind(sender.channel().shutdown(SHORT).into_result()), ErrorKind::TimedOut);
    drop(key);
    sender.channel().shutdown(LONG).into_result().unwrap();
}

#[test]
fn calls_from_several_threads_destroy_each_channel_once() {
    let registry = Registry::new();
    let receivers = ["a", "b", "c"].map(|name| busy(&registry, name));
    receivers[1].channel().spawn("doomed", || panic!("once")).unwrap();
    let start = Barrier::new(4);
    let call = || {
        start.wait();
        let report = registry.shutdown(LONG);
        assert!(receivers.iter().all(|receiver| receiver.channel().is_destroyed()));
        report
    };
    let reports = thread::scope(|s| [(); 4].map(|()| s.spawn(call)).map(|t| t.join().unwrap()));
    assert_eq!(reports.iter().flat_map(Report::destroyed).count(), 3);
    assert_eq!(reports.iter().flat_map(Report::failures).count(), 1);
}

#[test]
fn workers_can_shut_their_own_registry_down_together() {
    let registry = Registry::new();
    let receivers = ["a", "b", "other"].map(|name| busy(&registry, name));
    let (start, (tell, reports)) = (Arc::new(Barrier::new(2)), mpsc::channel());
    for receiver in &receivers[..2] {
        let (registry, start, tell) = (registry.clone(), start.clone(), tell.clone());
        let name = receiver.channel().name().to_owned();
        let work = move || {
            start.wait();
            tell.send((name, registry.shutdown(Duration::MAX))).unwrap();
            Ok(())
        };
        receiver.channel().spawn("quitter", work).unwrap();
    }
    for _ in 0..2 {
        let (own, report) = reports.recv_timeout(LONG).unwrap();
        assert!(failures(&report).contains(&(&own, Step::Join, Some("quitter"), ErrorKind::InUse)));
    }
    assert!(receivers[2].channel().is_destroyed());
    registry.shutdown(LONG).into_result().unwrap();
    assert!(registry.channels().is_empty());
}

#[test]
fn a_channel_that_is_added_during_a_shutdown_does_not_escape() {
    let registry = Registry::new();
    let mut added = Vec::new();
    let refused = thread::scope(|scope| {
        scope.spawn(|| {
            until(|| registry.channels().len() >= 3);
            registry.shutdown(LONG).into_result().unwrap();
        });
        loop {
            let (sender, receiver) = channel(&added.len().to_string(), 1);
            match registry.add(sender.channel()) {
                Ok(()) => added.push(receiver),
                Err(error) => break (receiver, error),
            }
        }
    });
    assert!(added.iter().all(|receiver| receiver.channel().is_destroyed()));
    assert!(refused.0.channel().is_stopped());
    assert_eq!(refused.1.kind(), ErrorKind::Closed);
}

#[test]
fn any_text_can_name_a_worker() {
    let (sender, _receiver) = channel("names", 1);
    sender.channel().spawn("a\0\"b\n", || panic!("gone")).unwrap();
    assert_eq!(sender.channel().shutdown(LONG).failures()[0].worker(), Some("a\0\"b\n"));
}
