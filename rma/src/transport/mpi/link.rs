//! A job's messages, on one communicator with one tag.
//!
//! MPI wants every message received before it ends. So once a rank has left the job, it joins the
//! others in summing the messages sent and received, again and again. The link closes when two sums
//! in a row show the same number of both (Mattern's four counters).

use std::ffi::c_int;
use std::mem::{self, ManuallyDrop, MaybeUninit};
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex};
use std::{env, fs};

use hal_runtime::{Result, ok_or_log};

use super::communicator::Communicator;
use super::library::{self, MpiGuard, enter};
use super::sys::{self, MPI_Request, SendHandle, call, output};
use super::window::MpiWindow;
use crate::error::{error, invalid, lock};
use crate::transport::net::{Link, Message, OneSided, Received, WindowMemory};

/// Over TCP, this version's `MPI_Finalize` asks each peer for an acknowledgement, and stops giving
/// them once it has its own. It hangs where only one of a pair has sent anything, or a rank answers
/// while still in an earlier call.
pub(super) static IS_MPICH_4_0: LazyLock<bool> =
    LazyLock::new(|| sys::version_has(&["MPICH", "4.0"]));

pub(super) struct MpiLink {
    comm: Communicator,
    is_closing: AtomicBool,
    /// Leaked unless it is idle, since MPI cannot be made to let go of its memory.
    traffic: Mutex<ManuallyDrop<Traffic>>,
}

/// The messages in flight, and how near the link is to closing.
#[derive(Default)]
struct Traffic {
    /// Oldest first.
    transfers: Vec<Transfer>,
    /// How many messages this rank has sent, and how many it has received.
    counts: [i64; 2],
    count_round: Option<CountRound>,
    /// All ranks' counts, as the last round summed them.
    last_totals: Option<[i64; 2]>,
    is_closed: bool,
}

struct Transfer {
    peer: usize,
    is_send: bool,
    /// What [`Link::in_flight`] counts it under. A receive has a label only if it writes the caller's
    /// own memory.
    label: Option<u64>,
    message: Message,
    /// The caller's own memory, if that is sent instead of `message`.
    borrowed: Option<Borrowed>,
    stage: Stage,
}

/// A start and a length.
type Borrowed = SendHandle<(*const u8, usize)>;

enum Stage {
    /// Sent by a thread that may not call MPI.
    Queued,
    Begun(SendHandle<MPI_Request>),
    Complete,
}

/// One sum of all ranks' counts, under way.
struct CountRound {
    request: SendHandle<MPI_Request>,
    /// This rank's counts, and the place for the totals.
    buffers: Box<[[i64; 2]; 2]>,
}

impl MpiLink {
    pub(super) fn new(comm: Communicator) -> Self {
        let (is_closing, traffic) = Default::default();
        Self { comm, is_closing, traffic }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closing.load(Relaxed) && lock(&self.traffic).is_closed
    }

    fn enqueue<const N: usize>(
        &self,
        peer: usize,
        label: u64,
        messages: [(Message, Option<Borrowed>); N],
    ) -> Result<()> {
        let mpi = library::is_allowed_thread().then(enter).transpose()?;
        let mut traffic = lock(&self.traffic);
        if traffic.is_closed {
            return Err(error!(Closed, "the MPI job has ended"));
        }
        for (message, borrowed) in messages {
            let (is_send, label, stage) = (true, Some(label), Stage::Queued);
            traffic.counts[0] += 1;
            traffic.transfers.push(Transfer { peer, is_send, label, message, borrowed, stage });
        }
        mpi.map_or(Ok(()), |mpi| self.begin_sends(&mpi, &mut traffic))
    }

    fn begin_sends(&self, _: &MpiGuard, traffic: &mut Traffic) -> Result<()> {
        for Transfer { peer, message, borrowed, stage, .. } in &mut traffic.transfers {
            if let Stage::Queued = stage {
                let (start, len) = borrowed.map_or((message.as_ptr(), message.len()), |it| it.0);
                let (bytes, len, to) = (start.cast(), len as c_int, *peer as c_int);
                // SAFETY: the library is entered, and the message is kept until the request ends.
                *stage = Stage::Begun(SendHandle(unsafe {
                    output(|sent| {
                        call!(MPI_Isend(bytes, len, sys::byte(), to, 0, self.comm.raw(), sent))
                    })
                }?));
            }
        }
        Ok(())
    }

    fn begin_receive(&self, _: &MpiGuard, traffic: &mut Traffic) -> Result<()> {
        let (mut matched, mut status) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        let (matched_at, status_at) = (matched.as_mut_ptr(), status.as_mut_ptr());
        // SAFETY: the library is entered. A probe that finds a message describes it. The message's
        // memory is kept, and is not read, until the request has filled it.
        unsafe {
            let (anyone, comm) = (sys::RSMPI_ANY_SOURCE, self.comm.raw());
            if output(|found| call!(MPI_Improbe(anyone, 0, comm, found, matched_at, status_at)))?
                == 0
            {
                return Ok(());
            }
            let len = output(|len| call!(MPI_Get_count(status_at, sys::byte(), len)))?;
            let mut message = Message::with_capacity(len as usize);
            let bytes = message.as_mut_ptr().cast();
            let request =
                output(|got| call!(MPI_Imrecv(bytes, len, sys::byte(), matched_at, got)))?;
            message.set_len(len as usize);
            traffic.add_receive((*status_at).MPI_SOURCE as usize, None, message, request);
        }
        Ok(())
    }

    /// Begins a [`CountRound`], or sees whether the current one closes the link.
    fn count_messages(&self, _: &MpiGuard, traffic: &mut Traffic) -> Result<()> {
        let Some(CountRound { request, buffers }) = &mut traffic.count_round else {
            let mut buffers = Box::new([traffic.counts, [0; 2]]);
            let (from, to) = (buffers[0].as_ptr().cast(), buffers[1].as_mut_ptr().cast());
            // SAFETY: the library is entered, and the buffers are kept until the request ends.
            let request = SendHandle(unsafe {
                let (kind, sum, comm) = (sys::RSMPI_INT64_T, sys::RSMPI_SUM, self.comm.raw());
                output(|request| call!(MPI_Iallreduce(from, to, 2, kind, sum, comm, request)))
            }?);
            traffic.count_round = Some(CountRound { request, buffers });
            return Ok(());
        };
        // SAFETY: the library is entered, and the request is live.
        if unsafe { output(|done| call!(MPI_Test(&mut request.0, done, sys::ignored_status()))) }?
            != 0
        {
            let totals @ [sent, received] = buffers[1];
            traffic.is_closed = sent == received && traffic.last_totals == Some(totals);
            (traffic.count_round, traffic.last_totals) = (None, Some(totals));
        }
        Ok(())
    }
}

impl Traffic {
    fn add_receive(&mut self, peer: usize, label: Option<u64>, message: Message, of: MPI_Request) {
        let (is_send, stage) = (false, Stage::Begun(SendHandle(of)));
        self.transfers.push(Transfer { peer, is_send, label, message, borrowed: None, stage });
    }

    /// Notes which transfers are complete, and forgets those that were sends.
    fn test(&mut self, _: &MpiGuard) -> Result<()> {
        let begun =
            self.transfers.iter().enumerate().filter_map(|(at, transfer)| match transfer.stage {
                Stage::Begun(request) => Some((at, request.0)),
                _ => None,
            });
        let (places, mut requests): (smallvec::SmallVec<[_; 8]>, smallvec::SmallVec<[_; 8]>) =
            begun.unzip();
        if requests.is_empty() {
            return Ok(());
        }
        let mut indices = smallvec::SmallVec::<[c_int; 8]>::from_elem(0, requests.len());
        let (count, all, found) =
            (requests.len() as c_int, requests.as_mut_ptr(), indices.as_mut_ptr());
        // SAFETY: the library is entered, the requests are live, and `indices` has room for all.
        let done = unsafe {
            output(|done| call!(MPI_Testsome(count, all, done, found, sys::RSMPI_STATUSES_IGNORE)))
        }?;
        for index in &indices[..done as usize] {
            self.transfers[places[*index as usize]].stage = Stage::Complete;
        }
        self.transfers.retain(|it| !it.is_send || !matches!(it.stage, Stage::Complete));
        Ok(())
    }

    /// A message that is whole, and that no earlier one from the same rank is ahead of.
    fn take_received(&mut self) -> Option<Transfer> {
        let receives = self.transfers.iter().enumerate().filter(|(_, it)| !it.is_send);
        let (at, _) = receives.clone().find(|(at, whole)| {
            matches!(whole.stage, Stage::Complete)
                && receives.clone().all(|(other, it)| other >= *at || it.peer != whole.peer)
        })?;
        self.counts[1] += 1;
        Some(self.transfers.remove(at))
    }
}

impl Link for MpiLink {
    fn check_thread(&self) -> Result<()> {
        enter().map(drop)
    }

    fn allows_thread(&self) -> bool {
        library::allows_threads()
    }

    fn send(&self, to: usize, label: u64, message: Message) -> Result<()> {
        self.enqueue(to, label, [(message, None)])
    }

    unsafe fn send_borrowed(
        &self,
        to: usize,
        label: u64,
        head: Message,
        body: &[u8],
    ) -> Result<()> {
        let body = Some(SendHandle((body.as_ptr(), body.len())));
        self.enqueue(to, label, [(head, None), (Message::default(), body)])
    }

    unsafe fn receive_next_into(&self, from: usize, label: u64, room: NonNull<[u8]>) -> Result<()> {
        let (_mpi, mut traffic) = (enter()?, lock(&self.traffic));
        if traffic.transfers.iter().any(|it| !it.is_send && it.peer == from) {
            return Ok(());
        }
        let (bytes, len, comm) = (room.as_ptr().cast(), room.len() as c_int, self.comm.raw());
        // SAFETY: the library is entered, and the caller leaves the room alone until the request ends.
        let request = unsafe {
            output(|got| call!(MPI_Irecv(bytes, len, sys::byte(), from as c_int, 0, comm, got)))
        }?;
        traffic.add_receive(from, Some(label), Message::default(), request);
        Ok(())
    }

    fn in_flight(&self, label: u64) -> usize {
        lock(&self.traffic)
            .transfers
            .iter()
            .filter(|transfer| transfer.label == Some(label))
            .count()
    }

    fn receive(&self) -> Result<Received> {
        let Ok(mpi) = enter() else { return Ok(Received::Nothing) };
        let mut traffic = lock(&self.traffic);
        let mut received = traffic.take_received();
        if received.is_none() {
            self.begin_sends(&mpi, &mut traffic)?;
            self.begin_receive(&mpi, &mut traffic)?;
            traffic.test(&mpi)?;
            received = traffic.take_received();
        }
        Ok(match received {
            Some(Transfer { peer, message, .. }) => Received::Message(peer, message),
            None if !traffic.transfers.is_empty() => Received::Busy,
            None => {
                if self.is_closing.load(Relaxed) && !traffic.is_closed {
                    self.count_messages(&mpi, &mut traffic)?;
                }
                Received::Nothing
            }
        })
    }

    fn prefers_one_sided(&self) -> Result<bool> {
        static HAS_RDMA: LazyLock<bool> = LazyLock::new(|| {
            let has_entries = |path| fs::read_dir(path).is_ok_and(|mut all| all.next().is_some());
            ["/sys/class/infiniband", "/sys/class/cxi"].into_iter().any(has_entries)
        });
        match &*env::var_os("XPUHAL_MPI_WINDOWS").unwrap_or_default().to_string_lossy() {
            "" => Ok(*HAS_RDMA || !self.allows_thread()),
            "0" => Ok(false),
            "1" => Ok(true),
            other => Err(invalid!("XPUHAL_MPI_WINDOWS is {other:?}, and must be 0 or 1")),
        }
    }

    fn expose(&self, memory: WindowMemory<'_>) -> Result<Box<dyn OneSided>> {
        let comm = self.comm.subset(memory.members, memory.team)?;
        Ok(Box::new(MpiWindow::open(&comm, memory)?))
    }

    fn begin_closing(&self) {
        if *IS_MPICH_4_0 {
            let others = (0..self.comm.size).filter(|rank| *rank != self.comm.rank);
            for rank in others {
                ok_or_log("greeting a rank", self.send(rank, 0, Message::default()));
            }
        }
        self.is_closing.store(true, Relaxed);
    }
}

impl Drop for MpiLink {
    fn drop(&mut self) {
        let mut traffic = lock(&self.traffic);
        if traffic.transfers.is_empty() && traffic.count_round.is_none() {
            drop(mem::take(&mut **traffic));
        }
    }
}
