"""The kernels against plain references: Python's float, int, datetime and csv, and NumPy."""

import csv
import io
import struct
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leanfeed._kernels.codebook import Codebook, hash_cells
from leanfeed._kernels.numbers import parse_floats, parse_integers
from leanfeed._kernels.records import split_records
from leanfeed._kernels.statistics import add_rows
from leanfeed._schema.cells import Cells
from leanfeed._schema.spelling import Spelling, nanoseconds, read_floats

DIGITS = st.text("0123456789", max_size=22)
NUMBERS = st.one_of(
    st.floats().map(repr),
    st.builds("{:.{}f}".format, st.floats(-1e7, 1e7), st.integers(0, 12)),
    st.builds("{:.18e}".format, st.floats(-1e9, 1e9)),
    st.builds("{}{}.{}e{}".format, st.sampled_from("+-"), DIGITS, DIGITS, st.integers(-40, 40)),
    st.integers(-(2**65), 2**65).map(str),
)
NEAR_NUMBERS = st.text("0123456789.,-+eE _/:x\x00é", max_size=12)


def fast_floats(texts, point="."):
    grid = Cells.of(texts)[:, None]
    values, unknown = np.empty((len(texts), 1)), np.zeros((len(texts), 1), np.uint8)
    parse_floats(grid.text, grid.starts, grid.ends, np.zeros(1, int), ord(point), values, unknown)
    return values[:, 0].tolist(), unknown[:, 0].tolist()


def fast_integers(texts, times=False):
    cells = Cells.of(texts)
    values, unknown = np.empty(len(texts), np.int64), np.zeros(len(texts), np.uint8)
    parse_integers(cells.text, cells.starts, cells.ends, times, values, unknown)
    return values.tolist(), unknown.tolist()


def bits(number):
    return struct.pack("d", number)


@pytest.mark.slow
@settings(max_examples=300)
@given(st.lists(NUMBERS | NEAR_NUMBERS, max_size=30), st.sampled_from(".,"))
def test_the_fast_path_gives_the_general_paths_bits_or_hands_over(texts, point):
    texts = [text.translate({46: 44, 44: 46}) if point == "," else text for text in texts]
    for text, value, unknown in zip(texts, *fast_floats(texts, point), strict=True):
        if text and not unknown:
            assert bits(value) == bits(Spelling(point).number(text)), text


@pytest.mark.slow
@given(st.lists(NUMBERS | NEAR_NUMBERS, min_size=1, max_size=30))
def test_both_paths_together_read_what_python_reads(texts):
    values, bad = read_floats(Cells.of(texts)[:, None], [0], Spelling(), {"nan"})
    for row, text in enumerate(texts):
        try:
            expected = float((text.strip() and text.replace("_", "x")) or "nan")
        except ValueError:
            assert bad[row, 0], text
        else:
            assert bits(values[row, 0]) == bits(expected), text


@pytest.mark.slow
def test_the_fast_path_takes_ordinary_numbers_and_rounds_ties_right():
    random = np.random.default_rng(0)
    numbers = random.standard_normal(20_000) * 10.0 ** random.integers(-3, 9, 20_000)
    texts = [form % n for n in numbers.tolist() for form in ("%r", "%.18e", "%.4f", "%.2f", "%d")]
    texts += [f"{2**53 + n}.{end}" for n in range(200) for end in ("0", "5", "499", "001")]
    values, unknown = fast_floats(texts)
    assert sum(unknown) < len(texts) / 1000
    assert all(
        u or bits(v) == bits(float(t)) for t, v, u in zip(texts, values, unknown, strict=True)
    )


@pytest.mark.parametrize("text", ["007", "1,000", "NA", "inf", "1e999", "1 ", "-", ".", "1.2.3"])
def test_the_fast_path_hands_over(text):
    assert fast_floats(["12345678", text])[1] == [0, 1]


@given(st.lists(st.integers(-(2**65), 2**65).map(str) | NEAR_NUMBERS, max_size=30))
def test_whole_numbers(texts):
    for text, value, unknown in zip(texts, *fast_integers(texts), strict=True):
        assert not text or unknown or value == Spelling().whole(text) == int(text)


@given(st.datetimes(), st.sampled_from("T "), st.integers(0, 26), st.sampled_from("09:-Z"))
def test_iso_times(time, middle, at, mark):
    text = time.isoformat(middle)
    mangled = text[:at] + mark + text[at + 1 :]
    (sound, other), unknown = fast_integers([text, mangled], times=True)
    assert np.datetime64(sound, "us").astype(datetime) == time
    assert sound * 1000 == nanoseconds(text, None)
    assert unknown[1] or other * 1000 == nanoseconds(mangled, None)


def split(text, width, final=True, separator=b","):
    block = np.frombuffer(bytearray(text), np.uint8)
    starts, ends = np.empty((2, len(text) + 1, width), np.int32)
    places = np.empty((len(text) + 1, 3), np.int64)
    rows, end, _, _, _, odd = split_records(
        block, 0, final, separator, 34, -1, 10, b"", 0, 0, starts, ends, places
    )
    return [Cells(block, starts[n], ends[n]).strings() for n in range(rows)], end, odd


CELLS = st.text('ab1,"\n é', max_size=9).map(str.strip)
TABLES = st.integers(2, 20).flatmap(
    lambda width: st.lists(st.lists(CELLS, min_size=width, max_size=width).filter(any), min_size=1)
)


@pytest.mark.slow
@given(TABLES, st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]), st.floats(0, 1), st.booleans())
def test_records_are_what_the_csv_module_wrote_wherever_a_block_ends(rows, quoting, cut, crlf):
    file = io.StringIO()
    csv.writer(file, quoting=quoting, lineterminator="\r\n" if crlf else "\n").writerows(rows)
    text = file.getvalue().encode()
    first, end, _ = split(text[: int(len(text) * cut)], len(rows[0]), final=False)
    assert first + split(text[end:], len(rows[0]))[0] == rows


@given(st.text("a1 \t\r,\n", max_size=200), st.integers(1, 4))
def test_the_vectorised_split_agrees_with_the_plain_one(text, width):
    # A separator of two bytes never takes the vectorised way.
    padded = text.encode() + b"\n" * 64
    plain = split(padded.replace(b",", b"::"), width, separator=b"::")
    assert split(padded, width)[0] == plain[0]
    assert [odd[3] for odd in split(padded, width)[2]] == [odd[3] for odd in plain[2]]


@given(st.lists(st.binary(max_size=3) | st.binary(max_size=40), max_size=300))
def test_a_codebook_is_a_dict(values):
    book, known = Codebook(), {b"": 0}
    codes = Cells.of(values).codes(book)
    assert codes.tolist() == [known.setdefault(value, len(known)) for value in values]
    assert book.values() == list(known)[1:]
    assert book.counts.tolist() == [values.count(value) for value in book.values()]
    assert Cells.of([b"x" * 41]).codes(book, add=False).tolist() == [-1]


def test_hashes_never_change():
    cells = Cells.of(["a", "a longer value, é"])
    assert hash_cells(cells.text, cells.starts, cells.ends).tolist() == [
        0xFDC27956D23A1A9C,
        0xB6B8713480285FDD,
    ]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_running_statistics(dtype):
    random = np.random.default_rng(0)
    values = random.integers(-50, 50, (200, 37)).astype(dtype)
    values[random.random(values.shape) < 0.2] = np.nan
    sums = np.zeros((4, 37))
    extremes = np.repeat([[np.inf], [np.inf], [-np.inf], [-np.inf]], 37, axis=1).astype(dtype)
    add_rows(values, sums, extremes)
    expected = [(values == values).sum(0), np.nansum(values, 0), np.nansum(values**2, 0)]
    assert np.array_equal(sums[1:], expected)
    distinct = [np.unique(column[column == column])[[0, 1, -1, -2]] for column in values.T]
    assert np.array_equal(extremes.T, distinct)
