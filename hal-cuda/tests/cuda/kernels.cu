// After a change, run `scripts/ptx.sh make`.

extern "C" __global__ void __launch_bounds__(128) add(unsigned* numbers, unsigned amount) {
    numbers[blockIdx.x * blockDim.x + threadIdx.x] += amount;
}

// Passes a number through the last word of its dynamic shared memory, beside some that is static.
extern "C" __global__ void relay(unsigned* number, unsigned words) {
    __shared__ volatile unsigned fixed[256];
    extern __shared__ volatile unsigned dynamic[];
    fixed[threadIdx.x] = *number + 1;
    dynamic[words - 1] = fixed[threadIdx.x];
    *number = dynamic[words - 1];
}

// Runs until the host sets the word.
extern "C" __global__ void linger(const volatile unsigned* word) {
    while (*word == 0) {
        __nanosleep(1000);
    }
}
