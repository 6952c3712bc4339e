//! Opening a window: sharing its memory on each machine, and choosing the route to each rank.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, Weak};

use hal_runtime::{Buffer, DeviceObserver, Error, Result, ok_or_log};

use super::action::{Action, Span};
use super::collective::Collective;
use super::control::Update;
use super::device::DevicePart;
use super::net::{Outboxes, WindowMemory};
use super::routes::{NetworkRoute, Peer, Routes};
use super::shm::{AddressSpace, Memory, SharedWindow, WindowPlan};
use super::team::Team;
use super::wire::Target;
use crate::error::{echo, error, lock};

/// The bytes in a rank's part, and in its displacement unit.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) len: usize,
    pub(crate) unit: usize,
}

/// Succeeds on all ranks or on none. Each rank gets `words` control words, which start at zero.
/// `buffer` is the part of a window on a device.
pub(crate) fn open(
    all: &mut Collective<'_>,
    memory: Memory,
    shape: Shape,
    words: usize,
    buffer: Option<Buffer<u8>>,
) -> Result<Routes> {
    if matches!(memory, Memory::Shared) && all.team.roster.spans_machines() {
        return Err(error!(Unsupported, "a shared window needs all its ranks on one machine"));
    }
    let team = Arc::new(all.duplicate()?);
    let (roster, machine, seat) = (&team.roster, team.endpoint.machine(), team.membership.seat);
    let shapes = all.gather([shape.len, shape.unit])?;
    let (spaces, is_reachable) = gather_address_spaces(all, memory)?;
    let plan = WindowPlan {
        memory,
        lens: roster.neighbours().iter().map(|rank| shapes[*rank][0]).collect(),
        words,
        ranks: team.size(),
        has_mailboxes: !is_reachable && !machine.is_one_process() && spaces.len() > 1,
    };
    let charge = all.all_succeed(machine.charge(plan.room_for(shape.len)))?;
    let segment = all.share(roster.neighbours()[0], plan.segment_len())?;
    let shared = Arc::new(SharedWindow::new(machine, segment, &plan, &spaces, seat)?);
    let mut held: Vec<Arc<dyn Send + Sync>> = vec![Arc::new(charge)];

    let device = buffer.map(|buffer| Arc::new(DevicePart::new(buffer)));
    let own =
        || LocalTarget { shared: Arc::clone(&shared), device: device.as_ref().map(Arc::downgrade) };
    let network_route = choose_network_route(all, &team, &shared, &plan, own())?;
    if plan.has_mailboxes {
        let server = shared.mailbox(seat).serve(team.waiter(), own());
        held.push(Arc::new(server.inspect_err(|error| team.poison(&error.to_string()))?));
    }
    let devices = match device {
        None => Vec::new(),
        Some(part) => {
            held.push(DeviceLossObserver::start(&team, &shared, &part));
            share_device_parts(all, part)?
        }
    };

    // Without a progress thread, a read of a neighbour must poll the network too. On MPI's windows,
    // its atomics must go through MPI.
    let network = team.endpoint.network.as_ref();
    let is_direct = match network_route {
        NetworkRoute::None => true,
        NetworkRoute::Messages(_) => network.is_some_and(|network| network.link.allows_thread()),
        NetworkRoute::OneSided(_) => false,
    };
    let peers = shapes.iter().enumerate().map(|(rank, &[len, unit])| {
        let part = roster.seat_of(rank).and_then(|seat| shared.part(seat));
        Peer { len, unit, direct: part.filter(|_| is_direct).cloned() }
    });
    let (peers, uses_mailboxes) = (peers.collect(), plan.has_mailboxes);
    Ok(Routes { peers, team, shared, network_route, devices, uses_mailboxes, _held: held })
}

/// Each neighbour's address space, and whether the system lets them copy to and from one another's.
/// Only memory outside the shared segment needs that.
fn gather_address_spaces(
    all: &mut Collective<'_>,
    memory: Memory,
) -> Result<(Vec<AddressSpace>, bool)> {
    let count = all.team.roster.neighbours().len();
    match memory {
        Memory::Allocated | Memory::Shared => Ok((vec![AddressSpace::default(); count], true)),
        Memory::Device => Ok((vec![AddressSpace::default(); count], false)),
        Memory::InPlace(_) | Memory::Dynamic => {
            let (spaces, seat) =
                (all.gather_here(AddressSpace::own(memory))?, all.team.membership.seat);
            let reaches_next = spaces[seat].can_reach(&spaces[(seat + 1) % count]);
            Ok((spaces, !all.gather_here(u8::from(reaches_next))?.contains(&0)))
        }
    }
}

fn choose_network_route(
    all: &mut Collective<'_>,
    team: &Team,
    shared: &Arc<SharedWindow>,
    plan: &WindowPlan,
    own: LocalTarget,
) -> Result<NetworkRoute> {
    let Some(network) = team.endpoint.network.as_ref().filter(|_| team.roster.spans_machines())
    else {
        return Ok(NetworkRoute::None);
    };
    let (members, is_on_device) = (&team.roster.members, matches!(plan.memory, Memory::Device));
    let prefers_one_sided = all.all_succeed(network.link.prefers_one_sided())?;
    if !is_on_device && all.any(prefers_one_sided)? {
        let start = shared.part(shared.seat).map_or(NonNull::dangling(), |part| part.base);
        let part =
            (!matches!(plan.memory, Memory::Dynamic)).then(|| (start, plan.lens[shared.seat]));
        let memory = WindowMemory { team: team.id, members, shared: Arc::clone(shared), part };
        // Some MPIs make no window between machines, or only so many. Messages always work.
        let exposed = ok_or_log("creating an MPI window", network.link.expose(memory));
        if let (false, Some(window)) = (all.any(exposed.is_none())?, exposed) {
            return Ok(NetworkRoute::OneSided(window));
        }
    }
    network.serve(team.id, members, team.rank(), Arc::new(own));
    let outboxes = Outboxes::new(Arc::clone(network), team.id, Arc::clone(members), is_on_device);
    Ok(NetworkRoute::Messages(outboxes))
}

/// The parts that this process can reach, by seat: all of them, if the ranks are its threads.
fn share_device_parts(
    all: &mut Collective<'_>,
    part: Arc<DevicePart>,
) -> Result<Vec<Option<Arc<DevicePart>>>> {
    if !all.team.endpoint.machine().is_one_process() {
        let mut parts = vec![None; all.team.membership.seat];
        parts.push(Some(part));
        return Ok(parts);
    }
    // Collectives carry only bytes, so each part goes by its address.
    static OFFERED: Mutex<BTreeMap<usize, Arc<DevicePart>>> = Mutex::new(BTreeMap::new());
    let address = Arc::as_ptr(&part).addr();
    lock(&OFFERED).insert(address, Arc::clone(&part));
    let parts = all.gather_here(address).and_then(|addresses| {
        let parts = addresses.iter().map(|address| lock(&OFFERED).get(address).cloned()).collect();
        // No rank takes its part back before all have looked.
        all.gather_here(0_u8).map(|_| parts)
    });
    lock(&OFFERED).remove(&address);
    parts
}

/// This rank's memory and control words, on which it does what other ranks request.
struct LocalTarget {
    shared: Arc<SharedWindow>,
    device: Option<Weak<DevicePart>>,
}

impl Target for LocalTarget {
    fn perform(&self, span: &Span<'_>, mut action: Action<'_>) -> Result<()> {
        let part = self.shared.part(self.shared.seat).filter(|_| span.layout.is_none());
        if part.is_some_and(|part| part.try_perform(span.offset, &mut action)) {
            return Ok(());
        }
        let left = || echo("the rank has left the window");
        match &self.device {
            Some(part) => {
                let part = part.upgrade().ok_or_else(left)?;
                // A back end or a layer may panic, and the origin must still get a reply.
                catch_unwind(AssertUnwindSafe(|| part.perform(span, action))).unwrap_or_else(
                    |payload| Err(Error::from_panic("the target's device", payload)),
                )
            }
            None => match self.shared.try_perform(self.shared.seat, span, action)? {
                None => Ok(()),
                Some(_) => Err(left()),
            },
        }
    }

    fn update(&self, index: usize, update: Update) -> Result<u64> {
        let result = self.shared.words(self.shared.seat).update(index, update);
        // The origin may not have heard yet that the lock's last holder panicked.
        self.shared.machine.health.check().map(|()| result)
    }

    fn may_block(&self) -> bool {
        self.device.is_some() || self.shared.has_loans()
    }
}

/// Ends a window's waits when its device is lost.
struct DeviceLossObserver {
    team: Weak<Team>,
    shared: Arc<SharedWindow>,
}

impl DeviceLossObserver {
    fn start(team: &Arc<Team>, shared: &Arc<SharedWindow>, part: &DevicePart) -> Arc<Self> {
        let observer = Arc::new(Self { team: Arc::downgrade(team), shared: Arc::clone(shared) });
        let device = part.buffer.device();
        device.observe(Arc::<Self>::downgrade(&observer));
        if let Err(cause) = device.check() {
            observer.lost(&cause);
        }
        observer
    }
}

impl DeviceObserver for DeviceLossObserver {
    fn lost(&self, cause: &Error) {
        if let Some(team) = self.team.upgrade() {
            team.lose_device(cause);
            (0..team.membership.size()).for_each(|seat| self.shared.words(seat).bell.ring());
        }
    }
}
