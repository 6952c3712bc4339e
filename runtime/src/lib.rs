#![doc = include_str!("../README.md")]

mod address_range;
mod buffer;
mod command;
mod device;
mod event;
mod file;
mod free_list;
pub mod lease;
mod mapping;
mod module;
mod observer;
mod primitive;
mod queue;
mod shared;
mod source;
mod track;
mod transfer;
pub mod wait;

pub use address_range::AddressRange;
pub use buffer::Buffer;
pub use bytemuck::{self, Pod};
pub use command::launch::LaunchBuilder;
pub use command::{Command, ForeignBuilder};
pub use event::{Event, EventFuture};
pub use free_list::FreeList;
pub use hal_core::*;
pub use mapping::{Mapping, MappingMut};
pub use module::{Kernel, Module};
pub use observer::{DeviceObserver, FailureObserver};
pub use queue::Queue;
pub use shared::SharedWords;
pub use source::{Budget, BufferFuture, BufferSource};
pub use track::Device;
