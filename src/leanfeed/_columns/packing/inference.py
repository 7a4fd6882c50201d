"""What a column holds, judged from a sample of its values."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from leanfeed._columns.packing.finding import Finding
from leanfeed._columns.packing.remarks import Remark, RemarkKind
from leanfeed._columns.packing.word_lists import sampled
from leanfeed._errors import InputError, quote
from leanfeed._schema import Array
from leanfeed._schema.cells import Cells
from leanfeed._schema.nested import Levels, is_blank, rows_of
from leanfeed._schema.raw import Lists, Values
from leanfeed._schema.spelling import (
    MICROSECONDS,
    NANOSECONDS,
    Moment,
    Spelling,
    has_leading_zero,
    moment,
    nanoseconds,
)
from leanfeed._schema.zones import zone_of

_UNITS = re.compile(r"\(?[-+]?[$€£¥]? ?[-+]?\d[\d.,]*(\)|-| ?[%$€£°]| ?°[CF]| [A-Za-z/]{1,5})?")
_SIGN = r"(?:[A-Z]{0,3}\$|[%‰元円원]|USD|EUR|GBP|JPY|CHF|CNY|INR|CAD|AUD|BRL|RUB|kr\.?|Rs\.?|zł|Kč)"
_DIGITS = r"[-+\u2212]?[.,]?\d[\d.,' ]*[kKmMbB]?"
_AMOUNT = re.compile(rf"[-+\u2212(]? ?(?:{_SIGN} ?\(?{_DIGITS}|{_DIGITS} ?{_SIGN})[-)]?")
_NO_NUMBERS = RemarkKind("Column {column} {about}.")
_MOST_JUDGED = 200  # different values
_BOTH = (True, False)
_COMMAS = Spelling(".", ","), Spelling(",", "."), Spelling(",", " "), Spelling(".", " ")
_SPELLINGS = (Spelling(), Spelling(","), *_COMMAS, Spelling(".", "'"))


def strings_of(pieces: Iterable[Values]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for piece in pieces:
        if isinstance(piece, Cells) and len(piece) < 16:
            counts.update(piece.strings())
        elif isinstance(piece, Cells):
            strings, codes = piece.distinct()
            counts.update(dict(zip(strings, np.bincount(codes).tolist(), strict=False)))
    del counts[""]
    return counts


def find_spelling(
    columns: Iterable[tuple[str, Counter[str]]],
    given: Spelling,
    markers: Collection[str],
    commas_part: bool,
    known: Spelling | None = None,
) -> Spelling:
    """The marks in numbers that make sense of the most columns.

    `commas_part` says that commas separate the cells, as they don't where they mark decimals.
    The `known` spelling, of a store to be like, holds unless another fits better.
    """
    candidates = [replace(given, decimal=s.decimal, thousands=s.thousands) for s in _SPELLINGS]
    if known is not None:
        candidates.append(known)
    scores = [0] * len(candidates)
    example = ("", "")
    for name, counts in columns:
        marked = [t for t in counts if not t.lstrip("-").isdigit() and t not in markers][:50]
        fits = [sum(c.plain(text) is not None for text in marked) for c in candidates]
        for number, fit in enumerate(fits):
            if 2 * max(fits) > len(marked):
                scores[number] += fit
        if not example[0] and fits[1] > fits[0]:
            example = name, next(text for text in marked if "," in text)
    best = [number for number, score in enumerate(scores) if score == max(scores)]
    if known is not None and scores[-1] == max(scores):
        return known
    # "1,234" reads either way, and so does a file that also has "1.234" and nothing clearer.
    decimals = {candidates[number].decimal for number in best}
    if 0 in best or len(decimals) == 1 or not example[0]:
        return candidates[best[0]]
    if commas_part:
        return next(candidates[number] for number in best if candidates[number].decimal == ".")
    name, text = example
    raise InputError(
        f"Column {quote(name)} has numbers such as {quote(text)}, where the comma may mark "
        'decimals or thousands.\nSay which with decimal="," or thousands=",".'
    )


def option_that_reads(text: str) -> str:
    """A sentence with the options by which `text` is a number, if there are any."""
    for it in _SPELLINGS:
        if it.plain(text):
            marks = f"decimal={quote(it.decimal)}, thousands={quote(it.thousands)}"
            return f"If numbers are written so, pass {marks}. "
    return ""


def find_kind(
    pieces: Sequence[Values],
    spelling: Spelling,
    markers: Collection[str],
    day_first: bool | None = None,
) -> Finding:
    """What to make of a column, from its values in the batches of a sample."""
    typed = [piece for piece in pieces if piece is not None]
    typed = [piece for piece in typed if len(piece)] or typed
    holds = {piece.holds for piece in typed if isinstance(piece, Cells)}
    others = [piece for piece in typed if not isinstance(piece, Cells)]
    if not typed:
        return Finding("number", is_blank=True)
    if not holds:
        return _of_arrays(others)
    if holds == {"arrays"}:
        return _of_uneven(typed)
    if holds == {"json"} and (lists := sampled(typed)):
        words = Counter(word for row in lists for word in row if word)
        is_prose = _of_strings(words, None).kind == "text"
        return Finding("json") if is_prose else Finding("categories", shape=(None,))
    singles = [piece for piece in others if not isinstance(piece, Lists) and piece.ndim == 1]
    if holds & {"json", "bytes", "arrays"} or len(singles) < len(others):
        return Finding("bytes" if holds == {"bytes"} else "json")
    if holds == {"category"}:
        return Finding("category")
    counts = strings_of(typed)
    for piece in singles:
        counts.update(
            str(value) for value in piece.tolist() if value is not None and value == value
        )
    if others or "spelled" in holds:
        return _of_spelled(counts, spelling, markers, day_first)
    present = Counter({text: n for text, n in counts.items() if text not in markers})
    times = _of_times(present, day_first) if "quoted" in holds else None
    finding = times or _of_strings(counts, spelling)
    return finding if times or finding.remark else replace(finding, remark=_as_amounts(counts))


def _of_arrays(pieces: Sequence[Array | Lists]) -> Finding:
    lists = [piece for piece in pieces if isinstance(piece, Lists)]
    arrays = [piece.values if isinstance(piece, Lists) else piece for piece in pieces]
    if lists and lists[0].width is not None:
        width = max(piece.width or 0 for piece in lists)
        return Finding("sparse", lists[0].values.dtype["value"], (width,))
    if len({array.dtype.kind == "M" for array in arrays}) > 1:
        return Finding("category")
    filled = [array for array in arrays if not is_blank(array)]
    dtype = np.result_type(*{array.dtype for array in filled or arrays})
    shapes = {piece.shape[1:] for piece in pieces if not isinstance(piece, Lists)}
    if not lists and shapes == {()}:
        if dtype.kind == "M":
            return _of_typed_times(arrays)
        kinds = {"b": "boolean", "c": "array"}
        has_gaps = any(hasattr(array, "mask") for array in arrays)
        kind = kinds.get(dtype.kind, "number")
        return Finding(kind, np.dtype(np.int64) if has_gaps else dtype, has_gaps=has_gaps)
    if not lists and len(shapes) == 1:
        return Finding("array", dtype, shapes.pop())
    inner = {shape[1:] for shape in shapes}
    inner |= {piece.values.shape[1:] for piece in lists if not is_blank(piece.values)}
    if () in shapes or len(inner) > 1:
        return _of_uneven(pieces)
    empty = lists[0].values.shape[1:] if lists else ()
    shape = (None, *(inner.pop() if inner else empty))
    return Finding("ragged", dtype, shape, is_blank=not filled)


def _of_uneven(pieces: Sequence[Array | Lists | Cells]) -> Finding:
    """Lists whose inner lists differ in length. If they differ in depth, they are no array."""
    if any(isinstance(piece, np.ndarray) and piece.ndim == 1 for piece in pieces):
        return Finding("json")
    levels = Levels.joined([row for piece in pieces for row in rows_of(piece)])
    if levels is None:
        return Finding("json")
    return Finding("nested", levels.values.dtype, (None,) * len(levels.lengths))


def _of_spelled(
    counts: Counter[str], spelling: Spelling, markers: Collection[str], day_first: bool | None
) -> Finding:
    values = Counter({text: n for text, n in counts.items() if text.strip() not in markers})
    values = Counter({text: n for text, n in values.items() if text.strip()})
    if not values:
        return Finding("number", is_blank=True)
    if all(text.strip().lower() in spelling.booleans for text in values):
        return Finding("boolean")
    words = Counter({text: n for text, n in values.items() if spelling.plain(text) is None})
    if not any(map(has_leading_zero, values)) and _are_faults(words, values):
        return Finding("number")
    finding = _of_times(values, day_first) or _of_strings(values, None)
    if finding.kind == "time":
        return finding
    keeps = ("NA",) if are_short_codes(values) else ()
    return replace(finding, keeps=keeps, remark=why_no_number(values, spelling))


def are_short_codes(words: Collection[str]) -> bool:
    """Whether most words are two capitals, among which "NA" is Namibia or North America."""
    others = [word for word in words if word != "NA"]
    return 2 * sum(len(word) == 2 and word.isupper() for word in others) > len(others)


def _are_faults(words: Counter[str], values: Counter[str]) -> bool:
    """Whether these words, if any, are dirt in a column of numbers rather than part of its kind."""
    count = words.total()
    total = values.total()
    if any("\n" in word for word in words):
        return False
    if 2 * count < total and count <= max(2, total / 50):
        return True
    is_measure = len(values) - len(words) > 12
    return is_measure and (len(words) <= 2 or count <= total / 10)


def why_no_number(values: Counter[str], spelling: Spelling) -> str:
    """What to say of a column of words that was likely meant to hold numbers, or else ""."""
    words = Counter({text: n for text, n in values.items() if spelling.plain(text) is None})
    if amounts := _as_amounts(values):
        return amounts
    if not words or any(map(has_leading_zero, values)):
        return ""
    word = next(iter(words))
    if all(map(_UNITS.fullmatch, list(words)[:_MOST_JUDGED])) and len(words) > 1:
        return f"has numbers with a unit or another mark, such as {quote(word)}"
    if 2 * words.total() <= values.total() and not all(map(_is_hex, values)):
        return f"mixes numbers with words such as {quote(word)}"
    return ""


def no_numbers(name: str, why: str, kind: str) -> Remark:
    remedy = f'If it holds numbers, mend them and pass types={{{quote(name)}: "number"}}'
    return Remark(_NO_NUMBERS, name, about=f"{why}, so it was packed as {kind}. {remedy}")


def _as_amounts(values: Counter[str]) -> str:
    """What to say if there are prices or shares, and most different values are those or numbers."""
    some = list(values)[:: len(values) // _MOST_JUDGED + 1]
    amounts = [text for text in some if len(text) < 40 and _is_amount(text)]
    if not amounts:
        return ""
    numbers = sum(re.fullmatch(_DIGITS, text) is not None for text in some)
    is_common = 2 * sum(values[text] for text in amounts) >= sum(values[text] for text in some)
    if is_common or 2 * (len(amounts) + numbers) >= len(some):
        return f"has numbers with a unit or another mark, such as {quote(amounts[0])}"
    return ""


def _is_amount(text: str) -> bool:
    if not text.isascii():
        plain = unicodedata.normalize("NFKC", text)
        text = "".join("$" if unicodedata.category(it) == "Sc" else it for it in plain)
    return _AMOUNT.fullmatch(text.strip()) is not None


def _is_hex(text: str) -> bool:
    return len(text) >= 6 and not text.strip("0123456789abcdefABCDEF")


def _of_times(counts: Counter[str], day_first: bool | None) -> Finding | None:
    if not any(
        nanoseconds(text, order) is not None for text in list(counts)[:3] for order in _BOTH
    ):
        return None
    orders = _BOTH if day_first is None else (day_first,)
    readings = {order: [moment(text, order) for text in counts] for order in orders}
    order = min(orders, key=lambda order: readings[order].count(None))
    times = readings[order]
    unread = sum(n for n, time in zip(counts.values(), times, strict=True) if time is None)
    if 2 * unread >= counts.total() or unread > max(2, counts.total() / 10):
        return None
    finding = replace(_of_moments([time for time in times if time]), day_first=order)
    if day_first is not None or readings[not order].count(None) > times.count(None):
        return finding
    open_dates = [t for t, time in zip(counts, times, strict=True) if time is not None]
    open_dates = [text for text in open_dates if nanoseconds(text, None) is None]
    if open_dates and all(re.match(r"\d\d?\.\d\d?\.", text) for text in open_dates):
        return replace(finding, day_first=True)  # nobody writes the month first with points
    return replace(finding, day_first=None, ambiguous=open_dates[0] if open_dates else "")


def _of_moments(times: Sequence[Moment]) -> Finding:
    is_wide = any(time.is_far for time in times)
    is_fine = not is_wide and any(time.nanoseconds % 1000 for time in times)
    zone = next((time.zone for time in times if time.zone), None)
    return Finding("time", NANOSECONDS if is_fine else MICROSECONDS, zone=zone, is_wide=is_wide)


def _of_typed_times(arrays: Sequence[Array]) -> Finding:
    coarse = [array[array == array] for array in arrays if array.dtype != NANOSECONDS]
    is_wide = any((it.astype(NANOSECONDS).astype(it.dtype) != it).any() for it in coarse)
    is_fine = not is_wide and len(coarse) < len(arrays)
    zone = next(filter(None, map(zone_of, arrays)), None)
    return Finding("time", NANOSECONDS if is_fine else MICROSECONDS, zone=zone, is_wide=is_wide)


def _of_strings(counts: Counter[str], spelling: Spelling | None) -> Finding:
    """Prose and unique ids are text; whatever repeats is a category."""
    total = counts.total()
    words = sum((text.count(" ") + 1) * n for text, n in counts.items())
    length = sum(len(text) * n for text, n in counts.items())
    is_varied = 2 * len(counts) > total
    is_prose = (words >= 4 * total and is_varied) or length > 80 * total
    is_unique = len(counts) >= 0.98 * total and (
        total >= 1000 or (total >= 50 and words > 2 * total)
    )
    finding = Finding("text" if total and (is_prose or is_unique) else "category")
    some = list(counts)[:_MOST_JUDGED]
    if spelling and some and all(spelling.plain(t) and not has_leading_zero(t) for t in some):
        return replace(finding, remark=f"has numbers written as text, such as {quote(some[0])}")
    return finding
