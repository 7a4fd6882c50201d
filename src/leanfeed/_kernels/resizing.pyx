"""Resizes a part of an image of bytes, bilinearly and with antialiasing, as Pillow does."""

import numpy as np

from libc.math cimport ceil, fabs
from libc.stdint cimport uint8_t

cdef extern from *:
    """
    #include <string.h>
    typedef float four_floats __attribute__((vector_size(16)));

    /* Up to four channels at once. `line` has spare floats at its end. */
    static inline void blend_pixel(unsigned char *out, const float *line, const float *weights,
                                   int count, int channels) {
        four_floats sum = {0.5f, 0.5f, 0.5f, 0.5f}, pixel;
        for (int tap = 0; tap < count; tap++) {
            memcpy(&pixel, line + tap * channels, sizeof pixel);
            sum += pixel * weights[tap];
        }
        for (int channel = 0; channel < channels; channel++) out[channel] = (int)sum[channel];
    }

    static void add_row(float *restrict line, const unsigned char *restrict row, float weight, long count) {
        for (long at = 0; at < count; at++) line[at] += weight * row[at];
    }
    """
    void blend_pixel(uint8_t *out, const float *line, const float *weights, int count, int channels) nogil
    void add_row(float *line, const uint8_t *row, float weight, long count) nogil


cdef class _Taps:
    """For each pixel of one axis of the result: its first source pixel, and the weights from there."""

    cdef int[::1] firsts, counts
    cdef float[:, ::1] weights

    def __init__(self, double start, double stop, int source, int size):
        if not (0 <= start < stop <= source + 1e-6 and size > 0):
            raise ValueError("the box lies outside the image")
        cdef double scale = (stop - start) / size, reach = max(scale, 1.0), centre, total
        cdef int at, tap, first, count
        self.firsts, self.counts = np.empty(size, np.intc), np.empty(size, np.intc)
        self.weights = np.empty((size, 2 * <int>ceil(reach) + 2), np.float32)
        for at in range(size):
            centre = start + (at + 0.5) * scale
            first = min(max(<int>(centre - reach + 0.5), 0), source - 1)
            count = max(min(<int>(centre + reach + 0.5), source) - first, 1)
            total = 0
            for tap in range(count):
                self.weights[at, tap] = max(1 - fabs(first + tap + 0.5 - centre) / reach, 1e-9)
                total += self.weights[at, tap]
            for tap in range(count):
                self.weights[at, tap] /= total
            self.firsts[at], self.counts[at] = first, count


def resize(const uint8_t[:, :, ::1] image, box, uint8_t[:, :, ::1] out, bint mirrored):
    """Fill `out` from the `box` of `image`: its left, top, right and bottom, in pixels."""
    cdef int height = out.shape[0], width = out.shape[1], channels = out.shape[2], y, x, tap
    if channels != image.shape[2] or not 0 < channels <= 4:
        raise ValueError("expected up to four channels, and as many in both")
    cdef _Taps across = _Taps(box[0], box[2], image.shape[1], width)
    cdef _Taps down = _Taps(box[1], box[3], image.shape[0], height)
    cdef int left = across.firsts[0]
    cdef long cells = (across.firsts[width - 1] + across.counts[width - 1] - left) * channels
    cdef float[::1] line = np.zeros(cells + 4, np.float32)
    cdef uint8_t *pixel
    cdef const float *source
    with nogil:
        for y in range(height):
            line[:] = 0
            for tap in range(down.counts[y]):
                add_row(&line[0], &image[down.firsts[y] + tap, left, 0], down.weights[y, tap], cells)
            for x in range(width):
                pixel = &out[y, width - 1 - x if mirrored else x, 0]
                source = &line[(across.firsts[x] - left) * channels]
                if channels == 3:  # a constant, for which the compiler writes better code
                    blend_pixel(pixel, source, &across.weights[x, 0], across.counts[x], 3)
                else:
                    blend_pixel(pixel, source, &across.weights[x, 0], across.counts[x], channels)
