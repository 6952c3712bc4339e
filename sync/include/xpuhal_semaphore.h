// The kernel's side of hal-sync's device semaphores, in OpenCL C.
// SPDX-License-Identifier: MIT OR Apache-2.0
//
// A kernel takes a semaphore as a `global xpuhal_semaphore *` argument. Work-items that run in
// lockstep cannot wait for each other, so one calls on behalf of its group, as the xpuhal_group_
// functions arrange. Every group that is waited for must be running, so launch no more of them
// than the device runs at once.
//
// Counts are from 1 to XPUHAL_MAX_PERMITS. A ticket is the number of permits taken before, modulo
// 2^32. What is written to shared memory before a release is visible after the acquire.

#ifndef XPUHAL_SEMAPHORE_H
#define XPUHAL_SEMAPHORE_H

#if __OPENCL_C_VERSION__ < 200 || (__OPENCL_C_VERSION__ >= 300 && !defined(__opencl_c_atomic_order_acq_rel))
#error "xpuhal semaphores need acquire and release atomics: build with -cl-std=CL2.0 or -cl-std=CL3.0"
#endif

// Device scope reaches the host only where the device is the host's own processor. Such drivers
// may offer nothing wider.
#if __OPENCL_C_VERSION__ < 300 || defined(__opencl_c_atomic_scope_all_devices)
#define XPUHAL_SCOPE memory_scope_all_svm_devices
#elif defined(__x86_64__) || defined(__aarch64__)
#define XPUHAL_SCOPE memory_scope_device
#else
#error "xpuhal semaphores need atomics whose scope includes the host"
#endif

#define XPUHAL_LAYOUT_VERSION 1
#define XPUHAL_MAX_PERMITS (1u << 24)

typedef enum {
    XPUHAL_OK = 0,
    XPUHAL_WOULD_BLOCK = 1,  // Too few permits are free.
    XPUHAL_TIMED_OUT = 2,
    XPUHAL_CLOSED = 3,   // Closed, and what was released before does not suffice.
    XPUHAL_INVALID = 4,  // Another layout, the wrong direction, or a count out of range.
} xpuhal_status;

typedef struct {
    atomic_uint state;
    uint padding0[31];
    atomic_uint released;
    uint padding1[31];
    atomic_uint taken;
    uint padding2[31];
} xpuhal_semaphore;

// Names that end in an underscore are private.

enum { XPUHAL_IS_CLOSED_ = 1, XPUHAL_ACQUIRES_ = 2, XPUHAL_RELEASES_ = 4 };

static inline uint xpuhal_load_(global atomic_uint *word) {
    return atomic_load_explicit(word, memory_order_acquire, XPUHAL_SCOPE);
}

static inline xpuhal_status xpuhal_admit_(global xpuhal_semaphore *semaphore, uint role, uint permits) {
    const uint state = xpuhal_load_(&semaphore->state);
    if (state >> 8 != (0x585300u | XPUHAL_LAYOUT_VERSION) || (state & role) != role) return XPUHAL_INVALID;
    if (permits - 1 >= XPUHAL_MAX_PERMITS) return XPUHAL_INVALID;
    return state & XPUHAL_IS_CLOSED_ ? XPUHAL_CLOSED : XPUHAL_OK;
}

// Permits released before closing still count, so the state is read first.
static inline xpuhal_status xpuhal_poll_(global xpuhal_semaphore *semaphore, uint ticket, uint permits) {
    const uint state = xpuhal_load_(&semaphore->state);
    if (as_int(xpuhal_load_(&semaphore->released) - ticket) >= as_int(permits)) return XPUHAL_OK;
    return state & XPUHAL_IS_CLOSED_ ? XPUHAL_CLOSED : XPUHAL_WOULD_BLOCK;
}

// Takes `permits` if they are free, and sets `*ticket`.
static inline xpuhal_status xpuhal_try_acquire(global xpuhal_semaphore *semaphore, uint permits, private uint *ticket) {
    if (xpuhal_admit_(semaphore, XPUHAL_ACQUIRES_, permits) == XPUHAL_INVALID) return XPUHAL_INVALID;
    *ticket = xpuhal_load_(&semaphore->taken);
    xpuhal_status status;
    do {
        status = xpuhal_poll_(semaphore, *ticket, permits);
    } while (status == XPUHAL_OK &&
             !atomic_compare_exchange_weak_explicit(&semaphore->taken, ticket, *ticket + permits,
                                                    memory_order_relaxed, memory_order_relaxed, XPUHAL_SCOPE));
    return status;
}

// Draws `*ticket`, and waits until it is served or the semaphore is closed. Tickets are served in
// order.
static inline xpuhal_status xpuhal_acquire(global xpuhal_semaphore *semaphore, uint permits, private uint *ticket) {
    if (xpuhal_admit_(semaphore, XPUHAL_ACQUIRES_, permits) != XPUHAL_OK) {
        return xpuhal_try_acquire(semaphore, permits, ticket);
    }
    *ticket = atomic_fetch_add_explicit(&semaphore->taken, permits, memory_order_relaxed, XPUHAL_SCOPE);
    xpuhal_status status;
    do {
        status = xpuhal_poll_(semaphore, *ticket, permits);
    } while (status == XPUHAL_WOULD_BLOCK);
    return status;
}

// Tries once, and then up to `retries` more times, since OpenCL C has no clock. A wait that can be
// given up draws no ticket in advance, so those that do go first.
static inline xpuhal_status xpuhal_acquire_bounded(global xpuhal_semaphore *semaphore, uint permits, ulong retries,
                                                   private uint *ticket) {
    xpuhal_status status;
    do {
        status = xpuhal_try_acquire(semaphore, permits, ticket);
    } while (status == XPUHAL_WOULD_BLOCK && retries-- != 0);
    return status == XPUHAL_WOULD_BLOCK ? XPUHAL_TIMED_OUT : status;
}

// Adds `permits`, unless the semaphore is closed or more than XPUHAL_MAX_PERMITS would be free.
static inline xpuhal_status xpuhal_release(global xpuhal_semaphore *semaphore, uint permits) {
    const xpuhal_status status = xpuhal_admit_(semaphore, XPUHAL_RELEASES_, permits);
    if (status != XPUHAL_OK) return status;
    const uint released = xpuhal_load_(&semaphore->released);
    if (as_int(released - xpuhal_load_(&semaphore->taken)) > as_int(XPUHAL_MAX_PERMITS - permits)) {
        return XPUHAL_INVALID;
    }
    atomic_fetch_add_explicit(&semaphore->released, permits, memory_order_release, XPUHAL_SCOPE);
    return XPUHAL_OK;
}

// Refuses further releases, and ends every wait that the earlier ones do not serve.
static inline xpuhal_status xpuhal_close(global xpuhal_semaphore *semaphore) {
    if (xpuhal_admit_(semaphore, 0, 1) == XPUHAL_INVALID) return XPUHAL_INVALID;
    const uint closed = xpuhal_load_(&semaphore->state) | XPUHAL_IS_CLOSED_;
    atomic_store_explicit(&semaphore->state, closed, memory_order_release, XPUHAL_SCOPE);
    return XPUHAL_OK;
}

// Where a group shares the outcome of a call. A kernel declares one as `local`.
typedef struct {
    xpuhal_status status;
    uint ticket;
} xpuhal_outcome;

// The leader's call has a barrier on each side. Besides ordering memory, that keeps compilers from
// giving the leader a loop of its own, which PoCL cannot run.
static inline void xpuhal_barrier_(void) {
    work_group_barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE, XPUHAL_SCOPE);
}

// One xpuhal_acquire for the whole group, all of which must call this. Sets `outcome->ticket`.
static inline xpuhal_status xpuhal_group_acquire(global xpuhal_semaphore *semaphore, uint permits,
                                                 local xpuhal_outcome *outcome) {
    xpuhal_barrier_();
    if (get_local_linear_id() == 0) {
        uint ticket = 0;
        outcome->status = xpuhal_acquire(semaphore, permits, &ticket);
        outcome->ticket = ticket;
    }
    xpuhal_barrier_();
    return outcome->status;
}

// One xpuhal_release for the whole group, all of which must call this. It publishes what any of
// them wrote.
static inline xpuhal_status xpuhal_group_release(global xpuhal_semaphore *semaphore, uint permits,
                                                 local xpuhal_outcome *outcome) {
    xpuhal_barrier_();
    if (get_local_linear_id() == 0) outcome->status = xpuhal_release(semaphore, permits);
    xpuhal_barrier_();
    return outcome->status;
}

#endif
