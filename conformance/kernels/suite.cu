// The suite's kernels for CUDA. After a change, run `scripts/ptx.sh make`.

#ifndef VALUE
#define VALUE 0
#endif

extern "C" __global__ void empty() {}

extern "C" __global__ void add(const unsigned* x, unsigned* y, unsigned len) {
    const size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
    if (i < len) {
        y[i] += x[i];
    }
}

// Each thread writes where it is, four bits to a coordinate.
extern "C" __global__ void place(unsigned* out) {
    const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    out[block * (blockDim.x * blockDim.y * blockDim.z) + thread] =
        blockIdx.x | blockIdx.y << 4 | blockIdx.z << 8 |
        threadIdx.x << 12 | threadIdx.y << 16 | threadIdx.z << 20;
}

// Each block reverses its own words, through dynamic shared memory.
extern "C" __global__ void reverse(unsigned* data) {
    extern __shared__ unsigned words[];
    unsigned* own = data + size_t{blockIdx.x} * blockDim.x + threadIdx.x;
    words[threadIdx.x] = *own;
    __syncthreads();
    *own = words[blockDim.x - 1 - threadIdx.x];
}

struct Words {
    unsigned word[5];
};

// Writes back arguments of every size and alignment.
extern "C" __global__ void echo(
    unsigned* out, const unsigned* maybe, unsigned char a, unsigned long long b, float c, Words d
) {
    out[0] = maybe ? *maybe : ~0u;
    out[1] = a;
    out[2] = static_cast<unsigned>(b);
    out[3] = static_cast<unsigned>(b >> 32);
    out[4] = __float_as_uint(c);
#pragma unroll
    for (unsigned i = 0; i < 5; ++i) {
        out[5 + i] = d.word[i];
    }
}

extern "C" __global__ void configured(unsigned* out) {
    *out = VALUE;
}

// Tells the host that it is running, waits for a number, and answers with the next.
extern "C" __global__ void handshake(volatile unsigned* words) {
    words[1] = 1;
    __threadfence_system();
    unsigned number;
    while ((number = words[0]) == 0) {
#if __CUDA_ARCH__ >= 700
        __nanosleep(1000);
#endif
    }
    words[1] = number + 1;
    __threadfence_system();
}
