// Squares each batch that the host puts in the ring, until `filled` is closed.
// The host puts xpuhal_semaphore.h before this.

kernel void square(global xpuhal_semaphore *filled, global xpuhal_semaphore *squared, global uint *ring, uint slots) {
    local uint batch;
    local xpuhal_status status;
    const bool leads = get_local_id(0) == 0;
    for (;;) {
        if (leads) {
            uint ticket = 0;
            status = xpuhal_acquire(filled, 1, &ticket);
            batch = ticket;
        }
        work_group_barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE, XPUHAL_SCOPE);
        if (status != XPUHAL_OK) return;

        global uint *number = &ring[batch % slots * get_local_size(0) + get_local_id(0)];
        *number *= *number;

        work_group_barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE, XPUHAL_SCOPE);
        if (leads) xpuhal_release(squared, 1);
    }
}
