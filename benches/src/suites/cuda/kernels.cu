// After a change, run `scripts/ptx.sh make`.

extern "C" __global__ void empty() {}

extern "C" __global__ void increment(unsigned* counter) {
    ++*counter;
}

// An engine's typical small operator, with seven arguments.
extern "C" __global__ void combine(
    float* out, const float* a, const float* b, const float* c,
    unsigned len, float scale, float shift
) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < len) {
        out[i] = (a[i] * b[i] + c[i]) * scale + shift;
    }
}
