//! Values that a program keeps on a window.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Names an attribute of type `V` that any window can carry. Clones name the same attribute.
pub struct AttributeKey<V> {
    pub(super) id: u64,
    on_delete: Arc<dyn Fn(&V) + Send + Sync>,
}

impl<V> AttributeKey<V> {
    /// A key unlike any other.
    pub fn new() -> Self {
        Self::on_delete(|_| {})
    }

    /// A key whose values are shown to `callback` when they are deleted or replaced, or their
    /// window goes.
    pub fn on_delete(callback: impl Fn(&V) + Send + Sync + 'static) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT.fetch_add(1, Relaxed), on_delete: Arc::new(callback) }
    }
}

impl<V> Default for AttributeKey<V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<V> Clone for AttributeKey<V> {
    fn clone(&self) -> Self {
        Self { id: self.id, on_delete: Arc::clone(&self.on_delete) }
    }
}

impl<V> fmt::Debug for AttributeKey<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AttributeKey({})", self.id)
    }
}

/// Dropping it is what deletes the value.
pub(super) struct Attribute<V> {
    pub(super) key: AttributeKey<V>,
    pub(super) value: Arc<V>,
}

impl<V> Drop for Attribute<V> {
    fn drop(&mut self) {
        (self.key.on_delete)(&self.value);
    }
}
