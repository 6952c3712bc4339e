// The CUDA form of the kernels that kernels.rs describes.

#include "../../../../sync/include/xpuhal_semaphore.cuh"

using xpuhal::Semaphore;
using xpuhal::Status;

extern "C" __global__ void call(Semaphore *semaphore, unsigned *outcome, unsigned operation, unsigned permits) {
    unsigned ticket = 0;
    Status status;
    switch (operation) {
        case 0: status = semaphore->acquire(permits, ticket); break;
        case 1: status = semaphore->try_acquire(permits, ticket); break;
        case 2: status = semaphore->acquire_timeout(permits, 1000000, ticket); break;
        case 3: status = semaphore->release(permits); break;
        default: status = semaphore->close();
    }
    outcome[0] = unsigned(status);
    outcome[1] = ticket;
}

extern "C" __global__ void serve(Semaphore *jobs, Semaphore *done, unsigned *data) {
    unsigned job;
    while (jobs->block_acquire(1, job) == Status::ok) {
        data[threadIdx.x] += job;
        done->block_release(1);
    }
}

extern "C" __global__ void count(Semaphore *lock, unsigned *total, unsigned rounds) {
    unsigned ticket;
    for (; rounds != 0 && lock->acquire(1, ticket) == Status::ok; --rounds) {
        *total += 1;
        lock->release(1);
    }
}
