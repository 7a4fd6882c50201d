"""Any reader's column as numbers, with those set down that a type can't hold."""

from dataclasses import replace

import numpy as np

from leanfeed._columns.packing.conversion import Conversion
from leanfeed._columns.packing.plans import AnyTarget, Terms
from leanfeed._kernels import numbers
from leanfeed._schema import Array, DType
from leanfeed._schema.cells import Cells
from leanfeed._schema.spelling import (
    read_floats,
    read_integers,
)

_LARGEST_ID = 1e20


def as_numbers(rows: Conversion, target: AnyTarget) -> Array:
    """A column as numbers of any type, or as floats where NaN marks the missing."""
    values = rows.column(target)
    if values is None:
        return np.full(rows.batch.rows, np.nan)
    if isinstance(values, Cells):
        _expect_spelled(rows, target, values)
        grid, bad = read_floats(
            values[:, None], [0], rows.terms.spelling, target.type.all_markers, target.told
        )
        if bad is not None:
            rows.unreadable(bad[:, 0], target, "a number")
        values = grid[:, 0]
    assert isinstance(values, np.ndarray)
    if values.dtype.kind not in "biuf":
        raise rows.mismatch(target, values)
    if hasattr(values, "mask"):
        values = np.where(np.ma.getmaskarray(values), np.nan, np.asarray(values))
    return without_markers(values, rows.terms, target)


def without_markers(values: Array, terms: Terms, target: AnyTarget) -> Array:
    """Numbers with NaN for those that the user says mark the missing, however they are spelled."""
    marked = _marked(values, terms, target)
    return values if marked is None else np.where(marked, np.nan, values)


def as_integers(rows: Conversion, target: AnyTarget, dtype: DType) -> tuple[Array, Array]:
    """A column as whole numbers, exactly, and a mask of the missing."""
    values = rows.column(target)
    count = rows.batch.rows
    if values is None:
        return np.zeros(count, dtype), np.ones(count, np.bool_)
    bad: Array | None = None
    if isinstance(values, Cells):
        cells = values
        values, gaps, bad = read_integers(cells, rows.terms.spelling, target.type.all_markers)
        if bad is not None:
            gaps = gaps | bad
            bad = rows.without_gap_signs(bad, target)
            gaps &= ~bad
        if dtype == np.uint64 and bad is not None:
            values, bad = _with_large(cells, values, gaps, bad)
    else:
        assert isinstance(values, np.ndarray)
        if values.dtype.kind not in "biuf":
            raise rows.mismatch(target, values)
        gaps = np.ma.getmaskarray(values) if hasattr(values, "mask") else values != values
        values = np.asarray(values)
    if (marked := _marked(values, rows.terms, target)) is not None:
        gaps = gaps | marked
    if values.dtype != dtype:
        with np.errstate(invalid="ignore"):
            exact = values
            values = values.astype(dtype)
        wrong = ((values != exact) | ((values < 0) != (exact < 0))) & ~gaps
        bad = wrong if bad is None else bad | wrong
    if bad is not None and bad.any():
        remedy = "If that marks a missing value, pass missing=[{}]. Or choose another type."
        rows.fault(bad, target, f"a whole number that fits {dtype}", remedy)
    return values, gaps


def narrowed(values: Array, dtype: DType, names: list[str], rows: Conversion) -> Array:
    """Numbers in a float type. Whole ones that it changes, and any too large, are set down."""
    if values.dtype == dtype:
        return values
    if values.dtype == np.float64 and dtype == np.float32 and values.flags.c_contiguous:
        narrow = np.empty(values.shape, dtype)
        any_large = numbers.narrow(values.reshape(-1), narrow.reshape(-1))
    else:
        with np.errstate(over="ignore"):
            narrow = values.astype(dtype)
        any_large = bool((np.abs(narrow) >= 2.0 ** (np.finfo(dtype).nmant + 1)).any())
    if any_large:
        _note_changes(values.reshape(-1, len(names)), narrow.reshape(-1, len(names)), names, rows)
    return narrow


def _note_changes(values: Array, narrow: Array, names: list[str], rows: Conversion) -> None:
    if values.dtype.kind == "f":
        sizes = np.abs(values, dtype=np.float64)
        # Beyond 2**53, reading the digits may have changed them already.
        lost = (narrow != values) | (sizes >= 2.0**53)
        lost &= (sizes < _LARGEST_ID) & (np.rint(values) == values)
        lost |= np.isinf(narrow) & np.isfinite(values)
    else:
        with np.errstate(invalid="ignore"):
            lost = narrow.astype(values.dtype) != values
    for slot in np.flatnonzero(lost.any(axis=0)).tolist():
        rows.changed.setdefault(names[slot], values[lost[:, slot].argmax(), slot].item())


def _expect_spelled(rows: Conversion, target: AnyTarget, cells: Cells) -> None:
    """Strings in a typed source are no numbers, unless the column was known to hold numbers."""
    is_guess = cells.holds != "spelled" and target.is_blank and not target.told
    if is_guess and cells.lengths.any():
        rows.unreadable(cells.lengths > 0, target, "a number")


def _marked(values: Array, terms: Terms, target: AnyTarget) -> Array | None:
    if not target.type.markers or values.dtype.kind == "b":
        return None
    spellings = (terms.spelling, replace(terms.spelling, decimal=".", thousands=""))
    texts = [next(filter(None, (s.plain(m) for s in spellings)), None) for m in target.type.markers]
    markers = [int(t) if t.lstrip("-").isdigit() else float(t) for t in texts if t]
    marked = np.zeros(values.shape, np.bool_)
    for marker in markers:
        marked |= values == marker
    return marked if marked.any() else None


def _with_large(cells: Cells, values: Array, gaps: Array, bad: Array) -> tuple[Array, Array]:
    """Read the whole numbers from 2**63 up, which only uint64 holds."""
    wrong = bad | ((values < 0) & ~gaps)
    values = values.view(np.uint64)
    for row, text in zip(np.flatnonzero(bad), cells[bad].strings(), strict=True):
        if text.isascii() and text.isdigit() and len(text) <= 20 and int(text) < 2**64:
            values[row] = int(text)
            wrong[row] = False
    return values, wrong
