//! One rank's end of a job's network: where each message that arrives goes.
//!
//! A rank that leaves a team tells nobody, since that would take a message for every pair of ranks.
//! Instead a rank that has waited a while for another asks to be told.
//!
//! A window that a rank drops without freeing it must stay open to the others. So a window's ranks
//! form a binary tree: word of the drops goes up to its root, and then down again to let the memory go.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use hal_runtime::{Result, ok_or_log};
use slab::Slab;

use super::link::{Link, Received};
use super::message::{Message, MessageKind};
use super::remote::Reply;
use super::server::Server;
use crate::error::{invalid, lock};
use crate::transport::shm::{Absence, Waiter};
use crate::transport::wire::Target;

/// Ranks are numbered as in the job.
pub(crate) struct Network {
    pub(crate) link: Arc<dyn Link>,
    pub(super) waiter: Waiter,
    /// What errors call this rank.
    name: usize,
    /// Locked while a message is received and handled, which keeps messages in order. It maps each
    /// sender whose last message was a [`MessageKind::Bulk`] to the team that its next message is
    /// for.
    receiving: Mutex<HashMap<usize, u64>>,
    teams: Mutex<HashMap<u64, TeamInbox>>,
    /// By team.
    windows: Mutex<HashMap<u64, ServedWindow>>,
    /// By the number of the request.
    awaited_replies: Mutex<Slab<Arc<Reply>>>,
    has_left: AtomicBool,
}

struct ServedWindow {
    server: Arc<Server>,
    parent: Option<usize>,
    children: Vec<usize>,
    /// How many have yet to drop the window, of this rank and its children's subtrees.
    users: usize,
}

/// What has come for one team. It is removed when this rank leaves the team of its own accord.
#[derive(Default)]
struct TeamInbox {
    /// Collectives' messages by sender, each with the start of its data.
    messages: HashMap<usize, VecDeque<(Message, usize)>>,
    /// Where the collective under way wants one sender's next message.
    offer: Option<Offer>,
    /// This rank's own absence from the team, once it has one.
    absence: Option<Absence>,
    /// Those who have asked to hear of this rank's absence.
    watchers: Vec<usize>,
    /// Those whom this rank has asked, and their answers.
    watched: HashMap<usize, Option<Absence>>,
}

struct Offer {
    from: usize,
    room: NonNull<[u8]>,
}

// SAFETY: the room is plain bytes, which its owner has left to whichever thread polls.
unsafe impl Send for Offer {}

impl Network {
    pub(crate) fn new(link: Arc<dyn Link>, waiter: Waiter, name: usize) -> Self {
        let (receiving, teams, windows, awaited_replies, has_left) = Default::default();
        Self { link, waiter, name, receiving, teams, windows, awaited_replies, has_left }
    }

    /// Handles a message, if one has come. Returns whether the network is busy.
    pub(crate) fn poll(&self) -> bool {
        let Ok(mut bulk_senders) = self.receiving.try_lock() else { return false };
        let polled = self.link.receive().and_then(|received| match received {
            Received::Message(from, message) => {
                self.handle(from, message, &mut bulk_senders).map(|()| true)
            }
            Received::Busy => Ok(true),
            Received::Nothing => Ok(false),
        });
        polled.unwrap_or_else(|error| {
            let message = format!("the network of rank {} failed: {error}", self.name);
            self.waiter.machine.health.fail(self.name, &message);
            false
        })
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.waiter.machine.health.has_failed()
    }

    /// Starts to keep the messages that come for a team. No other rank may use the team before this.
    pub(crate) fn join(&self, team: u64) {
        lock(&self.teams).insert(team, TeamInbox::default());
    }

    /// Starts to serve a window, in which this is `rank` of `members`. No other rank may use the
    /// window before this.
    pub(crate) fn serve(&self, team: u64, members: &[usize], rank: usize, target: Arc<dyn Target>) {
        let server = Arc::new(Server::new(target, Arc::clone(&self.link)));
        let parent = rank.checked_sub(1).map(|before| members[before / 2]);
        let children: Vec<_> = members.iter().skip(2 * rank + 1).take(2).copied().collect();
        let users = 1 + children.len();
        lock(&self.windows).insert(team, ServedWindow { server, parent, children, users });
    }

    /// This rank will send no more requests for the window. Its memory goes once that is true of all.
    pub(super) fn drop_window(&self, team: u64) {
        // A rank that has left may only answer. Its windows go when the link closes.
        if !self.has_left.load(Relaxed) {
            self.count_drop(team);
        }
    }

    pub(crate) fn stop_serving(&self, team: u64) {
        let _dropped_after_unlocking = lock(&self.windows).remove(&team);
    }

    /// Tells of this rank's absence from a team, to those who have asked and to those who will.
    pub(crate) fn announce(&self, team: u64, absence: Absence) {
        let mut teams = lock(&self.teams);
        let Some(inbox) = teams.get_mut(&team) else { return };
        inbox.absence = Some(absence);
        inbox.watchers.iter().for_each(|&watcher| self.answer(watcher, team, absence));
        if absence.is_plain() {
            teams.remove(&team);
        }
    }

    /// Leaves the job, and so every team, even those that the program has leaked.
    pub(crate) fn leave(&self) {
        self.has_left.store(true, Relaxed);
        let teams: Vec<_> =
            lock(&self.teams).iter().map(|(id, team)| (*id, team.absence)).collect();
        for (team, absence) in teams {
            self.announce(team, absence.map_or(Absence::left(self.name), Absence::and_gone));
        }
        self.link.begin_closing();
    }

    /// What is known of another rank's absence. It is asked the first time.
    pub(crate) fn absence_of(&self, team: u64, rank: usize) -> Option<Absence> {
        match lock(&self.teams).get_mut(&team)?.watched.entry(rank) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(unknown) => {
                self.notify(rank, Message::new(MessageKind::Watch, team, 0, 0));
                *unknown.insert(None)
            }
        }
    }

    /// Tells `ranks` that the job has failed, and why.
    pub(crate) fn report(&self, ranks: impl Iterator<Item = usize>, text: &str, is_echo: bool) {
        for rank in ranks {
            let mut notice = Message::new(MessageKind::Failure, 0, is_echo.into(), text.len());
            notice.extend_from_slice(text.as_bytes());
            self.notify(rank, notice);
        }
    }

    /// Lets the team's next message from `from` be written straight to `room`. If it is, an empty
    /// message stands for it.
    ///
    /// # Safety
    /// `room` is left to the network until the offer has been [withdrawn](Self::withdraw_room), and
    /// after that until the link has nothing of the team in flight.
    pub(super) unsafe fn offer_room(&self, team: u64, from: usize, room: NonNull<[u8]>) {
        if let Some(inbox) = lock(&self.teams).get_mut(&team)
            && inbox.messages.get(&from).is_none_or(VecDeque::is_empty)
        {
            inbox.offer = Some(Offer { from, room });
        }
    }

    pub(super) fn withdraw_room(&self, team: u64) {
        lock(&self.teams).entry(team).and_modify(|inbox| inbox.offer = None);
    }

    pub(super) fn take_message(&self, team: u64, from: usize) -> Option<(Message, usize)> {
        lock(&self.teams).get_mut(&team)?.messages.get_mut(&from)?.pop_front()
    }

    /// Sends a request, whose reply will have `fetched` bytes.
    pub(super) fn request(
        &self,
        to: usize,
        mut request: Message,
        reply: &Arc<Reply>,
        fetched: usize,
    ) -> Result<()> {
        let id = lock(&self.awaited_replies).insert(Arc::clone(reply));
        request.set_argument((fetched as u64) << 32 | id as u64);
        self.link.send(to, 0, request)
    }

    fn handle(
        &self,
        from: usize,
        message: Message,
        bulk_senders: &mut HashMap<usize, u64>,
    ) -> Result<()> {
        if let Some(team) = bulk_senders.remove(&from) {
            self.deliver(team, from, message, 0);
            return Ok(());
        }
        if message.is_empty() {
            // A link may greet its peers before it closes.
            return Ok(());
        }
        let stray = || invalid!("rank {from} sent a message that nothing here expects");
        let (kind, team, argument) = message.header().ok_or_else(stray)?;
        match kind {
            MessageKind::Request => {
                let server = lock(&self.windows).get(&team).map(|it| Arc::clone(&it.server));
                server.ok_or_else(stray)?.accept(from, argument, message)?;
            }
            MessageKind::Reply => {
                let reply = lock(&self.awaited_replies).try_remove(argument as usize);
                reply.ok_or_else(stray)?.fill(message, Message::HEADER);
            }
            MessageKind::Collective => self.deliver(team, from, message, Message::HEADER),
            MessageKind::Bulk => {
                bulk_senders.insert(from, team);
                self.use_offer(team, from, argument as usize)?;
            }
            MessageKind::Watch => match lock(&self.teams).get_mut(&team) {
                Some(TeamInbox { watchers, absence, .. }) => {
                    watchers.push(from);
                    absence.iter().for_each(|absence| self.answer(from, team, *absence));
                }
                None => self.answer(from, team, Absence::left(self.name)),
            },
            MessageKind::Absent => {
                if let Some(inbox) = lock(&self.teams).get_mut(&team) {
                    inbox.watched.insert(from, Absence::from_bits(argument));
                }
            }
            MessageKind::Failure => {
                let (health, text) = (&self.waiter.machine.health, message.body());
                match argument {
                    0 => health.fail(from, &String::from_utf8_lossy(text)),
                    _ => health.fail_by_echo(from, &String::from_utf8_lossy(text)),
                };
            }
            MessageKind::Dropped => self.count_drop(team),
            MessageKind::Unused => self.release_window(team),
        }
        Ok(())
    }

    fn count_drop(&self, team: u64) {
        let mut windows = lock(&self.windows);
        let Some(window) = windows.get_mut(&team) else { return };
        window.users -= 1;
        let (users, parent) = (window.users, window.parent);
        drop(windows);
        match (users, parent) {
            (0, Some(parent)) => {
                self.notify(parent, Message::new(MessageKind::Dropped, team, 0, 0))
            }
            (0, None) => self.release_window(team),
            _ => {}
        }
    }

    fn release_window(&self, team: u64) {
        let Some(window) = lock(&self.windows).remove(&team) else { return };
        for child in window.children {
            self.notify(child, Message::new(MessageKind::Unused, team, 0, 0));
        }
    }

    fn use_offer(&self, team: u64, from: usize, len: usize) -> Result<()> {
        let mut teams = lock(&self.teams);
        let fits = |offer: &mut Offer| offer.from == from && offer.room.len() == len;
        let Some(offer) = teams.get_mut(&team).and_then(|inbox| inbox.offer.take_if(fits)) else {
            return Ok(());
        };
        // SAFETY: the lock is held, so the offer was not withdrawn before this is in flight.
        unsafe { self.link.receive_next_into(from, team, offer.room) }
    }

    fn deliver(&self, team: u64, from: usize, message: Message, start: usize) {
        if let Some(inbox) = lock(&self.teams).get_mut(&team) {
            // An offer is for one message, and must not catch the next.
            inbox.offer.take_if(|offer| offer.from == from);
            inbox.messages.entry(from).or_default().push_back((message, start));
        }
    }

    fn answer(&self, watcher: usize, team: u64, absence: Absence) {
        self.notify(watcher, Message::new(MessageKind::Absent, team, absence.0, 0));
    }

    fn notify(&self, rank: usize, message: Message) {
        // A link that cannot send has closed, or fails the job at its next poll.
        ok_or_log("sending a notice", self.link.send(rank, 0, message));
    }
}
