// Squares each batch that the host puts in the ring, until `filled` is closed.

#include "../../include/xpuhal_semaphore.cuh"

extern "C" __global__ void square(xpuhal::Semaphore *filled, xpuhal::Semaphore *squared, unsigned *ring,
                                  unsigned slots) {
    unsigned batch;
    while (filled->block_acquire(1, batch) == xpuhal::Status::ok) {
        unsigned &number = ring[batch % slots * blockDim.x + threadIdx.x];
        number *= number;
        squared->block_release(1);
    }
}
