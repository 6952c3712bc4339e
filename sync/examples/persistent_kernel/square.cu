// Squares each batch that the host puts in the ring, until `filled` is closed.

#include "../../include/xpuhal_semaphore.cuh"

extern "C" __global__ void square(xpuhal::Semaphore *filled, xpuhal::Semaphore *squared, unsigned *ring,
                                  unsigned slots) {
    __shared__ unsigned batch;
    __shared__ xpuhal::Status status;
    const bool leads = threadIdx.x == 0;
    for (;;) {
        if (leads) status = filled->acquire(1, batch);
        __syncthreads();
        if (status != xpuhal::Status::ok) return;

        unsigned &number = ring[batch % slots * blockDim.x + threadIdx.x];
        number *= number;

        __syncthreads();
        if (leads) squared->release(1);
    }
}
