// Adds interleaved 8-bit pixels to counts[channel][256]. Alpha is not counted.
//
// `pixels` is 16-byte aligned and holds fewer than 2^31 bytes. Launch any number of blocks of 256
// threads; a few for each multiprocessor are enough. After a change, run `scripts/ptx.sh make`.

constexpr unsigned THREADS = 256;
constexpr unsigned BINS = 256;
// Loads that a thread starts before it uses the first, to cover the latency of memory.
constexpr unsigned LOADS = 4;
constexpr unsigned TILE = THREADS * LOADS;

// A block's counts in shared memory. Each bin has several copies, side by side in different banks,
// and a thread always uses the same one. So at most two lanes of a warp meet in a bank, whatever
// the pixels are: one flat colour is as fast as noise.
template <unsigned PIXEL_BYTES>
struct Table {
    static constexpr unsigned CHANNELS = PIXEL_BYTES == 1 ? 1 : 3;
    // As many as fit in the 48 KiB that a block can have without opting in.
    static constexpr unsigned COPIES = CHANNELS == 1 ? 32 : 16;

    alignas(uint4) unsigned cells[CHANNELS][BINS * COPIES];

    __device__ void clear() {
        uint4* vectors = reinterpret_cast<uint4*>(cells);
#pragma unroll
        for (unsigned first = 0; first < sizeof(cells) / sizeof(uint4); first += THREADS) {
            vectors[first + threadIdx.x] = make_uint4(0, 0, 0, 0);
        }
    }

    __device__ void count_byte(unsigned channel, unsigned value) {
        if (PIXEL_BYTES == CHANNELS || channel < CHANNELS) {
            atomicAdd(&cells[channel][value * COPIES + threadIdx.x % COPIES], 1);
        }
    }

    // Counts the image's `index`th 16 bytes, which in RGB can start in the middle of a pixel.
    __device__ void count_vector(unsigned index, uint4 vector) {
        const unsigned words[] = {vector.x, vector.y, vector.z, vector.w};
        const unsigned phase = index * 16 % PIXEL_BYTES;
#pragma unroll
        for (unsigned first = 0; first < PIXEL_BYTES; ++first) {
            const unsigned channel = (phase + first) % PIXEL_BYTES;
#pragma unroll
            for (unsigned byte = first; byte < 16; byte += PIXEL_BYTES) {
                count_byte(channel, words[byte / 4] >> (byte % 4 * 8) & 0xff);
            }
        }
    }

    // Each thread sums one bin. Neighbours start at different copies, to stay in different banks.
    __device__ void add_to(unsigned* counts) const {
        static_assert(THREADS == BINS);
        const unsigned bin = threadIdx.x;
        for (unsigned channel = 0; channel < CHANNELS; ++channel) {
            unsigned sum = 0;
#pragma unroll 4
            for (unsigned copy = 0; copy < COPIES; ++copy) {
                sum += cells[channel][bin * COPIES + (bin + copy) % COPIES];
            }
            if (sum != 0) {
                atomicAdd(&counts[channel * BINS + bin], sum);
            }
        }
    }
};

template <unsigned PIXEL_BYTES>
__device__ void histogram(const unsigned char* pixels, unsigned pixel_count, unsigned* counts) {
    __shared__ Table<PIXEL_BYTES> table;
    const uint4* vectors = reinterpret_cast<const uint4*>(pixels);
    const unsigned bytes = pixel_count * PIXEL_BYTES;
    const unsigned vector_count = bytes / 16;
    const unsigned whole_tiles = vector_count / TILE;
    if (blockIdx.x > whole_tiles) {
        return;
    }
    table.clear();
    __syncthreads();

    unsigned tile = blockIdx.x;
    for (; tile < whole_tiles; tile += gridDim.x) {
        const unsigned first = tile * TILE + threadIdx.x;
        uint4 loaded[LOADS];
#pragma unroll
        for (unsigned i = 0; i < LOADS; ++i) {
            loaded[i] = __ldg(vectors + first + i * THREADS);
        }
#pragma unroll
        for (unsigned i = 0; i < LOADS; ++i) {
            table.count_vector(first + i * THREADS, loaded[i]);
        }
    }

    // Exactly one block arrives at the last, partial tile.
    if (tile == whole_tiles) {
#pragma unroll 1
        for (unsigned index = tile * TILE + threadIdx.x; index < vector_count; index += THREADS) {
            table.count_vector(index, __ldg(vectors + index));
        }
        const unsigned byte = vector_count * 16 + threadIdx.x;
        if (byte < bytes) {
            table.count_byte(byte % PIXEL_BYTES, pixels[byte]);
        }
    }
    __syncthreads();
    table.add_to(counts);
}

extern "C" __global__ void __launch_bounds__(THREADS)
histogram_grey(const unsigned char* pixels, unsigned pixel_count, unsigned* counts) {
    histogram<1>(pixels, pixel_count, counts);
}

extern "C" __global__ void __launch_bounds__(THREADS)
histogram_rgb(const unsigned char* pixels, unsigned pixel_count, unsigned* counts) {
    histogram<3>(pixels, pixel_count, counts);
}

extern "C" __global__ void __launch_bounds__(THREADS)
histogram_rgba(const unsigned char* pixels, unsigned pixel_count, unsigned* counts) {
    histogram<4>(pixels, pixel_count, counts);
}
