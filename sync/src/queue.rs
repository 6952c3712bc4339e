//! The queue of waiters.

use std::collections::VecDeque;
use std::num::NonZeroU64;

/// Names a waiter. Keys grow in order of arrival and are never reused.
pub(crate) type Key = NonZeroU64;

/// Waiters in order of arrival. The queue owns its entries, so a future that is leaked leaves
/// nothing dangling, and it allocates only when it is longer than ever before.
pub(crate) struct WaitQueue<T> {
    entries: VecDeque<(Key, T)>,
    next: Key,
}

impl<T> WaitQueue<T> {
    pub(crate) const fn new() -> Self {
        Self { entries: VecDeque::new(), next: Key::MIN }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// A key later than that of everyone who has joined so far.
    pub(crate) fn next_key(&self) -> Key {
        self.next
    }

    pub(crate) fn push(&mut self, waiter: T) -> Key {
        let key = self.next;
        self.next = key.saturating_add(1);
        self.entries.push_back((key, waiter));
        key
    }

    /// Removes the first waiter, if it joined before `key`.
    pub(crate) fn pop_before(&mut self, key: Key) -> Option<T> {
        self.entries.pop_front_if(|(first, _)| *first < key).map(|(_, waiter)| waiter)
    }

    pub(crate) fn remove(&mut self, key: Key) -> Option<T> {
        let index = self.entries.binary_search_by_key(&key, |(key, _)| *key).ok()?;
        self.entries.remove(index).map(|(_, waiter)| waiter)
    }
}
