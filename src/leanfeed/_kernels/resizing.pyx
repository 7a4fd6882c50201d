"""Resizes a part of an image of bytes, bilinearly and with antialiasing, as Pillow does."""

import numpy as np

from libc.math cimport ceil, fabs
from libc.stdint cimport uint8_t

cdef extern from *:
    """
    #include "vectors.h"
    typedef float four_floats __attribute__((vector_size(16)));

    /* Up to four channels at once, so `out` and `line` have spare floats at their ends. Each pixel
       has as many taps, so that no branch is mispredicted. */
    static inline __attribute__((always_inline)) void blend_pixels(
        float *out, const float *line, const int *starts, const float *weights, int width, int channels, int taps
    ) {
        for (int x = 0; x < width; x++, weights += taps, out += channels) {
            four_floats sum = {0.5f, 0.5f, 0.5f, 0.5f}, pixel;
            for (int tap = 0; tap < taps; tap++) {
                memcpy(&pixel, line + starts[x] + tap * channels, sizeof pixel);
                sum += pixel * weights[tap];
            }
            memcpy(out, &sum, sizeof sum);
        }
    }

    VECTORISED static void blend_line(
        uint8_t *restrict out, float *restrict blended, const float *line, const int *starts,
        const float *weights, int width, int channels, int taps
    ) {
        /* With constants the compiler writes better code. */
        if (channels == 3 && taps == 2) blend_pixels(blended, line, starts, weights, width, 3, 2);
        else if (channels == 3 && taps == 3) blend_pixels(blended, line, starts, weights, width, 3, 3);
        else if (channels == 3 && taps == 4) blend_pixels(blended, line, starts, weights, width, 3, 4);
        else blend_pixels(blended, line, starts, weights, width, channels, taps);
        for (long at = 0; at < (long) width * channels; at++) out[at] = (int) blended[at];
    }

    VECTORISED static void add_row(
        float *restrict line, const uint8_t *restrict row, float weight, long count, int is_first
    ) {
        if (is_first) for (long at = 0; at < count; at++) line[at] = weight * row[at];
        else for (long at = 0; at < count; at++) line[at] += weight * row[at];
    }
    """
    void blend_line(
        uint8_t *out, float *blended, const float *line, const int *starts, const float *weights,
        int width, int channels, int taps,
    ) nogil
    void add_row(float *line, const uint8_t *row, float weight, long count, bint is_first) nogil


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
        self.weights = np.zeros((size, 2 * <int>ceil(reach) + 2), np.float32)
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
    cdef int height = out.shape[0], width = out.shape[1], channels = out.shape[2], y, tap
    if channels != image.shape[2] or not 0 < channels <= 4:
        raise ValueError("expected up to four channels, and as many in both")
    cdef _Taps across = _Taps(box[0], box[2], image.shape[1], width)
    cdef _Taps down = _Taps(box[1], box[3], image.shape[0], height)
    cdef int left = across.firsts[0]
    cdef long cells = (across.firsts[width - 1] + across.counts[width - 1] - left) * channels
    cdef int taps = np.max(across.counts)
    cdef float[::1] line = np.zeros(cells + taps * channels + 4, np.float32)
    cdef float[::1] blended = np.empty(width * channels + 4, np.float32)
    order = slice(None, None, -1 if mirrored else 1)
    cdef int[::1] starts = (np.asarray(across.firsts)[order] - left) * channels
    cdef float[:, ::1] weights = np.asarray(across.weights)[order, :taps].copy()
    with nogil:
        for y in range(height):
            for tap in range(down.counts[y]):
                add_row(&line[0], &image[down.firsts[y] + tap, left, 0], down.weights[y, tap], cells, tap == 0)
            blend_line(&out[y, 0, 0], &blended[0], &line[0], &starts[0], &weights[0, 0], width, channels, taps)
