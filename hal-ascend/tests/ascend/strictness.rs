//! The other tests mean something only if the fake notices misuse.

use std::thread;

use fake_ascend::{Fake, Leaks};

use crate::user::{ON_DEVICE, UPLOAD, User};

/// A current context with a stream and 256 bytes of device memory.
struct Scene<'a> {
    user: User<'a>,
    context: usize,
    stream: usize,
    memory: usize,
}

impl<'a> Scene<'a> {
    fn new(fake: &'a Fake) -> Self {
        let user = User(fake);
        user.call("aclInit", &[0]);
        let context = user.make("aclrtCreateContext", &[0]);
        let (stream, memory) =
            (user.make("aclrtCreateStream", &[]), user.make("aclrtMalloc", &[256, 0]));
        Self { user, context, stream, memory }
    }

    #[track_caller]
    fn refuses(&self, function: &str, arguments: &[usize], reason: &str) {
        assert_ne!(self.user.status(function, arguments), 0);
        let violations = self.user.0.take_violations();
        assert!(violations.len() == 1 && violations[0].contains(reason), "{violations:?}");
    }
}

#[test]
fn the_fake_refuses_bad_contexts_and_addresses() {
    let fake = Fake::new();
    let scene @ Scene { user, stream, memory, .. } = Scene::new(&fake);
    let pageable = [0_u8; 128];
    let pageable = pageable.as_ptr().addr().next_multiple_of(64);
    let copy = "aclrtMemcpyAsync";
    scene.refuses(copy, &[memory + 1, 8, memory + 128, 8, ON_DEVICE, stream], "aligned");
    scene.refuses(copy, &[memory + 192, 65, memory, 65, ON_DEVICE, stream], "live allocation");
    scene.refuses(copy, &[memory, 8, pageable, 8, UPLOAD, stream], "Pinned");

    let fill = [memory, 8, 0, 8, stream];
    thread::scope(|scope| {
        _ = scope.spawn(|| scene.refuses("aclrtMemsetAsync", &fill, "no context"))
    });
    user.make("aclrtCreateContext", &[0]);
    scene.refuses("aclrtMemsetAsync", &fill, "context is not current");
    scene.refuses("aclrtSetCurrentContext", &[0], "cannot be unset");
}

#[test]
fn the_fake_refuses_destruction_in_the_wrong_order_and_counts_leaks() {
    let fake = Fake::new();
    let scene @ Scene { user, context, stream, memory } = Scene::new(&fake);
    let alive = Leaks { contexts: 1, streams: 1, device_allocations: 1, ..Leaks::default() };
    assert_eq!(fake.leaks(), alive);

    fake.pause();
    user.call("aclrtMemsetAsync", &[memory, 8, 0, 8, stream]);
    scene.refuses("aclrtDestroyStream", &[stream], "not synchronised");
    scene.refuses("aclrtDestroyContext", &[context], "still alive");
    scene.refuses("aclrtFree", &[memory], "still uses");
    scene.refuses("aclrtFree", &[memory], "not allocated");
    scene.refuses("aclrtMemsetAsync", &[memory, 8, 0, 8, stream], "live allocation");
}

#[test]
fn by_default_only_one_synchronise_hears_of_a_fault() {
    let fake = Fake::new();
    let Scene { user, stream, memory, .. } = Scene::new(&fake);
    let event = user.make("aclrtCreateEventExWithFlag", &[1]);
    fake.fault_next_task();
    user.call("aclrtMemsetAsync", &[memory, 8, 0, 8, stream]);
    user.call("aclrtRecordEvent", &[event, stream]);
    user.call("aclrtSynchronizeEventWithTimeout", &[event, 20_000]);
    assert_eq!([(); 2].map(|()| user.status("aclrtSynchronizeStream", &[stream])), [507_015, 0]);
}
