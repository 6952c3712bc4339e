// The OpenCL form of the kernels that kernels.rs describes. xpuhal_semaphore.h comes before this.

kernel void call(global xpuhal_semaphore *semaphore, global uint *outcome, uint operation, uint permits) {
    uint ticket = 0;
    xpuhal_status status;
    switch (operation) {
        case 0: status = xpuhal_acquire(semaphore, permits, &ticket); break;
        case 1: status = xpuhal_try_acquire(semaphore, permits, &ticket); break;
        case 2: status = xpuhal_acquire_bounded(semaphore, permits, 10000, &ticket); break;
        case 3: status = xpuhal_release(semaphore, permits); break;
        default: status = xpuhal_close(semaphore);
    }
    outcome[0] = status;
    outcome[1] = ticket;
}

kernel void serve(global xpuhal_semaphore *jobs, global xpuhal_semaphore *done, global uint *data) {
    local xpuhal_outcome outcome;
    while (xpuhal_group_acquire(jobs, 1, &outcome) == XPUHAL_OK) {
        data[get_local_id(0)] += outcome.ticket;
        xpuhal_group_release(done, 1, &outcome);
    }
}

kernel void count(global xpuhal_semaphore *lock, global uint *total, uint rounds) {
    uint ticket;
    for (; rounds != 0 && xpuhal_acquire(lock, 1, &ticket) == XPUHAL_OK; --rounds) {
        *total += 1;
        xpuhal_release(lock, 1);
    }
}
