"""Finds the cells of delimited text. A cell is a span of the text: nothing is copied."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t
from libc.string cimport memchr, memcmp, memcpy

cdef extern from *:
    """
    #ifdef __SSE2__
    #include <emmintrin.h>
    static inline uint32_t matches16(const uint8_t *text, uint8_t byte) {
        __m128i bytes = _mm_loadu_si128((const __m128i *) text);
        return _mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(byte)));
    }
    #else
    static inline uint32_t matches16(const uint8_t *text, uint8_t byte) {
        uint32_t mask = 0;
        for (int i = 0; i < 16; i++) mask |= (uint32_t) (text[i] == byte) << i;
        return mask;
    }
    #endif
    """
    uint32_t matches16(const uint8_t* text, uint8_t byte) noexcept nogil
    int __builtin_ctzll(unsigned long long) noexcept nogil

cdef enum:
    UNFINISHED = -1  # the record goes on past the text at hand
    STRAY_QUOTE = -2  # text follows a closing quote
    MOST_ODD = 256  # odd records that one call reports
    SPACE = 32
    TAB = 9
    RETURN = 13

cdef struct Scanner:
    uint8_t* text
    Py_ssize_t size
    bint final
    const uint8_t* separator
    Py_ssize_t separator_size
    bint spaces_separate
    int quote, escape  # -1 for none
    uint8_t newline
    Py_ssize_t width
    # The record that is being read:
    int32_t* starts
    int32_t* ends
    Py_ssize_t end, lines
    bint overflows  # a cell beyond `width` has text


cdef inline bint is_padding(Scanner* s, uint8_t byte) noexcept nogil:
    if byte == SPACE or byte == TAB:
        return s.spaces_separate or byte != s.separator[0]
    return byte == RETURN and s.newline != RETURN


cdef inline bint at_separator(Scanner* s, Py_ssize_t at) noexcept nogil:
    if s.spaces_separate:
        return s.text[at] == SPACE or s.text[at] == TAB
    return s.text[at] == s.separator[0] and (
        s.separator_size == 1
        or at + s.separator_size <= s.size
        and memcmp(s.text + at, s.separator, s.separator_size) == 0
    )


cdef Py_ssize_t split_plain(Scanner* s, Py_ssize_t at, Py_ssize_t end) noexcept nogil:
    """Split a line without quotes into exactly `width` cells, or else return 0."""
    cdef Py_ssize_t cell = 0, last = s.width - 1, found
    cdef unsigned long long mask
    cdef uint8_t separator = s.separator[0]
    cdef const uint8_t* text = s.text
    cdef int32_t* starts = s.starts
    cdef int32_t* ends = s.ends
    if end + 64 > s.size:
        return 0
    starts[0] = <int32_t> at
    while at < end:
        mask = (
            matches16(text + at, separator)
            | <unsigned long long> matches16(text + at + 16, separator) << 16
            | <unsigned long long> matches16(text + at + 32, separator) << 32
            | <unsigned long long> matches16(text + at + 48, separator) << 48
        )
        if end - at < 64:
            mask &= (1ULL << (end - at)) - 1
        while mask:
            if cell == last:
                return 0
            found = at + __builtin_ctzll(mask)
            ends[cell] = <int32_t> found
            cell += 1
            starts[cell] = <int32_t> (found + 1)
            mask &= mask - 1
        at += 64
    ends[cell] = <int32_t> end
    return s.width if cell == last else 0


cdef void trim(Scanner* s) noexcept nogil:
    cdef Py_ssize_t cell
    for cell in range(s.width):
        while s.starts[cell] < s.ends[cell] and is_padding(s, s.text[s.starts[cell]]):
            s.starts[cell] += 1
        while s.starts[cell] < s.ends[cell] and is_padding(s, s.text[s.ends[cell] - 1]):
            s.ends[cell] -= 1


cdef Py_ssize_t split_any(Scanner* s, Py_ssize_t at) noexcept nogil:
    """Split any record, and return its cell count. A cell with escapes gets `~start`."""
    cdef Py_ssize_t cells = 0, start, end
    cdef bint escaped, stray = False
    cdef const uint8_t* text = s.text
    while True:
        while at < s.size and is_padding(s, text[at]):
            at += 1
        if s.spaces_separate and cells and (at == s.size or text[at] == s.newline):
            break
        escaped = False
        if at < s.size and text[at] == s.quote:
            at += 1
            start = at
            while True:
                if at >= s.size:
                    return UNFINISHED
                if at + 1 < s.size and (
                    text[at] == s.escape or text[at] == s.quote and text[at + 1] == s.quote
                ):
                    escaped = True
                    at += 1
                elif text[at] == s.quote:
                    break
                s.lines += text[at] == s.newline
                at += 1
            end = at
            at += 1
            while at < s.size and text[at] != s.newline and not at_separator(s, at):
                stray |= not is_padding(s, text[at])
                at += 1
        else:
            start = at
            while at < s.size and text[at] != s.newline and not at_separator(s, at):
                at += 1
            end = at
            while end > start and is_padding(s, text[end - 1]):
                end -= 1
        if cells < s.width:
            s.starts[cells] = <int32_t> (~start if escaped else start)
            s.ends[cells] = <int32_t> end
        elif end > start:
            s.overflows = True
        cells += 1
        if at == s.size or text[at] == s.newline:
            break
        at += s.separator_size
    if at == s.size and not s.final:
        return UNFINISHED
    s.end = at
    return STRAY_QUOTE if stray else cells


cdef void unescape(Scanner* s) noexcept nogil:
    cdef Py_ssize_t cell, source, target
    for cell in range(s.width):
        if s.starts[cell] < 0:
            s.starts[cell] = ~s.starts[cell]
            source = target = s.starts[cell]
            while source < s.ends[cell]:
                if source + 1 < s.ends[cell] and (
                    s.text[source] == s.quote or s.text[source] == s.escape
                ) and (s.text[source + 1] == s.quote or s.text[source + 1] == s.escape):
                    source += 1
                s.text[target] = s.text[source]
                source += 1
                target += 1
            s.ends[cell] = <int32_t> target


cdef inline bint is_blank(Scanner* s, Py_ssize_t cells) noexcept nogil:
    cdef Py_ssize_t cell
    for cell in range(min(cells, s.width)):
        if s.starts[cell] != s.ends[cell]:
            return False
    return not s.overflows


def split_records(
    uint8_t[::1] text,
    Py_ssize_t at,
    bint final,
    bytes separator,
    int quote,
    int escape,
    uint8_t newline,
    bytes header,
    Py_ssize_t lacking,
    Py_ssize_t spare,
    int32_t[:, ::1] starts,
    int32_t[:, ::1] ends,
    int64_t[:, ::1] places,
):
    cdef Scanner s
    cdef Py_ssize_t rows = 0, lines = 0, fillers = 0, padded = 0, odd = 0, cells, cell, end
    cdef Py_ssize_t header_size = len(header)
    cdef const char* header_text = header
    cdef int64_t[MOST_ODD][4] oddities
    cdef const uint8_t* found
    cdef bint plain
    if not (
        0 <= at <= text.shape[0] < 2**31
        and separator
        and starts.shape[0] == ends.shape[0] == places.shape[0]
        and starts.shape[1] == ends.shape[1] > 0
        and places.shape[1] == 3
    ):
        raise ValueError("the buffers don't fit each other")
    s.text, s.size, s.final = &text[0], text.shape[0], final
    s.separator, s.separator_size = separator, len(separator)
    s.spaces_separate = separator == b" "
    s.quote, s.escape, s.newline, s.width = quote, escape, newline, starts.shape[1]
    with nogil:
        while at < s.size and rows < starts.shape[0] and odd < MOST_ODD:
            s.starts, s.ends = &starts[rows, 0], &ends[rows, 0]
            s.lines, s.overflows = 1, False
            found = <const uint8_t*> memchr(s.text + at, newline, s.size - at)
            if found == NULL and not final:
                break
            s.end = end = s.size if found == NULL else found - s.text
            if end > at and s.text[end - 1] == RETURN:
                end -= 1
            plain = (
                s.separator_size == 1
                and not s.spaces_separate
                and (quote < 0 or memchr(s.text + at, quote, end - at) == NULL)
                and split_plain(&s, at, end)
            )
            cells = s.width if plain else split_any(&s, at)
            if cells == UNFINISHED:
                break
            if plain and (
                memchr(s.text + at, SPACE, end - at)
                or memchr(s.text + at, RETURN, end - at)
                or s.separator[0] != TAB and memchr(s.text + at, TAB, end - at)
            ):
                trim(&s)
            if cells > 0 and is_blank(&s, cells):
                fillers += cells > 1
            elif end - at == header_size and memcmp(s.text + at, header_text, header_size) == 0:
                fillers += 1
            elif cells > 0 and -lacking <= cells - s.width <= spare and not s.overflows:
                padded += cells < s.width
                for cell in range(cells, s.width):
                    s.starts[cell] = s.ends[cell] = <int32_t> s.end
                if not plain:
                    unescape(&s)
                places[rows, 0], places[rows, 1], places[rows, 2] = lines, at, s.end
                rows += 1
            else:
                oddities[odd][0], oddities[odd][1], oddities[odd][2] = lines, at, s.end
                oddities[odd][3] = max(cells, 0)
                odd += 1
            lines += s.lines
            at = min(s.end + 1, s.size)
    return rows, at, lines, fillers, padded, [tuple(oddities[i]) for i in range(odd)]


def gather(
    const uint8_t[::1] text, const int32_t[:] starts, const int32_t[:] ends, uint8_t[::1] out
):
    cdef Py_ssize_t row, size, at = 0
    with nogil:
        for row in range(min(starts.shape[0], ends.shape[0])):
            size = ends[row] - starts[row]
            if starts[row] < 0 or size < 0 or ends[row] > text.shape[0] or at + size > out.shape[0]:
                raise ValueError("a cell lies outside its buffer")
            if size:
                memcpy(&out[at], &text[starts[row]], size)
            at += size


def is_ascii(const uint8_t[::1] text):
    cdef Py_ssize_t at
    cdef uint8_t bits = 0
    with nogil:
        for at in range(text.shape[0]):
            bits |= text[at]
    return bits < 128
