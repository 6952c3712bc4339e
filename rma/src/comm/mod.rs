//! Communicators and their collectives.

mod calls;
mod device;

use std::fmt;
use std::sync::Arc;

use bytemuck::{Pod, cast_slice_mut};
use hal_runtime::{Buffer, Result};

use self::device::{check_room, download, upload};
use crate::combine::Reduction;
use crate::cores;
use crate::element::{Element, Op};
use crate::error::zeroed;
use crate::group::Group;
use crate::transport::device::StagingPool;
use crate::transport::{Collective, Team};

/// A set of ranks that work together, as one of them sees it: MPI's communicator.
///
/// A *collective* must be called by every rank, in the same order, and blocks until all have
/// called it. Clones are the same communicator, and any thread may use one. Dropping never waits.
///
/// # Errors of every collective
/// - `InvalidInput`, on all ranks, if they are in different calls or their arguments do not match.
///   An argument that is bad on one rank fails the call on all.
/// - `Lost`, naming the rank, if one has failed or has left without the call.
/// - `InUse` if another thread of this rank is in a collective of this communicator, or this thread
///   has window memory on loan.
#[derive(Clone)]
pub struct Comm {
    pub(crate) team: Arc<Team>,
    staging: Arc<StagingPool>,
}

impl Comm {
    pub(crate) fn new(team: Team) -> Self {
        Self { team: Arc::new(team), staging: Arc::default() }
    }

    /// The ranks of a communicator of the program's own MPI, which is then neither initialised nor
    /// finalised here. It is collective, and the communicator is duplicated.
    ///
    /// Below `MPI_THREAD_MULTIPLE` there is no progress thread (see [`progress`](Self::progress)),
    /// and only the thread that first handed MPI in can make calls that reach other machines. Once
    /// the program has finalised MPI, calls fail with `Closed`.
    ///
    /// # Errors
    /// `Unavailable` unless MPI is initialised or if another MPI's launcher started the program,
    /// `InvalidInput` for an inter-communicator, `InUse` within a loan, and MPI's errors.
    #[cfg(feature = "mpi")]
    pub fn from_mpi(comm: &impl mpi::traits::Communicator) -> Result<Self> {
        crate::borrowing::refuse_in_loan()?;
        crate::transport::mpi::start(false)?;
        crate::bootstrap::mpi::join(comm).map(Self::new)
    }

    /// The caller's number, below [`size`](Self::size).
    pub fn rank(&self) -> usize {
        self.team.rank()
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.team.size()
    }

    /// Its ranks, in order.
    pub fn group(&self) -> Group {
        self.team.roster.group.clone()
    }

    /// How many threads this rank can keep busy: the cores that it is bound to, or its share of those
    /// that the job's ranks on its machine have in common. Exact once a collective has returned.
    pub fn cores(&self) -> usize {
        let machine = self.team.endpoint.machine();
        machine.cores().div_ceil(machine.size).min(cores::allowed().len()).max(1)
    }

    /// Waits for all ranks.
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    pub fn barrier(&self) -> Result<()> {
        Collective::run(&self.team, |all| all.agree("barrier", &[], Ok(())))
    }

    /// Copies `root`'s data over everyone else's, which must be as long.
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    pub fn broadcast<T: Pod>(&self, data: &mut [T], root: usize) -> Result<()> {
        Collective::run(&self.team, |all| calls::broadcast(all, data, root))
    }

    /// Every rank's value, in rank order.
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    pub fn all_gather<T: Pod>(&self, value: T) -> Result<Vec<T>> {
        Collective::run(&self.team, |all| calls::all_gather_equal(all, &[value]))
    }

    /// Every rank's slice, in rank order. Their lengths may differ.
    ///
    /// # Errors
    /// `OutOfMemory`, and those of [every collective](Self#errors-of-every-collective).
    pub fn all_gather_slices<T: Pod>(&self, data: &[T]) -> Result<Vec<Vec<T>>> {
        Collective::run(&self.team, |all| calls::all_gather_slices(all, data))
    }

    /// Cuts `data` into a block for each rank and sends it there. Returns the blocks that this rank
    /// was sent, in rank order.
    ///
    /// # Errors
    /// `InvalidInput` unless the blocks come out equal, `OutOfMemory`, and those of
    /// [every collective](Self#errors-of-every-collective).
    pub fn all_to_all<T: Pod>(&self, data: &[T]) -> Result<Vec<T>> {
        Collective::run(&self.team, |all| calls::all_to_all(all, data))
    }

    /// Replaces each element with `op` over that element of every rank. All get the same bits.
    ///
    /// # Errors
    /// `InvalidInput` if `op` cannot reduce `T`, and those of
    /// [every collective](Self#errors-of-every-collective).
    pub fn all_reduce<T: Element>(&self, data: &mut [T], op: Op) -> Result<()> {
        Collective::run(&self.team, |all| calls::all_reduce(all, data, op))
    }

    /// Like [`all_reduce`](Self::all_reduce), but only `root` gets the result.
    ///
    /// # Errors
    /// As [`all_reduce`](Self::all_reduce).
    pub fn reduce<T: Element>(&self, data: &[T], op: Op, root: usize) -> Result<Option<Vec<T>>> {
        let (how, mut result) = (Reduction { kind: T::KIND, op }, data.to_vec());
        let arguments = [data.len(), T::KIND as usize, op as usize, root];
        let checked = how.check().and(self.team.check_rank(root));
        Collective::run(&self.team, |all| {
            all.agree_and_reduce("reduce", &arguments, checked, cast_slice_mut(&mut result), how)
        })?;
        Ok((self.rank() == root).then_some(result))
    }

    /// Like [`all_reduce`](Self::all_reduce), but the result is cut into a block for each rank, and
    /// each gets its own.
    ///
    /// # Errors
    /// As [`all_reduce`](Self::all_reduce) and [`all_to_all`](Self::all_to_all).
    pub fn reduce_scatter<T: Element>(&self, data: &[T], op: Op) -> Result<Vec<T>> {
        Collective::run(&self.team, |all| calls::reduce_scatter(all, data, op))
    }

    /// Replaces each element with `op` over that element of the ranks up to and including this one.
    ///
    /// # Errors
    /// `OutOfMemory`, and as [`all_reduce`](Self::all_reduce).
    pub fn scan<T: Element>(&self, data: &mut [T], op: Op) -> Result<()> {
        Collective::run(&self.team, |all| calls::scan(all, data, op))
    }

    /// A new communicator of the ranks that give the same `color`, ordered by `key` and then by
    /// their rank here.
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    pub fn split(&self, color: usize, key: usize) -> Result<Self> {
        self.split_as("split", color, key)
    }

    /// A new communicator of the ranks on the caller's machine, which can have a
    /// [shared window](crate::Window::shared).
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    pub fn split_by_machine(&self) -> Result<Self> {
        self.split_as("split_by_machine", self.team.roster.machine(), 0)
    }

    /// Lets other ranks' operations on this one go ahead. It does not block, and is needed only
    /// between machines without the progress thread, by a rank that goes long without another call.
    ///
    /// # Errors
    /// `Lost` if a rank has failed.
    pub fn progress(&self) -> Result<()> {
        // Many messages may be waiting, but a steady stream must not hold the caller.
        const MOST_POLLS: usize = 1000;
        let waiter = self.team.waiter();
        // MPI may need one poll to notice a message and another to deliver it.
        _ = (0..MOST_POLLS).all(|_| waiter.poll() || waiter.poll());
        self.team.endpoint.check()
    }

    /// Starts or stops the thread that serves other machines' operations while this rank is busy or
    /// asleep. A process has one, by default where MPI allows. A job on one machine needs none.
    ///
    /// # Errors
    /// `Unsupported` for starting it, if the program initialised MPI below `MPI_THREAD_MULTIPLE`.
    pub fn set_progress_thread(&self, enabled: bool) -> Result<()> {
        self.team.waiter().progress.map_or(Ok(()), |mpi| mpi.set_thread(enabled))
    }

    fn split_as(&self, call: &str, color: usize, key: usize) -> Result<Self> {
        Collective::run(&self.team, |all| {
            all.agree(call, &[], Ok(()))?;
            let choices = all.gather([color, key])?;
            let mut ranks: Vec<_> =
                (0..self.size()).filter(|at| choices[*at][0] == color).collect();
            ranks.sort_by_key(|rank| choices[*rank][1]);
            all.split(&ranks).map(Self::new)
        })
    }
}

/// # Collectives on device buffers
/// These are ordered with the commands that use their buffers, on every queue: they follow those
/// already submitted, and are complete for those submitted afterwards. Data is staged through the
/// host. Every rank must use this form of the call, on any device.
///
/// ## Errors
/// Those of the call on slices. A device's error on one rank fails the call on all.
#[allow(clippy::missing_errors_doc, reason = "given once, above")]
impl Comm {
    /// [`broadcast`](Self::broadcast), in place.
    pub fn broadcast_on_device<T: Pod>(&self, data: &Buffer<T>, root: usize) -> Result<()> {
        let is_root = self.rank() == root;
        let input = if is_root { download(&self.staging, data) } else { zeroed(data.len()) };
        self.staged(input, (!is_root).then_some(data), |all, mut input| {
            calls::broadcast(all, &mut input, root).map(|()| input)
        })
    }

    /// [`all_reduce`](Self::all_reduce), in place.
    pub fn all_reduce_on_device<T: Element>(&self, data: &Buffer<T>, op: Op) -> Result<()> {
        self.staged(download(&self.staging, data), Some(data), |all, mut input| {
            calls::all_reduce(all, &mut input, op).map(|()| input)
        })
    }

    /// [`scan`](Self::scan), in place.
    pub fn scan_on_device<T: Element>(&self, data: &Buffer<T>, op: Op) -> Result<()> {
        self.staged(download(&self.staging, data), Some(data), |all, mut input| {
            calls::scan(all, &mut input, op).map(|()| input)
        })
    }

    /// Fills `into` with every rank's `data` in rank order. All are equally long.
    pub fn all_gather_on_device<T: Pod>(&self, data: &Buffer<T>, into: &Buffer<T>) -> Result<()> {
        let input = check_room(into, data.len().saturating_mul(self.size()))
            .and(download(&self.staging, data));
        self.staged(input, Some(into), |all, input| calls::all_gather_equal(all, &input))
    }

    /// [`all_to_all`](Self::all_to_all), from `data` to `into`, which is as long.
    pub fn all_to_all_on_device<T: Pod>(&self, data: &Buffer<T>, into: &Buffer<T>) -> Result<()> {
        let input = check_room(into, data.len()).and(download(&self.staging, data));
        self.staged(input, Some(into), |all, input| calls::all_to_all(all, &input))
    }

    /// [`reduce_scatter`](Self::reduce_scatter), from `data` to `into`, which holds one block.
    pub fn reduce_scatter_on_device<T: Element>(
        &self,
        data: &Buffer<T>,
        into: &Buffer<T>,
        op: Op,
    ) -> Result<()> {
        let input = check_room(into, data.len() / self.size()).and(download(&self.staging, data));
        self.staged(input, Some(into), |all, input| calls::reduce_scatter(all, &input, op))
    }

    /// Runs `call` on the `input` from this rank's device, and writes its result to `output`.
    fn staged<T: Pod>(
        &self,
        input: Result<Vec<T>>,
        output: Option<&Buffer<T>>,
        call: impl FnOnce(&mut Collective<'_>, Vec<T>) -> Result<Vec<T>>,
    ) -> Result<()> {
        Collective::run(&self.team, |all| {
            let input = all.agree("the same collective on a device", &[], input)?;
            let result = call(all, input)?;
            all.all_succeed(output.map_or(Ok(()), |output| upload(&self.staging, &result, output)))
        })
    }
}

impl fmt::Debug for Comm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Comm(rank {} of {})", self.rank(), self.size())
    }
}
