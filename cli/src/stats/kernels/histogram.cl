void count(global const uchar *pixels, uint pixel_count, global uint *counts, uint stride, uint channels) {
    for (uint pixel = get_global_id(0); pixel < pixel_count; pixel += get_global_size(0))
        for (uint channel = 0; channel < channels; ++channel)
            atomic_inc(&counts[channel * 256 + pixels[pixel * stride + channel]]);
}

kernel void histogram_grey(global const uchar *pixels, uint pixel_count, global uint *counts) {
    count(pixels, pixel_count, counts, 1, 1);
}

kernel void histogram_rgb(global const uchar *pixels, uint pixel_count, global uint *counts) {
    count(pixels, pixel_count, counts, 3, 3);
}

kernel void histogram_rgba(global const uchar *pixels, uint pixel_count, global uint *counts) {
    count(pixels, pixel_count, counts, 4, 3);
}
