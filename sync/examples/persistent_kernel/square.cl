// Squares each batch that the host puts in the ring, until `filled` is closed.
// The host puts xpuhal_semaphore.h before this.

kernel void square(global xpuhal_semaphore *filled, global xpuhal_semaphore *squared, global uint *ring, uint slots) {
    local xpuhal_outcome outcome;
    while (xpuhal_group_acquire(filled, 1, &outcome) == XPUHAL_OK) {
        global uint *number = &ring[outcome.ticket % slots * get_local_size(0) + get_local_id(0)];
        *number *= *number;
        xpuhal_group_release(squared, 1, &outcome);
    }
}
