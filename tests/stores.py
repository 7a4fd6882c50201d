"""Small stores whose every value tells its row, and views of them beside the rows they hold."""

import functools
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
from hypothesis import strategies as st

import leanfeed as lf

_folder = tempfile.TemporaryDirectory()


def length_of(rows):
    return rows * 7919 % 13


def numbered(rows, width=3, ragged=False):
    """`y` is the row's number, and so is every value of `x` and of the sequence `s`."""
    return _numbered(rows, width, ragged)


@functools.cache
def _numbered(rows, width, ragged):
    numbers = np.arange(rows)
    source = {"x": np.repeat(numbers.astype(np.float32)[:, None], width, axis=1), "y": numbers}
    if ragged:
        source["s"] = [np.full(length_of(row), row, np.int32) for row in range(rows)]
    # Small parts, so that reads cross their edges.
    small_parts = mock.patch("leanfeed._store.writer.PART_BYTES", max(rows * width, 64))
    with small_parts, warnings.catch_warnings(action="ignore"):
        return lf.pack(source, Path(_folder.name, f"{rows}-{width}-{ragged}"))


def check(batch):
    """Assert that a batch's fields belong together, and return its real rows."""
    rows = batch["y"]
    assert (batch["x"] == rows[:, None]).all()
    if "s" in batch:
        assert (batch["s_mask"].sum(axis=1) == length_of(rows)).all()
        assert (batch["s"] == rows[:, None] * batch["s_mask"]).all()
    return rows[batch["weight"] > 0] if "weight" in batch else rows


def steps(feed):
    return [check(batch).tolist() for batch in feed]


def flat(feed):
    return [row for step in steps(feed) for row in step]


VIEWS = {
    "whole": lambda data, rows: (data, rows),
    "slice": lambda data, rows: (data[1:-1], rows[1:-1]),
    "backwards": lambda data, rows: (data[::-3], rows[::-3]),
    "where": lambda data, rows: (data.where(lambda b: b["y"] % 3 > 0), rows[rows % 3 > 0]),
    "map": lambda data, rows: (data.map(dict), rows),
    "concat": lambda data, rows: (
        lf.concat([data[5:], data[:5].map(dict)]),
        np.r_[rows[5:], rows[:5]],
    ),
    "split": lambda data, rows: (
        data.split(0.7, 0.3)[0],
        np.array([row for row in rows if row not in held_out(data)], int),
    ),
}


@functools.lru_cache(1)
def held_out(data):
    return set(data.split(0.7, 0.3)[1].read()["y"].tolist())


@st.composite
def views(draw):
    """A dataset under up to two views, and the rows that it should hold."""
    count = draw(st.sampled_from([0, 1, 3, 17, 101, 1024, 2500]))
    data = numbered(count, draw(st.sampled_from([3, 700])), count > 0 and draw(st.booleans()))
    rows = np.arange(count)
    for name in draw(st.lists(st.sampled_from(list(VIEWS)), max_size=2)):
        data, rows = VIEWS[name](data, rows)
    return data, rows.tolist()
