// Adds interleaved 8-bit pixels to counts[channel][256]. Alpha is not counted.
//
// `pixels` is 16-byte aligned and holds fewer than 2^31 bytes. Each group is given 24 KiB of local
// memory, which fits well within the 32 KiB that every device has. There are two versions:
// - For GPUs, launch any number of groups of any size.
// - For CPUs, define GROUP_BYTES, a multiple of 24, and launch a group of one for each such piece.

#define BINS 256
#define CHANNELS(pixel_bytes) ((pixel_bytes) == 1 ? 1 : 3)
// A helper's `pixel_bytes` has to fold into a constant.
#define INLINE static inline __attribute__((always_inline))

#ifndef GROUP_BYTES

// A group counts in local memory. Each bin has several copies, side by side in different banks, and
// a work-item always uses the same one, so that a flat colour does not queue up on one address.
#define COPIES(pixel_bytes) ((pixel_bytes) == 1 ? 16 : 8)
#define CELLS(pixel_bytes) (CHANNELS(pixel_bytes) * BINS * COPIES(pixel_bytes))

// The work-item's own copy of the first bin of the channel that the byte at `position` belongs to.
INLINE local uint *column(local uint *cells, uint pixel_bytes, uint position) {
    const uint copies = COPIES(pixel_bytes);
    return cells + position % pixel_bytes * BINS * copies + get_local_id(0) % copies;
}

INLINE void count_word(uint word, local uint *a, local uint *b, local uint *c, uint pixel_bytes) {
    const uint4 at = convert_uint4(as_uchar4(word)) * (uint)COPIES(pixel_bytes);
    atomic_inc(a + at.x);
    atomic_inc(b + at.y);
    atomic_inc(c + at.z);
    if (pixel_bytes != 4) atomic_inc(a + at.w);
}

// In RGB, each word starts one channel further on than the last.
INLINE void count_vector(uint4 words, uint index, local uint *cells, uint pixel_bytes) {
    const uint first = pixel_bytes == 3 ? index : 0;
    local uint *a = column(cells, pixel_bytes, first);
    local uint *b = column(cells, pixel_bytes, first + 1);
    local uint *c = column(cells, pixel_bytes, first + 2);
    const bool turns = pixel_bytes == 3;
    count_word(words.x, a, b, c, pixel_bytes);
    count_word(words.y, turns ? b : a, turns ? c : b, turns ? a : c, pixel_bytes);
    count_word(words.z, turns ? c : a, turns ? a : b, turns ? b : c, pixel_bytes);
    count_word(words.w, a, b, c, pixel_bytes);
}

INLINE void count(global const uchar *pixels, uint bytes, global uint *counts, local uint *cells,
                  uint pixel_bytes) {
    const uint item = get_local_id(0), items = get_local_size(0), copies = COPIES(pixel_bytes);
    for (uint cell = item; cell < CELLS(pixel_bytes); cell += items) cells[cell] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    // Neighbouring work-items load neighbouring vectors, each a round before it is needed.
    global const uint4 *vectors = (global const uint4 *)pixels;
    const uint vector_count = bytes / 16, stride = get_global_size(0);
    uint index = get_global_id(0);
    uint4 next = index < vector_count ? vectors[index] : (uint4)0;
    for (; index < vector_count; index += stride) {
        const uint4 words = next;
        if (index + stride < vector_count) next = vectors[index + stride];
        count_vector(words, index, cells, pixel_bytes);
    }
    for (uint at = vector_count * 16 + get_global_id(0); at < bytes; at += stride) {
        if (at % pixel_bytes < 3) atomic_inc(column(cells, pixel_bytes, at) + pixels[at] * copies);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (uint bin = item; bin < CHANNELS(pixel_bytes) * BINS; bin += items) {
        // Work-items whose bins share a bank start at different copies.
        uint sum = 0;
        for (uint copy = 0; copy < copies; ++copy) {
            sum += cells[bin * copies + (copy + bin * copies / 32) % copies];
        }
        if (sum != 0) atomic_add(counts + bin, sum);
    }
}

#else

// Neighbouring bytes count into different tables, or a flat colour would have each increment wait
// for the last. Twelve bytes are a whole number of pixels in every layout.
#define TABLES 12
// The padding keeps one level of two tables from sharing the low bits of its address, which the
// processor would take for a dependency.
#define PITCH (BINS + 16)

INLINE void count_byte(uchar level, uint position, local uint *cells, uint pixel_bytes) {
    if (position % pixel_bytes < 3) (cells + position % TABLES * PITCH)[level]++;
}

INLINE void count_word(ulong word, uint position, local uint *cells, uint pixel_bytes) {
#pragma unroll
    for (uint byte = 0; byte < 8; ++byte) {
#ifdef __ENDIAN_LITTLE__
        count_byte(word >> 8 * byte, position + byte, cells, pixel_bytes);
#else
        count_byte(word >> 8 * (7 - byte), position + byte, cells, pixel_bytes);
#endif
    }
}

INLINE void count(global const uchar *pixels, uint bytes, global uint *counts, local uint *cells,
                  uint pixel_bytes) {
    for (uint cell = 0; cell < TABLES * PITCH; ++cell) cells[cell] = 0;

    const uint start = get_group_id(0) * GROUP_BYTES, len = min(bytes - start, (uint)GROUP_BYTES);
    global const ulong *words = (global const ulong *)(pixels + start);
    for (global const ulong *end = words + len / 24 * 3; words != end; words += 3) {
        count_word(words[0], 0, cells, pixel_bytes);
        count_word(words[1], 8, cells, pixel_bytes);
        count_word(words[2], 16, cells, pixel_bytes);
    }
    for (uint at = len - len % 24; at < len; ++at) {
        count_byte(pixels[start + at], at, cells, pixel_bytes);
    }

    for (uint bin = 0; bin < CHANNELS(pixel_bytes) * BINS; ++bin) {
        uint sum = 0;
        for (uint table = bin / BINS; table < TABLES; table += pixel_bytes) {
            sum += cells[table * PITCH + bin % BINS];
        }
        if (sum != 0) atomic_add(counts + bin, sum);
    }
}

#endif

#define HISTOGRAM(name, pixel_bytes)                                                    \
    kernel void name(global const uchar *pixels, uint pixel_count, global uint *counts, \
                     local uint *cells) {                                               \
        count(pixels, pixel_count * pixel_bytes, counts, cells, pixel_bytes);           \
    }

HISTOGRAM(histogram_grey, 1)
HISTOGRAM(histogram_rgb, 3)
HISTOGRAM(histogram_rgba, 4)
