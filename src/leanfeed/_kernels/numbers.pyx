"""The fast path for plain numbers and times in text.

It reads only what it can read exactly, and marks every other cell for the general path.
"""

from libc.math cimport ldexp
from libc.stdint cimport INT64_MIN, int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

cdef extern from "vectors.h":
    ctypedef unsigned long long uint128 "unsigned __int128"
    uint64_t load_word(const uint8_t*) noexcept nogil
    bint short_numbers(uint64_t*, uint64_t*, Py_ssize_t, uint8_t, double*) noexcept nogil
    bint to_floats(const double*, Py_ssize_t, float*) noexcept nogil
    int __builtin_clzll(unsigned long long) noexcept nogil

cdef enum:
    ZERO = 48
    MINUS = 45
    PLUS = 43
    POINT = 46
    COLON = 58
    SPACE = 32
    RUN = 512  # cells that are read together

cdef double[23] TENS = [float(10**power) for power in range(23)]
cdef uint64_t[28] FIVES = [int("1" + "0" * power, 5) for power in range(28)]
cdef int[13] DAYS_BEFORE = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365]
cdef double[2] SIGNS = [1.0, -1.0]


cdef inline bint is_digit(uint8_t byte) noexcept nogil:
    return <uint8_t> (byte - ZERO) < 10


cdef inline double scaled(uint64_t digits, int power) noexcept nogil:
    """digits * 10**power, correctly rounded, for a power from -27 to 27."""
    cdef uint128 dividend
    cdef uint64_t divisor, quotient
    cdef int shift, divisor_shift
    if digits == 0:
        return 0.0
    if digits <= 1ULL << 53 and -22 <= power <= 22:  # both are exact, so there is one rounding
        return digits / TENS[-power] if power < 0 else digits * TENS[power]
    if power >= 0:
        return ldexp(<double> (<uint128> digits * FIVES[power]), power)
    shift, divisor_shift = __builtin_clzll(digits), __builtin_clzll(FIVES[-power])
    dividend, divisor = <uint128> (digits << shift) << 63, FIVES[-power] << divisor_shift
    quotient = <uint64_t> (dividend // divisor)
    quotient |= <uint128> quotient * divisor != dividend  # so that a remainder breaks a tie
    return ldexp(<double> quotient, power + divisor_shift - shift - 63)


cdef bint any_number(
    const uint8_t* at, const uint8_t* end, uint8_t point, double* out
) noexcept nogil:
    """Up to nineteen digits, with a sign, a point and an exponent."""
    cdef uint64_t digits = 0
    cdef int negative = at[0] == MINUS, seen = 0, power = 0, exponent = 0, exponent_sign = 1
    cdef bint fraction = False
    if end - at > 64:
        return False
    at += negative or at[0] == PLUS
    if end - at > 1 and at[0] == ZERO and is_digit(at[1]):
        return False
    while at < end:
        if is_digit(at[0]):
            if digits >= 1000000000000000000ULL:
                return False
            digits = digits * 10 + (at[0] - ZERO)
            seen += 1
            power -= fraction
        elif at[0] == point and not fraction:
            fraction = True
        else:
            break
        at += 1
    if at < end and at[0] | 32 == ord("e"):
        at += 1
        if at < end and (at[0] == MINUS or at[0] == PLUS):
            exponent_sign = -1 if at[0] == MINUS else 1
            at += 1
        if not 0 < end - at <= 3:
            return False
        while at < end and is_digit(at[0]):
            exponent = exponent * 10 + (at[0] - ZERO)
            at += 1
        power += exponent_sign * exponent
    if at != end or not seen or not -27 <= power <= 27:
        return False
    out[0] = scaled(digits, power) * SIGNS[negative]
    return True


cdef struct Run:
    uint64_t words[RUN]
    uint64_t sizes[RUN]
    double values[RUN]
    int32_t starts[RUN]
    int32_t ends[RUN]
    Py_ssize_t count


cdef Py_ssize_t read_run(
    Run* run, const uint8_t* text, Py_ssize_t size, uint8_t point, double* out, uint8_t* unknown
) noexcept nogil:
    """Short numbers are read all at once; the rest one by one. Returns the count of unknown."""
    cdef Py_ssize_t cell, start, end, count = 0
    cdef uint64_t negative
    cdef bint any_other
    for cell in range(run.count):
        start, end = run.starts[cell], run.ends[cell]
        if (start >= 0) & (start < end) & (end >= 8) & (end <= size):
            negative = text[start] == MINUS
            run.words[cell] = load_word(text + end - 8)
            run.sizes[cell] = (end - start - negative) | negative << 63
        else:
            run.words[cell] = run.sizes[cell] = 0
    any_other = short_numbers(run.words, run.sizes, run.count, point, run.values)
    memcpy(out, run.values, run.count * sizeof(double))
    if any_other:
        for cell in range(run.count):
            start, end = run.starts[cell], run.ends[cell]
            if out[cell] != out[cell] and 0 <= start < end <= size:
                unknown[cell] = not any_number(text + start, text + end, point, out + cell)
                count += unknown[cell]
    return count


def parse_floats(
    const uint8_t[::1] text,
    const int32_t[:, :] starts,
    const int32_t[:, :] ends,
    const int64_t[::1] columns,
    uint8_t point,
    double[:, ::1] out,
    uint8_t[:, ::1] unknown,
):
    cdef Py_ssize_t row = 0, slot = 0, done = 0, count = 0, cell, step, width = columns.shape[0]
    cdef Run run
    if not (
        starts.shape[0] == ends.shape[0] == out.shape[0] == unknown.shape[0]
        and starts.shape[1] == ends.shape[1]
        and width == out.shape[1] == unknown.shape[1]
    ):
        raise ValueError("the buffers don't fit each other")
    for cell in range(width):
        if not 0 <= columns[cell] < starts.shape[1]:
            raise ValueError("no such column")
    memset(&run, 0, sizeof(run))
    with nogil:
        while done < out.shape[0] * width:
            run.count = 0
            while run.count < RUN and row < out.shape[0]:
                step = min(width - slot, RUN - run.count)
                for cell in range(step):
                    run.starts[run.count + cell] = starts[row, columns[slot + cell]]
                    run.ends[run.count + cell] = ends[row, columns[slot + cell]]
                run.count += step
                slot += step
                if slot == width:
                    row, slot = row + 1, 0
            count += read_run(
                &run, &text[0], text.shape[0], point, &out[0, 0] + done, &unknown[0, 0] + done
            )
            done += run.count
    return count


def narrow(const double[::1] values, float[::1] out):
    cdef bint any_large
    with nogil:
        any_large = to_floats(&values[0], min(values.shape[0], out.shape[0]), &out[0])
    return any_large


cdef bint whole_number(const uint8_t* at, const uint8_t* end, int64_t* out) noexcept nogil:
    cdef uint64_t digits = 0
    cdef bint negative = at[0] == MINUS
    at += negative
    if not 0 < end - at <= 19 or at[0] == ZERO and end - at > 1:
        return False
    while at < end and is_digit(at[0]):
        digits = digits * 10 + (at[0] - ZERO)
        at += 1
    if at != end or digits >> 63:
        return False
    out[0] = -<int64_t> digits if negative else <int64_t> digits
    return True


cdef inline int two_digits(const uint8_t* at) noexcept nogil:
    """Their value, or a number too large for any part of a time."""
    return (at[0] - ZERO) * 10 + at[1] - ZERO if is_digit(at[0]) and is_digit(at[1]) else 10000


cdef bint iso_time(const uint8_t* at, const uint8_t* end, int64_t* out) noexcept nogil:
    """Microseconds since 1970 in 2024-01-31, 2024-01-31T12:00:00 or 2024-01-31 12:00:00.25Z."""
    cdef int year, month, day, hour = 0, minute = 0, second = 0, micro = 0, unit = 100000
    cdef int64_t days
    cdef bint leap
    if end - at < 10 or at[4] != MINUS or at[7] != MINUS:
        return False
    year = two_digits(at) * 100 + two_digits(at + 2)
    month, day = two_digits(at + 5), two_digits(at + 8)
    leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    if not (1 <= year <= 9999 and 1 <= month <= 12):
        return False
    if not 1 <= day <= DAYS_BEFORE[month] - DAYS_BEFORE[month - 1] + (leap and month == 2):
        return False
    if end - at > 10:
        if end - at < 19 or at[10] != SPACE and at[10] != ord("T"):
            return False
        hour, minute, second = two_digits(at + 11), two_digits(at + 14), two_digits(at + 17)
        if at[13] != COLON or at[16] != COLON or hour > 23 or minute > 59 or second > 59:
            return False
        at += 19
        if end - at > 1 and at[0] == POINT and is_digit(at[1]):
            at += 1
            while at < end and unit and is_digit(at[0]):
                micro += (at[0] - ZERO) * unit
                unit //= 10
                at += 1
        if at + (at < end and at[0] == ord("Z")) != end:
            return False
    year -= 1
    days = year * 365 + year // 4 - year // 100 + year // 400 - 719163
    days += DAYS_BEFORE[month - 1] + (leap and month > 2) + day
    out[0] = (((days * 24 + hour) * 60 + minute) * 60 + second) * 1000000 + micro
    return True


def parse_integers(
    const uint8_t[::1] text,
    const int32_t[:] starts,
    const int32_t[:] ends,
    bint times,
    int64_t[::1] out,
    uint8_t[::1] unknown,
):
    cdef Py_ssize_t row, start, end, count = 0
    if not starts.shape[0] == ends.shape[0] == out.shape[0] == unknown.shape[0]:
        raise ValueError("the buffers don't fit each other")
    with nogil:
        for row in range(out.shape[0]):
            start, end = starts[row], ends[row]
            out[row] = INT64_MIN
            if 0 <= start < end <= text.shape[0] and not (
                iso_time(&text[start], &text[start] + (end - start), &out[row])
                if times
                else whole_number(&text[start], &text[start] + (end - start), &out[row])
            ):
                unknown[row] = True
                count += 1
    return count
