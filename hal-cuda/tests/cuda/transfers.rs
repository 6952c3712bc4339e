//! The copies that CUDA treats specially.

use fake_cuda::isolated;
use hal_runtime::{ErrorKind, Place, Rect};

use crate::support::{assert_fails, with_device};

#[test]
fn a_source_cannot_change_during_its_upload() {
    isolated(|| {
        with_device(|driver, device| {
            let (queue, first, second) = (device.queue()?, device.alloc(2)?, device.alloc(2)?);
            let (pinned, mut slice) = (device.alloc_in::<u32>(Place::Pinned, 2)?, [3, 4]);
            pinned.map_mut()?.copy_from_slice(&[1, 2]);
            driver.hold(true);
            queue.copy(&pinned, &first)?;
            queue.write(&slice, &second)?;
            slice.fill(0);
            assert_fails(pinned.try_map_mut(), ErrorKind::WouldBlock, &[]);
            driver.hold(false);
            pinned.map_mut()?.fill(0);
            assert_eq!([queue.read_to_vec(&first)?, queue.read_to_vec(&second)?], [[1, 2], [3, 4]]);
            Ok(())
        });
    });
}

#[test]
fn a_large_slice_never_reaches_the_driver_as_pageable_memory() {
    isolated(|| {
        with_device(|driver, device| {
            let bytes = vec![7u8; 5 << 20];
            assert!(device.queue()?.read_to_vec(&device.upload(&bytes)?)? == bytes);
            assert_eq!(driver.pageable_bytes(), 0);
            Ok(())
        });
    });
}

#[test]
fn a_large_file_never_reaches_the_driver_as_pageable_memory() {
    isolated(|| {
        with_device(|driver, device| {
            // Its period divides no piece, so one that lands in the wrong place shows.
            let bytes = Vec::from_iter(0..251u8).repeat(90_000);
            let mut file = tempfile::tempfile()?;
            std::io::Write::write_all(&mut file, &bytes)?;
            let buffer = device.read_file::<u8>(&file, 1, bytes.len() - 1)?;
            assert!(device.queue()?.read_to_vec(&buffer)? == bytes[1..]);
            assert_eq!(driver.pageable_bytes(), 0);
            Ok(())
        });
    });
}

#[test]
fn a_copy_between_pinned_buffers_does_not_block() {
    isolated(|| {
        with_device(|driver, device| {
            let queue = device.queue()?;
            let (from, to) =
                (device.alloc_in(Place::Pinned, 4)?, device.alloc_in(Place::Pinned, 6)?);
            driver.hold(true);
            queue.write(&[1u8, 2, 3, 4], &from)?;
            queue.copy_2d(&from, &to, Rect::new(2, 2).pitches(2, 4))?;
            driver.hold(false);
            assert_eq!(*to.map()?, [1, 2, 0, 0, 3, 4]);
            Ok(())
        });
    });
}

#[test]
fn a_pitch_past_the_drivers_limit_is_copied_by_the_row() {
    isolated(|| {
        with_device(|_, device| {
            const PITCH: usize = 2 << 20;
            let (queue, wide) = (device.queue()?, device.alloc::<u8>(PITCH + 2)?);
            queue.copy_2d(
                &device.upload(&[1, 2, 3, 4])?,
                &wide,
                Rect::new(2, 2).pitches(2, PITCH),
            )?;
            assert_eq!(queue.read_to_vec(&wide.slice(..3)?)?, [1, 2, 0]);
            assert_eq!(queue.read_to_vec(&wide.slice(PITCH - 1..)?)?, [0, 3, 4]);
            Ok(())
        });
    });
}

#[test]
fn copies_between_devices_are_ordered_without_the_host() {
    isolated(|| {
        with_device(|driver, first| {
            let second = hal_cuda::open(1)?;
            let (near, far, back) = (first.alloc::<u16>(4)?, second.alloc(4)?, first.alloc(4)?);
            let pinned = first.alloc_in(Place::Pinned, 4)?;
            let (here, there) = (first.queue()?, second.queue()?);
            hal_cuda::enable_peer_access(&first, &second)?;
            hal_cuda::enable_peer_access(&first, &second)?;
            driver.hold(true);
            here.write(&[1, 2, 3, 4], &near)?;
            there.copy(&near, &far)?;
            here.copy_2d(&far, &back, Rect::new(1, 2).pitches(3, 2))?;
            here.copy(&far, &pinned)?;
            driver.hold(false);
            assert_eq!(here.read_to_vec(&back)?, [1, 0, 4, 0]);
            assert_eq!(*pinned.map()?, [1, 2, 3, 4]);
            assert_eq!(driver.take_calls()["cuMemcpyPeerAsync"], 1);
            assert_fails(hal_cuda::enable_peer_access(&first, &first), ErrorKind::Unsupported, &[]);
            Ok(())
        });
    });
}

#[test]
fn running_out_of_memory_loses_nothing() {
    isolated(|| {
        with_device(|driver, device| {
            driver.fail_call(Some("cuMemAlloc_v2"), 0, 2);
            let buffer = device.alloc::<u8>(4)?;
            assert_eq!(driver.take_failed_call(), Some("cuMemAlloc_v2"));
            let all = device.properties().max_allocation;
            assert_fails(device.alloc::<u8>(all), ErrorKind::OutOfMemory, &["1073741824 bytes"]);
            assert_eq!(device.queue()?.read_to_vec(&buffer)?, [0; 4]);
            Ok(())
        });
    });
}
