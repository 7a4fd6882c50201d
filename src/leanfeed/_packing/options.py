"""The options of `pack` that shape a store, checked before any work starts."""

import codecs
import fnmatch
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Integral
from typing import Any

import numpy as np

from leanfeed._errors import InputError, quote, suggest, whole_number
from leanfeed._packing.tokenizers import (
    GivenWords,
    Tokenizer,
    checked_tokenizer,
    checked_vocabulary,
)
from leanfeed._sources import Reading
from leanfeed._sources.files.formats import check_format
from leanfeed._sources.objects import spell

Key = str | int  # a column's name, position or pattern

KINDS = ("number", "category", "text", "time", "boolean", "bytes", "json", "ragged", "image")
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
_READING = (
    *("format", "separator", "quote", "escape", "encoding"),
    *("header", "names", "skip_rows", "pad_rows"),
)
# What a later pack, like this one or onto it, needn't be told again.
_INHERITED = ("default_missing", "booleans", "positive", "negative", "unlabeled", "empty_lines")


@dataclass(frozen=True)
class PackOptions:
    """See `pack` for their meaning."""

    label: tuple[Key, ...] = ()
    weight: tuple[Key, ...] = ()
    types: Mapping[Key, str] = field(default_factory=dict)
    columns: tuple[Key, ...] | None = None
    exclude: tuple[Key, ...] = ()
    dtype: str | None = None
    missing: Mapping[Key, Sequence[str]] = field(default_factory=dict)
    default_missing: bool = True
    decimal: str | None = None
    thousands: str | None = None
    day_first: bool | None = None
    booleans: Sequence[str] = ()
    positive: Sequence[str] = ()
    negative: Sequence[str] = ()
    unlabeled: str = "keep"
    bad_rows: str = "error"
    hash: Mapping[Key, int] = field(default_factory=dict)
    max_categories: Mapping[Key, int] = field(default_factory=dict)
    min_count: Mapping[Key, int] = field(default_factory=dict)
    tokenize: Mapping[Key, Tokenizer] = field(default_factory=dict)
    vocabulary: Mapping[Key, int | GivenWords] = field(default_factory=dict)
    shared_vocabulary: bool = False
    empty_lines: str = "keep"
    image_size: tuple[int, ...] | None = None
    image_mode: str | None = None

    @classmethod
    def checked(cls, **given: Any) -> "PackOptions":
        """Options from the many forms that `pack` accepts."""
        given = {name: value for name, value in given.items() if value is not None}
        for name in given.keys() & {"label", "weight", "columns", "exclude"}:
            given[name] = tuple(_key(name, key) for key in _several(given[name]))
        for name in given.keys() & {"booleans", "positive", "negative"}:
            given[name] = [spell(tag) for tag in _several(given[name])]
        for name in given.keys() & {"hash", "max_categories", "min_count"}:
            given[name] = {k: whole_number(name, n, 1) for k, n in _by_column(name, given[name])}
        if "missing" in given:
            by_column = _by_column("missing", given["missing"])
            given["missing"] = {k: [spell(m) for m in _several(marks)] for k, marks in by_column}
        if "types" in given:
            given["types"] = {
                k: _type_name(kind) for k, kind in _by_column("types", given["types"])
            }
        if "dtype" in given:
            given["dtype"] = _type_name(given["dtype"])
        for name, check in (("tokenize", checked_tokenizer), ("vocabulary", checked_vocabulary)):
            given[name] = {k: check(it) for k, it in _by_column(name, given.get(name, {}))}
        if "image_size" in given:
            sides = [whole_number("image_size", n, 1) for n in _several(given["image_size"])]
            given["image_size"] = tuple(sides * 2 if len(sides) == 1 else sides)
        options = cls(**given)
        options._check()
        return options

    def _check(self) -> None:
        _choose("dtype", self.dtype or "float32", ("float32", "float64", "float16"))
        _choose("unlabeled", self.unlabeled, ("keep", "drop"))
        _choose("empty_lines", self.empty_lines, ("keep", "drop"))
        _choose("image_mode", self.image_mode or "RGB", ("L", "RGB", "RGBA"))
        _choose("bad_rows", self.bad_rows, ("error", "skip"))
        _choose("decimal", self.decimal or ".", (".", ","))
        _choose("thousands", self.thousands or "", (",", ".", " ", "'", "_", ""))
        problems = {
            "decimal and thousands must differ.": self.decimal and self.decimal == self.thousands,
            "image_size must be one number, or two: height and width.": (
                self.image_size is not None and len(self.image_size) != 2
            ),
            "weight must be one column.": len(self.weight) > 1,
            'booleans must be two words, true and false, as in ("yes", "no").': (
                len(self.booleans) not in (0, 2)
            ),
            "positive and negative must not share a tag.": {*self.positive} & {*self.negative},
            "hash can have at most 2**30 buckets.": any(n > 2**30 for n in self.hash.values()),
        }
        for message, is_problem in problems.items():
            if is_problem:
                raise InputError(message)

    @property
    def heritage(self) -> dict[str, Any]:
        """As JSON; markers for missing are left to the columns that they apply to."""
        return {name: getattr(self, name) for name in _INHERITED}

    def inheriting(self, heritage: Mapping[str, Any]) -> "PackOptions":
        usual = PackOptions()
        unset = [name for name in _INHERITED if getattr(self, name) == getattr(usual, name)]
        return replace(self, **{name: heritage[name] for name in unset if name in heritage})

    def is_chosen(self, name: str) -> bool:
        """Whether a column may be wanted, as far as its name alone can tell."""
        asked = self.columns is None or any(
            isinstance(key, int) or _matches(name, key)
            for key in (*self.columns, *self.label, *self.weight)
        )
        return asked and not any(isinstance(k, str) and _matches(name, k) for k in self.exclude)

    def is_raw(self, name: str) -> bool:
        """Whether `types` asks for a binary column as it is."""
        keys = (key for key, kind in self.types.items() if kind in ("bytes", "image"))
        return any(isinstance(key, str) and _matches(name, key) for key in keys)


def checked_reading(options: PackOptions, arguments: dict[str, Any]) -> Reading:
    """Take the options that say how files are written out of `arguments`."""
    given = {name: arguments.pop(name, None) for name in _READING}
    if given["separator"] is not None:
        aliases = {"\\t": "\t", "tab": "\t", "space": " "}
        given["separator"] = aliases.get(given["separator"], given["separator"])
    if isinstance(given["header"], list | tuple):
        given["header"], given["names"] = False, given["header"]
    if given["names"] is not None:
        given["names"] = tuple(map(str, _several(given["names"])))
    reading = Reading(
        **given,
        expected=tuple(k for k in (*options.label, *options.weight) if isinstance(k, str)),
        is_table=bool(options.label or options.weight),
        is_chosen=options.is_chosen,
        is_raw=options.is_raw,
        tokenized=tuple(options.tokenize),
        keep_lines=options.bad_rows == "skip",
    )
    if reading.format is not None:
        check_format(reading.format)
    if reading.skip_rows is not None:
        whole_number("skip_rows", reading.skip_rows)
    if not isinstance(reading.header, bool | None):
        raise InputError("header must be True or False. For rows above it, pass skip_rows=.")
    if reading.separator is not None and not re.fullmatch(r"[^\r\n]+", str(reading.separator)):
        raise InputError("separator must be one or more characters, and no line end.")
    for name, mark in (("quote", reading.quote), ("escape", reading.escape)):
        if mark and not (re.fullmatch(r"[!-~]", mark) and mark not in (reading.separator or "")):
            raise InputError(f'{name} must be one ASCII mark other than the separator, or "".')
    try:
        "".encode(codecs.lookup(reading.encoding or "utf-8").name)
    except LookupError:
        raise InputError(f'encoding={reading.encoding!r} is unknown. Try "cp1252".') from None
    return reading


def fingerprint(options: PackOptions, reading: Reading) -> str:
    """The options that were set. Those that a later release adds leave this as it is."""
    usual = PackOptions()
    values = {f.name: getattr(options, f.name) for f in fields(options)}
    values = {
        n: sorted(v.items(), key=str) if isinstance(v, dict) and v else v for n, v in values.items()
    }
    values = {name: value for name, value in values.items() if value != getattr(usual, name)}
    values |= {name: value for name in _READING if (value := getattr(reading, name)) is not None}
    return ascii(sorted(values.items()))


def find_columns(option: str, key: Key, names: Sequence[str], source: str) -> list[str]:
    """The columns that a name, a position or a pattern stands for. There must be one."""
    if isinstance(key, int):
        if -len(names) <= key < len(names):
            return [names[key]]
        raise InputError(
            f"{option}={key}: {source} has {len(names):,} columns. Positions start at 0."
        )
    if key in names:
        return [key]
    if re.fullmatch(r"-?[0-9]+", key):  # as the command line gives positions
        return find_columns(option, int(key), names, source)
    found = [name for name in names if _matches(name, key)]
    alike = [name for name in names if name.casefold() == key.strip().casefold()]
    if found or (len(alike) == 1 and option != "label"):
        return found or alike
    nameless = list(names[:2]) == ["c0", "c1"][: len(names)]
    remedy = " It was read without a header; if it has one, pass header=True." if nameless else ""
    raise InputError(
        f"{option}={quote(key)}: {source} has no such column. {suggest(key, names)}{remedy}"
    )


def _matches(name: str, key: str) -> bool:
    return name == key or name.startswith(f"{key}.") or fnmatch.fnmatchcase(name, key)


def _several(value: Any) -> list[Any]:
    is_one = isinstance(value, str | bytes) or not isinstance(value, Iterable)
    return [value] if is_one else list(value)


def _key(option: str, key: Any) -> Key:
    if isinstance(key, bool) or not isinstance(key, str | Integral):
        raise InputError(f"{option} takes column names or positions, not {quote(repr(key))}.")
    return key if isinstance(key, str) else int(key)


def _by_column(option: str, value: Any) -> list[tuple[Key, Any]]:
    pairs = value.items() if isinstance(value, Mapping) else [("*", value)]
    return [(_key(option, key), setting) for key, setting in pairs]


def _type_name(kind: Any) -> str:
    name = str(kind if isinstance(kind, str | np.dtype) else getattr(kind, "__name__", kind))
    name = _ALIASES.get(name, name)
    if name not in KINDS + DTYPES:
        raise InputError(f"{quote(name)} is not a type. {suggest(name, KINDS + DTYPES)}")
    return name


def _choose(option: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        shown = ", ".join(f'"{choice}"' for choice in choices)
        raise InputError(f"{option} must be one of {shown}, not {quote(value)}.")
