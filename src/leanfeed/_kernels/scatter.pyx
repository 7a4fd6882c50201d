"""Reads runs of items from a file, in few system calls, each to its own place in memory."""

import os

include "reading.pxi"

cdef enum:
    PAGE = 65536

SCRATCH_BYTES = SCRATCH
KEPT_PAGE_BYTES = PAGE


cdef inline int64_t _start(const Job *job, int64_t i) noexcept nogil:
    return job.origin + job.firsts[i] * job.unit


cdef inline int64_t _size(const Job *job, int64_t i) noexcept nogil:
    return _count(job, i) * job.unit


cdef inline void _copy_runs(const Job job, int64_t i, int64_t stop, const char *source, int64_t at, int64_t size) noexcept nogil:
    # A `size` of 0 means that each run has its own.
    cdef char *ahead
    for i in range(i, stop):
        ahead = _place(&job, min(i + AHEAD, job.runs - 1))
        prefetch(ahead, 1)
        if size == 0 or size > 8:
            prefetch(ahead + 64, 1)
            prefetch(ahead + min(size or 128, 192) - 1, 1)
        memcpy(_place(&job, i), source + (_start(&job, i) - at), size or _size(&job, i))


cdef inline void _copy(const Job job, int64_t i, int64_t stop, const char *source, int64_t at) noexcept nogil:
    cdef int64_t size = 0 if job.counts else job.count * job.unit
    if size == 8:  # labels: a copy of a size that the compiler knows is one instruction
        _copy_runs(job, i, stop, source, at, 8)
    elif size == 4:
        _copy_runs(job, i, stop, source, at, 4)
    else:
        _copy_runs(job, i, stop, source, at, size)


cdef int _from_file(Job *job, char *scratch) noexcept nogil:
    cdef iovec parts[PARTS]
    cdef int64_t i, start, stop, at, size
    cdef int count, failure = 0
    while job.done < job.runs and not failure:
        i = job.done
        start = stop = _start(job, i)
        if _size(job, i) >= DIRECT:
            count = 0
            while i < job.runs and count < PARTS and _start(job, i) == stop and _size(job, i):
                parts[count].iov_base, parts[count].iov_len = _place(job, i), _size(job, i)
                stop += _size(job, i)
                count += 1
                i += 1
            failure = _read(job, parts, count, start)
        else:
            while i < job.runs:
                at, size = _start(job, i), _size(job, i)
                if at < start or at > stop + job.gap or at + size - start > SCRATCH:
                    break
                stop = max(stop, at + size)
                i += 1
            parts[0].iov_base, parts[0].iov_len = scratch, stop - start
            failure = _read(job, parts, stop > start, start)
            if not failure:
                _copy(job[0], job.done, i, scratch, start)
        job.done = i
    return failure


cdef int _from_disk(Job *job, char *scratch) noexcept nogil:
    # Past the page cache, only whole sectors can be read, and only into aligned memory.
    cdef iovec part
    cdef int64_t i = 0, j, start = 0, stop = 0, at, end, got
    while i < job.runs:
        at, end = _start(job, i), _start(job, i) + _size(job, i)
        while at < end:
            if not start <= at < stop:
                start, stop = at - at % SECTOR, end
                for j in range(i + 1, job.runs):
                    if _start(job, j) > stop + job.gap or _start(job, j) >= start + SCRATCH:
                        break
                    stop = max(stop, _start(job, j) + _size(job, j))
                part.iov_base = scratch
                part.iov_len = min(SCRATCH, (stop - start + SECTOR - 1) // SECTOR * SECTOR)
                got = preadv(job.fd, &part, 1, start)
                stop = start + max(got, 0)
                if got < 0 and errno == EINTR:
                    continue
                if stop <= at:
                    return errno if got < 0 else TOO_SHORT
            prefetch(_place(job, min(i + AHEAD, job.runs - 1)), 1)
            got = min(end, stop) - at
            memcpy(_place(job, i) + (at - _start(job, i)), scratch + (at - start), got)
            at += got
        i += 1
    return 0


cdef int _from_kept(Job *job, char *kept, int64_t kept_size, uint8_t *have) noexcept nogil:
    cdef iovec part
    cdef int64_t i, page, start, stop
    cdef int failure
    job.advised = True
    for i in range(job.runs):
        start = _start(job, i)
        stop = start + _size(job, i)
        if start < 0 or stop > kept_size:
            return TOO_SHORT
        for page in range(start // PAGE, (stop + PAGE - 1) // PAGE):
            if not have[page]:  # two threads may both fill a page, with the same bytes
                part.iov_base, part.iov_len = kept + page * PAGE, min(PAGE, kept_size - page * PAGE)
                failure = _read(job, &part, 1, page * PAGE)
                if failure:
                    return failure
                have[page] = True
    _copy(job[0], 0, job.runs, kept, 0)
    return 0


def start_write_back(int fd):
    """Have the disk start on what was written to a file, without waiting for it."""
    with nogil:
        start_writing(fd)


def bypass_cache(int fd):
    """Make a descriptor read past the page cache, and say whether its file system allows that."""
    return set_direct(fd)


def scatter(
    int fd,
    int64_t origin,
    int64_t unit,
    const int64_t[::1] firsts,
    counts,
    const int64_t[::1] slots,
    const uintptr_t[::1] blocks,
    int shift,
    int64_t gap,
    uint8_t[::1] kept=None,
    uint8_t[::1] have=None,
    bint direct=False,
    int64_t stride=0,
    uint32_t tag=0,
    int tag_bytes=0,
):
    """Copy `counts[i]` items of `unit` bytes, from item `firsts[i]` on, to slot `slots[i]`.

    Item 0 is at byte `origin`. Slot `s` is item `s % 2**shift` at the address `blocks[s >> shift]`,
    and the caller vouches for that memory. `counts` may be one number. Runs at most `gap` bytes
    apart share a read. With `kept`, each page of the file is read into it once, as `have` records.
    `direct` says that the descriptor bypasses the cache. Raises `EOFError` if the file is too short.
    With a `stride`, each run is one item, whose slot has so many bytes and ends with the `tag`.
    """
    cdef Job job
    cdef int failure
    cdef int64_t i
    if firsts.shape[0] == 0 or unit == 0:
        return
    job = _job(fd, firsts, counts, slots, blocks, shift, gap, unit, stride)
    job.origin = origin
    cdef char *scratch = NULL
    if posix_memalign(<void **>&scratch, SECTOR, SCRATCH):
        raise MemoryError
    with nogil:
        if direct:
            failure = _from_disk(&job, scratch)
        elif kept is None:
            failure = _from_file(&job, scratch)
        else:
            failure = _from_kept(&job, <char *>&kept[0], kept.shape[0], &have[0])
        for i in range(job.runs if tag_bytes else 0):
            memcpy(_place(&job, i) + stride - tag_bytes, &tag, tag_bytes)
    free(scratch)
    if failure == TOO_SHORT:
        raise EOFError
    if failure:
        raise OSError(failure, os.strerror(failure))
