// The kernel's side of hal-sync's device semaphores, in CUDA C++. It includes nothing, so it
// needs no toolkit headers.
// SPDX-License-Identifier: MIT OR Apache-2.0
//
// A kernel takes a semaphore, in mapped or managed memory, as an `xpuhal::Semaphore *` argument.
// One thread calls on behalf of its block, as the block_ functions arrange. Every block that is
// waited for must be running, so launch no more of them than the device holds at once.
//
// Counts are from 1 to max_permits. A ticket is the number of permits taken before, modulo 2^32.
// What is written to mapped or managed memory before a release is visible after the acquire.

#ifndef XPUHAL_SEMAPHORE_CUH
#define XPUHAL_SEMAPHORE_CUH

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#error "xpuhal semaphores need sm_70 or later, for nanosleep and for acquire and release accesses"
#endif

namespace xpuhal {

constexpr unsigned layout_version = 1;
constexpr unsigned max_permits = 1u << 24;

enum class Status : unsigned {
    ok = 0,
    would_block = 1,  // Too few permits are free.
    timed_out = 2,
    closed = 3,   // Closed, and what was released before does not suffice.
    invalid = 4,  // Another layout, the wrong direction, or a count out of range.
};

// Exponential back-off, which leaves the bus and the multiprocessor to others.
class Backoff {
public:
    __device__ explicit Backoff(unsigned cap_ns = 4096) : cap_ns_(cap_ns) {}

    __device__ void snooze() {
        asm volatile("nanosleep.u32 %0;" ::"r"(next_ns_));
        next_ns_ = next_ns_ > cap_ns_ / 2 ? cap_ns_ : 2 * next_ns_;
    }

private:
    unsigned cap_ns_;
    unsigned next_ns_ = 32;
};

class Semaphore {
public:
    // Only the host makes one.
    Semaphore() = delete;
    Semaphore(const Semaphore &) = delete;

    // Draws `ticket`, and waits until it is served or the semaphore is closed. Tickets are served
    // in order.
    __device__ Status acquire(unsigned permits, unsigned &ticket) {
        if (admit(acquires, permits) != Status::ok) return try_acquire(permits, ticket);
        asm volatile("atom.relaxed.sys.add.u32 %0, [%1], %2;" : "=r"(ticket) : "l"(&taken_), "r"(permits) : "memory");
        for (Backoff backoff;; backoff.snooze()) {
            const Status status = poll(ticket, permits);
            if (status != Status::would_block) return status;
        }
    }

    // Takes `permits` if they are free, and sets `ticket`.
    __device__ Status try_acquire(unsigned permits, unsigned &ticket) {
        if (admit(acquires, permits) == Status::invalid) return Status::invalid;
        for (unsigned seen = load(taken_);;) {
            ticket = seen;
            const Status status = poll(ticket, permits);
            if (status != Status::ok) return status;
            asm volatile("atom.relaxed.sys.cas.b32 %0, [%1], %2, %3;"
                         : "=r"(seen)
                         : "l"(&taken_), "r"(ticket), "r"(ticket + permits)
                         : "memory");
            if (seen == ticket) return Status::ok;
        }
    }

    // Tries for `timeout_ns` by the device's global timer. A wait that can be given up draws no
    // ticket in advance, so those that do go first.
    __device__ Status acquire_timeout(unsigned permits, unsigned long long timeout_ns, unsigned &ticket) {
        const unsigned long long started = now_ns();
        for (Backoff backoff;; backoff.snooze()) {
            const bool is_late = now_ns() - started >= timeout_ns;
            const Status status = try_acquire(permits, ticket);
            if (status != Status::would_block) return status;
            if (is_late) return Status::timed_out;
        }
    }

    // Adds `permits`, unless the semaphore is closed or more than max_permits would be free.
    __device__ Status release(unsigned permits) {
        const Status status = admit(releases, permits);
        if (status != Status::ok) return status;
        const unsigned released = load(released_);
        if (int(released - load(taken_)) > int(max_permits - permits)) return Status::invalid;
        asm volatile("red.release.sys.add.u32 [%0], %1;" ::"l"(&released_), "r"(permits) : "memory");
        return Status::ok;
    }

    // Refuses further releases, and ends every wait that the earlier ones do not serve.
    __device__ Status close() {
        if (admit(0, 1) == Status::invalid) return Status::invalid;
        asm volatile("st.release.sys.u32 [%0], %1;" ::"l"(&state_), "r"(load(state_) | is_closed) : "memory");
        return Status::ok;
    }

    // One acquire for the whole block, all of which must call this.
    __device__ Status block_acquire(unsigned permits, unsigned &ticket) {
        __shared__ unsigned drawn;
        const Status status = once_per_block([&] { return acquire(permits, drawn); });
        ticket = drawn;
        return status;
    }

    // One release for the whole block, all of which must call this. It publishes what any of them
    // wrote.
    __device__ Status block_release(unsigned permits) {
        return once_per_block([&] { return release(permits); });
    }

private:
    enum : unsigned { is_closed = 1, acquires = 2, releases = 4 };

    template <typename Call>
    static __device__ Status once_per_block(Call call) {
        __shared__ Status status;
        __syncthreads();
        if (threadIdx.x == 0 && threadIdx.y == 0 && threadIdx.z == 0) status = call();
        __syncthreads();
        return status;
    }

    static __device__ unsigned load(const unsigned &word) {
        unsigned value;
        asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(value) : "l"(&word) : "memory");
        return value;
    }

    static __device__ unsigned long long now_ns() {
        unsigned long long now;
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
        return now;
    }

    __device__ Status admit(unsigned role, unsigned permits) const {
        const unsigned state = load(state_);
        if (state >> 8 != (0x585300u | layout_version) || (state & role) != role) return Status::invalid;
        if (permits - 1 >= max_permits) return Status::invalid;
        return state & is_closed ? Status::closed : Status::ok;
    }

    // Permits released before closing still count, so the state is read first.
    __device__ Status poll(unsigned ticket, unsigned permits) const {
        const unsigned state = load(state_);
        if (int(load(released_) - ticket) >= int(permits)) return Status::ok;
        return state & is_closed ? Status::closed : Status::would_block;
    }

    alignas(128) unsigned state_;
    alignas(128) unsigned released_;
    alignas(128) unsigned taken_;
};

}  // namespace xpuhal

#endif
