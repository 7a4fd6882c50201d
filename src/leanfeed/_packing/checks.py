"""The checks of `pack`'s options, and their forms on the command line.

Every command imports this, so a check imports what it needs when it runs.
"""

import codecs
import re
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from pathlib import Path

import numpy as np

from leanfeed._columns.registry import NAMEABLE
from leanfeed._errors import InputError, printable, quote, suggest, whole_number
from leanfeed._files import Location
from leanfeed._packing.declaring import Flag

Key = str | int  # a column's name, position or pattern
Check = Callable[[str, object], object]

DTYPES = (
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("float16", "float32", "float64"),
)
_ALIASES = {
    **dict.fromkeys(["str", "string"], "text"),
    **dict.fromkeys(["date", "datetime", "timestamp"], "time"),
    "float": "number",
    "int": "int64",
    "bool": "boolean",
    "list": "ragged",
    "categorical": "category",
}


def by_column(check: Check) -> Check:
    """For one setting for all columns, whose key is "*", or a mapping of them."""

    def each(option: str, value: object) -> dict[Key, object]:
        settings = value if isinstance(value, Mapping) else {"*": value}
        return {_key(option, key): check(option, setting) for key, setting in settings.items()}

    return each


def one_of(*choices: str) -> Check:
    def choose(option: str, value: object) -> object:
        if value not in choices:
            shown = ", ".join(f'"{choice}"' for choice in choices)
            raise InputError(f"{option} must be one of {shown}, not {quote(value)}.")
        return value

    return choose


def keys(option: str, value: object) -> tuple[Key, ...]:
    return tuple(_key(option, key) for key in _several(value))


def one_key(option: str, value: object) -> tuple[Key, ...]:
    if len(found := keys(option, value)) > 1:
        raise InputError(f"{option} must be one column.")
    return found


def count(option: str, value: object) -> int:
    return whole_number(option, value, 1)


def buckets(option: str, value: object) -> int:
    if (number := count(option, value)) > 2**30:
        raise InputError(f"{option} can have at most 2**30 buckets.")
    return number


def markers(option: str, value: object) -> list[str]:
    from leanfeed._schema.objects import spell

    return [spell(marker) for marker in _several(value)]


def true_and_false(option: str, value: object) -> list[str]:
    if len(words := markers(option, value)) not in (0, 2):
        raise InputError(f'{option} must be two words, true and false, as in ("yes", "no").')
    return words


def type_name(option: str, kind: object) -> str:
    name = str(kind if isinstance(kind, str | np.dtype) else getattr(kind, "__name__", kind))
    name = _ALIASES.get(name, name)
    if name not in (known := (*NAMEABLE, *DTYPES)):
        raise InputError(f"{quote(name)} is not a type. {suggest(name, known)}")
    return name


def float_name(option: str, kind: object) -> object:
    return one_of("float32", "float64", "float16")(option, type_name(option, kind))


def tokenizer(option: str, value: object) -> object:
    from leanfeed._packing.tokenizers import checked_tokenizer

    return checked_tokenizer(value)


def vocabulary(option: str, value: object) -> object:
    from leanfeed._packing.tokenizers import checked_vocabulary

    return checked_vocabulary(value)


def height_and_width(option: str, value: object) -> tuple[int, int]:
    sides = [count(option, side) for side in _several(value)]
    if len(sides) not in (1, 2):
        raise InputError(f"{option} must be one number, or two: height and width.")
    return sides[0], sides[-1]


def format_name(option: str, name: str) -> str:
    from leanfeed._sources.files.formats import check_format

    check_format(name)
    return name


def table(option: str, name: object) -> str:
    if not isinstance(name, str | int) or name == "":
        raise InputError(f"{option} must be a name, or a sheet's position, not {name!r}.")
    return str(name)


def separator(option: str, text: str) -> str:
    if not re.fullmatch(r"[^\r\n]+", str(text)):
        raise InputError(f"{option} must be one or more characters, and no line end.")
    return {"\\t": "\t", "tab": "\t", "space": " "}.get(text, text)


def header(option: str, value: object) -> object:
    if not isinstance(value, bool | list | tuple):
        raise InputError(f"{option} must be True or False. For rows above it, pass skip_rows=.")
    return value


def names(option: str, value: object) -> tuple[str, ...]:
    return tuple(map(str, _several(value)))


def encoding(option: str, name: str) -> str:
    try:
        "".encode(codecs.lookup(name or "utf-8").name)
    except LookupError:
        raise InputError(f'{option}={name!r} is unknown. Try "cp1252".') from None
    return name


def new_file(option: str, path: Location) -> Location:
    if not Path(path).parent.is_dir():
        raise InputError(f"There is no folder for {printable(path)}.")
    return path


def _several(value: object) -> list[object]:
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return list(value)
    return [value]


def _key(option: str, key: object) -> Key:
    if isinstance(key, bool) or not isinstance(key, str | Integral):
        raise InputError(f"{option} takes column names or positions, not {quote(repr(key))}.")
    return key if isinstance(key, str) else int(key)


def _pairs(entries: list[str]) -> list[tuple[str, str]]:
    """COLUMN=VALUE entries, where a bare value is for all columns."""
    parted = (entry.rpartition("=") for entry in entries)
    return [(column if equals else "*", value) for column, equals, value in parted]


def _parse_types(entries: list[str]) -> dict[str, str]:
    if not all("=" in entry for entry in entries):
        raise ValueError("expected COLUMN=VALUE")
    return dict(_pairs(entries))


def _parse_markers(entries: list[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for column, marker in _pairs(entries):
        found.setdefault(column, []).append(marker)
    return found


def _parse_counts(entries: list[str]) -> dict[str, int]:
    return {column: _parse_count(text) for column, text in _pairs(entries)}


def _parse_vocabularies(entries: list[str]) -> dict[str, int | str]:
    return {column: int(text) if text.isdecimal() else text for column, text in _pairs(entries)}


def _parse_count(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ValueError("expected a whole number") from None


NUMBER = Flag(int, "N")
YES_OR_NO = Flag(bool)
SWITCH = Flag(bool, has_opposite=False)
COLUMNS = Flag(list[str], "COLUMN")
LABELS = Flag(list[str], "LABEL")
COMMAS = Flag(str, "A,B", lambda text: text.split(",") if text else [])
SIDES = Flag(str, "HEIGHT,WIDTH", lambda text: [_parse_count(side) for side in text.split(",")])
TYPES = Flag(list[str], "COLUMN=TYPE", _parse_types)
MARKERS = Flag(list[str], "[COLUMN=]MARKER", _parse_markers)
COUNTS = Flag(list[str], "[COLUMN=]N", _parse_counts)
TOKENIZERS = Flag(list[str], "[COLUMN=]NAME", lambda entries: dict(_pairs(entries)))
VOCABULARIES = Flag(list[str], "[COLUMN=]N_OR_FILE", _parse_vocabularies)
