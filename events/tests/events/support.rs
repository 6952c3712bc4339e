//! What the tests share.

use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use hal_events::hal::{Buffer, Command, Device};
use hal_events::{Error, ErrorKind, Graph, Node, Result, Status};

/// Long enough for a loaded machine, and short enough that a hang fails the test.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Makes a test for each back end out of each function that takes a device.
macro_rules! on_every_back_end {
    ($($scenario:ident),+ $(,)?) => {
        on_every_back_end!(@module cpu, with_cpu, $($scenario),+);
        on_every_back_end!(@module opencl, with_opencl, $($scenario),+);
        #[cfg(target_os = "linux")]
        on_every_back_end!(@module fake_cuda, with_cuda, $($scenario),+);
        #[cfg(target_os = "linux")]
        on_every_back_end!(@module fake_ascend, with_ascend, $($scenario),+);
    };
    (@module $module:ident, $with:ident, $($scenario:ident),+) => {
        mod $module {
            $(#[test]
            fn $scenario() -> hal_events::Result<()> {
                crate::support::$with(super::$scenario)
            })+
        }
    };
}

type Scenario = fn(&Device) -> Result<()>;

pub(crate) fn with_cpu(scenario: Scenario) -> Result<()> {
    scenario(&hal_cpu::open(0)?)
}

pub(crate) fn with_opencl(scenario: Scenario) -> Result<()> {
    hal_conformance::or_skip(hal_opencl::open(0)).map_or(Ok(()), |device| scenario(&device))
}

#[cfg(target_os = "linux")]
pub(crate) fn with_cuda(scenario: Scenario) -> Result<()> {
    let driver = fake_cuda::load();
    scenario(&hal_cuda::open(0)?)?;
    assert_eq!(driver.take_violations(), [""; 0]);
    Ok(())
}

#[cfg(target_os = "linux")]
pub(crate) fn with_ascend(scenario: Scenario) -> Result<()> {
    let fake = fake_ascend::Fake::new();
    scenario(&fake.open(0))?;
    fake.assert_clean();
    Ok(())
}

pub(crate) fn graph() -> Graph {
    Graph::builder().workers(2).build().unwrap()
}

pub(crate) fn oops() -> Error {
    Error::new(ErrorKind::Failed, "oops")
}

#[track_caller]
pub(crate) fn outcome(node: &Node) -> Result<()> {
    let outcome = node.wait_timeout(PATIENCE);
    assert!(node.status().is_finished(), "{node:?} hangs");
    outcome
}

#[track_caller]
pub(crate) fn kind(node: &Node) -> ErrorKind {
    outcome(node).expect_err("it should not have succeeded").kind()
}

#[track_caller]
pub(crate) fn path(node: &Node) -> Vec<String> {
    outcome(node).expect_err("it should not have succeeded");
    node.failure().unwrap().path().map(String::from).collect()
}

#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// A task that is running, and that ends with what is sent to it.
pub(crate) fn running_task(graph: &Graph, label: &str) -> (Node, Sender<Result<()>>) {
    let (end, outcome) = channel();
    let node = graph.node().label(label).task(move || outcome.recv().unwrap_or(Ok(())));
    eventually("the task starts", || node.status() == Status::Running);
    (node, end)
}

/// One word of device memory, which shows whether a command ran.
pub(crate) struct Mark(pub(crate) Buffer<u32>);

impl Mark {
    pub(crate) fn new(device: &Device) -> Self {
        Self(device.alloc(1).unwrap())
    }

    pub(crate) fn set(&self) -> Command {
        Command::fill(&self.0, 0x0101_0101).unwrap()
    }

    pub(crate) fn copy_of(&self, other: &Self) -> Command {
        Command::copy(&other.0, &self.0).unwrap()
    }

    #[track_caller]
    pub(crate) fn is_set(&self) -> bool {
        self.0.device().queue().unwrap().read_to_vec(&self.0).unwrap() != [0]
    }
}

/// A command that only calls `call`, which the core keeps for as long as the command.
pub(crate) fn foreign(
    device: &Device,
    call: impl Fn() -> Result<()> + Send + Sync + 'static,
) -> Command {
    // SAFETY: it enqueues nothing and uses no buffer.
    unsafe { Command::foreign(device).bind(move |_| call()) }.unwrap()
}

/// A value for a closure to hold, and a way to see that it has been dropped.
pub(crate) fn token() -> (Arc<()>, Weak<()>) {
    let token = Arc::new(());
    let watch = Arc::downgrade(&token);
    (token, watch)
}

/// Runs a closure when it is dropped.
pub(crate) struct OnDrop<F: FnMut()>(pub(crate) F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
