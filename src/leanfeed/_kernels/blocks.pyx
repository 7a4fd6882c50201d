"""Files of blocks: some items and then their checksum, which is checked before any is used."""

import os

import numpy as np

from libc.stdint cimport uint64_t

include "reading.pxi"

cdef extern from "checksums.h" nogil:
    uint32_t block_checksum(const unsigned char *block, int64_t size, uint64_t number)
    void choose_checksum(bint portable)

cdef enum:
    KEPT_SHIFT = 5  # so many blocks, as a power of two, are read into kept memory at once
    DAMAGED = -2
    LEAP = 15  # rows that are passed over where they all lie in the blocks at hand
    DIRECT_BYTES = 262144  # in one call, so that they are checked while they are in the core's cache

CHECKSUM_BYTES = CHECKSUM
MOST_DIRECT_UNIT = SCRATCH // 2
KEPT_BLOCKS = 1 << KEPT_SHIFT


class Damaged(Exception):
    """A block fails its checksum. The argument is its number."""


def use_portable(bint portable):
    """For tests: do without the processor's own instructions."""
    choose_checksum(portable)


use_portable(False)


def block_shift(int64_t unit):
    """A block has 2**this items: as many as fit in a kilobyte, or one."""
    cdef int shift = 0
    while 0 < unit << shift + 1 <= BLOCK:
        shift += 1
    return shift


def sealed(const uint8_t[::1] data, int64_t block_bytes, int64_t first):
    """The bytes in blocks, numbered from `first` on. The last may be short."""
    cdef int64_t size = data.shape[0], blocks = (size + block_bytes - 1) // block_bytes, block, length
    result = np.empty(size + CHECKSUM * blocks, np.uint8)
    cdef uint8_t[::1] out = result
    cdef uint8_t *to
    cdef uint32_t checksum
    with nogil:
        for block in range(blocks):
            length = min(block_bytes, size - block * block_bytes)
            to = &out[block * (block_bytes + CHECKSUM)]
            memcpy(to, &data[block * block_bytes], length)
            checksum = block_checksum(to, length, first + block)
            memcpy(to + length, &checksum, CHECKSUM)
    return result


def unsealed(const uint8_t[::1] data, int64_t block_bytes, int64_t first, bint check):
    """The inverse of `sealed`. Raises `Damaged`."""
    cdef int64_t step = block_bytes + CHECKSUM, size = data.shape[0]
    cdef int64_t blocks = (size + step - 1) // step, block, length, bad = -1
    if blocks and size - (blocks - 1) * step <= CHECKSUM:
        raise Damaged(first + blocks - 1)
    result = np.empty(size - CHECKSUM * blocks, np.uint8)
    cdef uint8_t[::1] out = result
    with nogil:
        for block in range(blocks):
            length = min(step, size - block * step) - CHECKSUM
            if check and not _is_sound(<const char *>&data[block * step], length, first + block):
                bad = block
                break
            memcpy(&out[block * block_bytes], &data[block * step], length)
    if bad >= 0:
        raise Damaged(first + bad)
    return result


cdef inline bint _is_sound(const char *block, int64_t size, int64_t number) noexcept nogil:
    cdef uint32_t expected
    memcpy(&expected, block + size, CHECKSUM)
    return block_checksum(<const unsigned char *>block, size, number) == expected


cdef struct Source:
    int64_t items, size, step  # of the file, and the bytes of a whole block with its checksum
    int64_t bad  # the block that has failed
    bint check, direct
    uint32_t tag
    int tag_bytes  # with which a slot ends


cdef int _check(Source *source, const char *blocks, int64_t first, int64_t stop) noexcept nogil:
    cdef int64_t block, length
    for block in range(first, stop if source.check else first):
        length = min(source.step, source.size - block * source.step) - CHECKSUM
        if not _is_sound(blocks + (block - first) * source.step, length, block):
            source.bad = block
            return DAMAGED
    return 0


cdef inline void _move(char *to, const char *item, int64_t size) noexcept nogil:
    # Two copies of a size that the compiler knows, which overlap, beat a call for a narrow row.
    if size > 64:
        memcpy(to, item, size)
    elif size > 32:
        memcpy(to, item, 32)
        memcpy(to + size - 32, item + size - 32, 32)
    elif size >= 16:
        memcpy(to, item, 16)
        memcpy(to + size - 16, item + size - 16, 16)
    elif size >= 8:
        memcpy(to, item, 8)
        memcpy(to + size - 8, item + size - 8, 8)
    elif size >= 4:
        memcpy(to, item, 4)
        memcpy(to + size - 4, item + size - 4, 4)
    else:
        to[0], to[size >> 1], to[size - 1] = item[0], item[size >> 1], item[size - 1]


cdef inline void _tag(const Job *job, const Source *source, char *slot) noexcept nogil:
    cdef int byte
    for byte in range(min(source.tag_bytes, 4)):
        slot[job.stride - source.tag_bytes + byte] = source.tag >> 8 * byte


cdef inline int64_t _first_at(const Job *job, int64_t i, int64_t item) noexcept nogil:
    # The first run from the `i`th on that starts at this item or later.
    cdef int64_t stop = job.runs, middle
    while i < stop:
        middle = (i + stop) >> 1
        if job.firsts[middle] + job.origin < item:
            i = middle + 1
        else:
            stop = middle
    return i


cdef inline void _copy_sized(const Job job, const Source source, int64_t i, int64_t stop, const char *file, int64_t half) noexcept nogil:
    # `half` is a constant: a row is two pieces of that size, which may overlap. With 0 it has any size.
    cdef int64_t last = job.runs - 1, item
    cdef char *slot
    cdef const char *row
    for i in range(i, stop):
        slot = _place(&job, min(i + AHEAD, last))
        prefetch(slot, 1)
        if half == 0 or half >= 8:
            prefetch(slot + min(job.stride, 64) - 1, 1)
        if half == 0:
            prefetch(slot + min(job.stride, 128) - 1, 1)
        item = job.firsts[i] + job.origin
        slot, row = _place(&job, i), file + item * job.unit + (item >> job.block_shift) * CHECKSUM
        if half:
            memcpy(slot, row, half)
            memcpy(slot + job.unit - half, row + job.unit - half, half)
        else:
            memcpy(slot, row, job.unit)
        if source.tag_bytes == 1:
            slot[job.stride - 1] = source.tag
        else:
            _tag(&job, &source, slot)


cdef void _copy_rows(const Job job, const Source source, int64_t i, int64_t stop, const char *file) noexcept nogil:
    # Runs of one item each.
    if job.unit <= 2:
        _copy_sized(job, source, i, stop, file, 1)
    elif job.unit <= 4:
        _copy_sized(job, source, i, stop, file, 2)
    elif job.unit <= 8:
        _copy_sized(job, source, i, stop, file, 4)
    elif job.unit <= 16:
        _copy_sized(job, source, i, stop, file, 8)
    elif job.unit <= 32:
        _copy_sized(job, source, i, stop, file, 16)
    elif job.unit <= 64:
        _copy_sized(job, source, i, stop, file, 32)
    else:
        _copy_sized(job, source, i, stop, file, 0)


cdef inline void _copy_items(const Job *job, const Source *source, char *slot, const char *file, int64_t item, int64_t stop) noexcept nogil:
    cdef int64_t count
    while item < stop:
        count = min((item | (<int64_t>1 << job.block_shift) - 1) + 1, stop) - item
        if job.stride != job.unit:
            count = 1
        _move(slot, file + _byte(job, item - job.origin), count * job.unit)
        _tag(job, source, slot)
        slot += count * job.stride
        item += count


cdef int _load(Job *job, Source *source, char *scratch, int64_t first, int64_t stop, char **file) noexcept nogil:
    # Reads and checks some blocks. `file` becomes the address that byte 0 would have.
    cdef int64_t start = first * source.step, end = min(stop * source.step, source.size), got = 0
    cdef iovec part
    cdef int failure
    if source.direct:  # past the page cache, only whole sectors can be read
        start -= start % SECTOR
        part.iov_base, part.iov_len = scratch, (end - start + SECTOR - 1) // SECTOR * SECTOR
        while True:
            got = preadv(job.fd, &part, 1, start)
            if got >= 0 or errno != EINTR:
                break
        if got < end - start:
            return errno if got < 0 else TOO_SHORT
    else:
        part.iov_base, part.iov_len = scratch, end - start
        failure = _read(job, &part, 1, start)
        if failure:
            return failure
    file[0] = <char *>(<uintptr_t>scratch - <uintptr_t>start)
    return _check(source, file[0] + first * source.step, first, stop)


cdef int _through_scratch(Job *job, Source *source, char *scratch) noexcept nogil:
    cdef int shift = job.block_shift, failure
    cdef int64_t most = (SCRATCH - 2 * SECTOR) // source.step, gap = job.gap // source.step
    cdef int64_t i = 0, j, item, end, low = 0, high = 0, first, stop, block
    cdef bint are_rows = job.counts == NULL and job.count == 1
    cdef char *file = NULL
    cdef char *slot
    while i < job.runs:
        item = job.firsts[i] + job.origin
        end = item + _count(job, i)
        slot = _place(job, i)
        while item < end:
            if not low <= item < high:
                first = item >> shift
                stop = min((end - 1 >> shift) + 1, first + most)
                j = i + 1
                while j < job.runs:
                    if are_rows and j + LEAP < job.runs and job.firsts[j + LEAP] + job.origin >> shift <= min(stop, first + most - 1):
                        j += LEAP
                    block = job.firsts[j] + job.origin >> shift
                    if block > stop + gap or block >= first + most:
                        break
                    block = (job.firsts[j] + job.origin + _count(job, j) - 1 >> shift) + 1
                    stop = min(max(stop, block), first + most)
                    j += 1
                job.done = i
                failure = _load(job, source, scratch, first, stop, &file)
                if failure:
                    return failure
                low, high = first << shift, stop << shift
            if are_rows:
                j = _first_at(job, i, high)
                _copy_rows(job[0], source[0], i, j, file)
                i = j - 1
                break
            prefetch(_place(job, min(i + AHEAD, job.runs - 1)), 1)
            _copy_items(job, source, slot, file, item, min(end, high))
            slot += (min(end, high) - item) * job.stride
            item = min(end, high)
        i += 1
    return 0


cdef int _into_place(Job *job, Source *source) noexcept nogil:
    # Each item is a block, and wide enough to be read straight into its slot.
    cdef iovec parts[PARTS]
    cdef char *slots[SLOTS]
    cdef uint32_t checksums[SLOTS]
    cdef int64_t i = 0, within = 0, first = 0, item, count, k
    cdef int failure
    while i < job.runs:
        job.done, count = i, 0
        while i < job.runs and count < SLOTS and count * job.unit < DIRECT_BYTES:
            if within == _count(job, i):
                i, within = i + 1, 0
                continue
            item = job.firsts[i] + job.origin + within
            if count == 0:
                first = item
            elif item != first + count:
                break
            slots[count] = _place(job, i) + within * job.stride
            parts[2 * count].iov_base, parts[2 * count].iov_len = slots[count], job.unit
            parts[2 * count + 1].iov_base, parts[2 * count + 1].iov_len = &checksums[count], CHECKSUM
            count, within = count + 1, within + 1
        failure = _read(job, parts, 2 * count, first * source.step)
        if failure:
            return failure
        for k in range(count):
            if source.check and checksums[k] != block_checksum(<unsigned char *>slots[k], job.unit, first + k):
                source.bad = first + k
                return DAMAGED
            _tag(job, source, slots[k])
    return 0


cdef int _from_kept(Job *job, Source *source, char *kept, uint8_t *have) noexcept nogil:
    cdef int shift = job.block_shift + KEPT_SHIFT, failure
    cdef int64_t i, page, item, first, blocks = (source.size + source.step - 1) // source.step
    cdef char *file
    job.advised = True
    for i in range(job.runs):
        item = job.firsts[i] + job.origin
        for page in range(item >> shift, (item + _count(job, i) - 1 >> shift) + 1 if _count(job, i) else 0):
            if not have[page]:  # two threads may both fill a page, with the same bytes
                first = page << KEPT_SHIFT
                failure = _load(job, source, kept + first * source.step, first, min(first + (1 << KEPT_SHIFT), blocks), &file)
                if failure:
                    return failure
                have[page] = True
    if job.counts == NULL and job.count == 1:
        _copy_rows(job[0], source[0], 0, job.runs, kept)
        return 0
    for i in range(job.runs):
        prefetch(_place(job, min(i + AHEAD, job.runs - 1)), 1)
        item = job.firsts[i] + job.origin
        _copy_items(job, source, _place(job, i), kept, item, item + _count(job, i))
    return 0


def gather(
    int fd,
    int64_t items,
    int64_t unit,
    int64_t first_item,
    const int64_t[::1] firsts,
    counts,
    const int64_t[::1] slots,
    const uintptr_t[::1] blocks,
    int shift,
    int64_t gap,
    uint8_t[::1] kept=None,
    uint8_t[::1] have=None,
    bint direct=False,
    bint check=True,
    int64_t stride=0,
    uint32_t tag=0,
    int tag_bytes=0,
):
    """As `scatter`, from a file of `items` items of `unit` bytes, of which the first is `first_item`.

    A slot has `stride` bytes, and ends with `tag_bytes` of `tag`. Raises `Damaged` or `EOFError`.
    """
    cdef Job job
    cdef Source source
    cdef int failure = 0, is_ascending = True
    cdef int64_t i
    if firsts.shape[0] == 0:
        return
    job = _job(fd, firsts, counts, slots, blocks, shift, gap, unit, stride)
    job.origin, job.block_shift = -first_item, block_shift(unit)
    source.items, source.step = items, (unit << job.block_shift) + CHECKSUM
    source.size = items * unit + ((items - 1 >> job.block_shift) + 1) * CHECKSUM
    source.check, source.direct, source.tag, source.tag_bytes = check, direct and kept is None, tag, tag_bytes
    if unit <= 0 or unit + tag_bytes > job.stride or (source.direct and unit > MOST_DIRECT_UNIT):
        raise ValueError("the items don't fit their slots, or the scratch")
    if kept is not None and (kept.shape[0] < source.size or have.shape[0] <= items >> job.block_shift + KEPT_SHIFT):
        raise ValueError("the kept memory is too small")
    cdef char *scratch = NULL
    if posix_memalign(<void **>&scratch, SECTOR, SCRATCH):
        raise MemoryError
    with nogil:
        for i in range(1, job.runs):
            is_ascending &= firsts[i - 1] <= firsts[i]
        if not is_ascending or firsts[0] < first_item:
            failure = TOO_SHORT
        for i in range(0 if job.counts else job.runs - 1, job.runs):
            if _count(&job, i) < 0 or firsts[i] - first_item + _count(&job, i) > items:
                failure = TOO_SHORT
        if failure:
            pass
        elif kept is not None:
            failure = _from_kept(&job, &source, <char *>&kept[0], &have[0])
        elif unit >= DIRECT and not direct:
            failure = _into_place(&job, &source)
        else:
            failure = _through_scratch(&job, &source, scratch)
    free(scratch)
    if failure == DAMAGED:
        raise Damaged(source.bad)
    if failure == TOO_SHORT:
        raise EOFError
    if failure:
        raise OSError(failure, os.strerror(failure))
