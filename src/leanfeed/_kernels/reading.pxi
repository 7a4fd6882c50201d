# What reading runs of items from a file takes, whether or not the file has blocks.

from libc.errno cimport EINTR, errno
from libc.stdint cimport int64_t, uint8_t, uint32_t, uintptr_t
from libc.stdlib cimport free
from posix.stdlib cimport posix_memalign
from libc.string cimport memcpy

cdef extern from * nogil:
    """
    #include <errno.h>
    #include <fcntl.h>
    #include <sys/uio.h>
    #include <unistd.h>
    #if defined(__linux__) && defined(RWF_NOWAIT)
    #define read_cached(fd, parts, count, at) preadv2(fd, parts, count, at, RWF_NOWAIT)
    #define start_reading(fd, at, size) posix_fadvise(fd, at, size, POSIX_FADV_WILLNEED)
    #define start_writing(fd) sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE)
    #define set_direct(fd) (fcntl(fd, F_SETFL, O_DIRECT) == 0)
    #else
    #define set_direct(fd) 0
    #define start_writing(fd) ((void)0)
    #define read_cached preadv
    #define start_reading(fd, at, size) ((void)0)
    #endif
    """
    struct iovec:
        void *iov_base
        size_t iov_len
    ssize_t preadv(int fd, const iovec *parts, int count, int64_t at)
    ssize_t read_cached(int fd, const iovec *parts, int count, int64_t at)
    void start_reading(int fd, int64_t at, int64_t size)
    void start_writing(int fd)
    bint set_direct(int fd)
    int EAGAIN
    void prefetch "__builtin_prefetch"(const void *address, int for_writing)

cdef enum:
    SCRATCH = 131072  # stays in a core's own cache between the read and the copies
    DIRECT = 2048  # runs this long are read straight into place
    NARROW = 32768
    PARTS = 128
    SLOTS = 64  # which take two parts each
    SECTOR = 4096
    AHEAD = 16
    BLOCK = 1024
    CHECKSUM = 4
    TOO_SHORT = -1


cdef struct Job:
    int fd, shift
    bint advised
    int64_t origin, unit, count, gap, runs, done
    int64_t stride  # of slots
    int block_shift  # a block has 2**this items; or -1, in a file without blocks
    const int64_t *firsts
    const int64_t *counts
    const int64_t *slots
    const uintptr_t *blocks


cdef Job _job(
    int fd, const int64_t[::1] firsts, counts, const int64_t[::1] slots, const uintptr_t[::1] blocks,
    int shift, int64_t gap, int64_t unit, int64_t stride,
) except *:
    # For a file without header or blocks. It borrows the arrays.
    cdef const int64_t[::1] each
    cdef Job job
    job.fd, job.shift, job.advised, job.counts, job.count = fd, shift, False, NULL, 0
    job.unit, job.stride, job.gap, job.runs, job.done = unit, stride or unit, gap, firsts.shape[0], 0
    job.firsts, job.slots, job.blocks = &firsts[0], &slots[0], &blocks[0]
    job.origin, job.block_shift = 0, -1
    if isinstance(counts, int):
        job.count = counts
    else:
        each = counts
        job.counts = &each[0]
    return job


cdef inline int64_t _count(const Job *job, int64_t i) noexcept nogil:
    return job.counts[i] if job.counts else job.count


cdef inline int64_t _byte(const Job *job, int64_t item) noexcept nogil:
    if job.block_shift < 0:
        return job.origin + item * job.unit
    item += job.origin  # which counts items here
    return item * job.unit + (item >> job.block_shift) * CHECKSUM


cdef inline char *_place(const Job *job, int64_t i) noexcept nogil:
    cdef int64_t slot = job.slots[i], inside = slot & ((<int64_t>1 << job.shift) - 1)
    return <char *>job.blocks[slot >> job.shift] + inside * job.stride


cdef void _advise_rest(Job *job) noexcept nogil:
    # One thread can keep the disk's queue full by asking for everything before it waits.
    cdef int64_t i = job.done, start, stop
    while i < job.runs:
        start = stop = _byte(job, job.firsts[i])
        while i < job.runs and _byte(job, job.firsts[i]) <= stop + 4096 and stop - start < SCRATCH:
            stop = max(stop, _byte(job, job.firsts[i] + _count(job, i)))
            i += 1
        if job.block_shift >= 0:  # the rest of the first block and of the last
            start, stop = max(start - BLOCK, 0), stop + BLOCK
        if stop > start:  # a narrow field is read ahead, for the waves that follow
            start_reading(job.fd, start, max(stop - start, min(16 * (stop - start), NARROW)))


cdef int _read(Job *job, iovec *parts, int count, int64_t at) noexcept nogil:
    cdef ssize_t got
    cdef bint probing
    while count:
        probing = not job.advised
        got = read_cached(job.fd, parts, count, at) if probing else preadv(job.fd, parts, count, at)
        if got < 0 and not probing and errno != EINTR:
            return errno
        if got == 0 and not probing:
            return TOO_SHORT
        if got < 0 and probing and errno != EAGAIN:
            job.advised = True  # this file system can't tell what is cached
        got = max(got, 0)
        at += got
        while count and <size_t>got >= parts.iov_len:
            got -= parts.iov_len
            parts += 1
            count -= 1
        if count:
            parts.iov_base = <char *>parts.iov_base + got
            parts.iov_len -= got
            if not job.advised:
                job.advised = True
                _advise_rest(job)
    return 0
