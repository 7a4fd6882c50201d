"""The options of `pack`, each declared once, and checked before any work starts.

`pack`'s signature and docstring, the commands' flags and docs/options.md all come from here.
"""

# ruff: noqa: RUF009 (an `Option` is a descriptor, and no default that instances share)

import copy
import fnmatch
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import TYPE_CHECKING, Literal, Self

from leanfeed._columns.registry import NAMEABLE, named
from leanfeed._data import Dataset
from leanfeed._errors import InputError, quote, suggest, whole_number
from leanfeed._files import Folder, Location
from leanfeed._packing import checks
from leanfeed._packing.checks import DTYPES as DTYPES
from leanfeed._packing.checks import Key as Key
from leanfeed._packing.checks import by_column, one_of
from leanfeed._packing.declaring import Option, options_of
from leanfeed._store import Compression, Store
from leanfeed._system import Size

if TYPE_CHECKING:
    from leanfeed._packing.tokenizers import GivenWords, Tokenizer
    from leanfeed._sources import Reading

Keys = Key | Sequence[Key]
Markers = str | int | float | Sequence[str | int | float]
Counts = int | Mapping[Key, int]
Words = int | Location | Sequence[str]
Vocabularies = Words | Mapping[Key, Words]

# What a later pack, like this one or onto it, needn't be told again.
_INHERITED = ("default_missing", "booleans", "positive", "negative", "unlabeled", "empty_lines")


@dataclass(frozen=True, kw_only=True)
class PackOptions:
    """What shapes a store or says how to read its source. A change in one makes another store."""

    label: Option[Keys | None, tuple[Key, ...]] = Option(
        "The column for `y`. Several make `y` a float32 matrix.",
        checks.keys,
        checks.COLUMNS,
        empty=(),
    )
    weight: Option[Key | None, tuple[Key, ...]] = Option(
        "The column of row weights.", checks.one_key, empty=()
    )
    types: Option[Mapping[Key, object] | None, Mapping[Key, str]] = Option(
        f"By column: {', '.join(map(quote, NAMEABLE))}, "
        'or a dtype such as "int64", which stays exact in its own field.',
        by_column(checks.type_name),
        checks.TYPES,
        empty={},
    )
    columns: Option[Keys | None, tuple[Key, ...] | None] = Option(
        "The columns to keep, besides label and weight.", checks.keys, checks.COLUMNS
    )
    exclude: Option[Keys | None, tuple[Key, ...]] = Option(
        "The columns to leave out.", checks.keys, checks.COLUMNS, empty=()
    )
    dtype: Option[object, str | None] = Option(
        'The type of `x`: "float32" (for a table, by default), "float64" or "float16".',
        checks.float_name,
    )
    missing: Option[Markers | Mapping[Key, Markers] | None, Mapping[Key, Sequence[str]]] = Option(
        "More markers for missing values, for all columns or by column.",
        by_column(checks.markers),
        checks.MARKERS,
        empty={},
    )
    default_missing: Option[bool, bool] = Option(
        'Whether "NA", "?", "null" and their like mark missing values.',
        flag=checks.YES_OR_NO,
        default=True,
    )
    hash: Option[Counts | None, Mapping[Key, int]] = Option(
        "Buckets to hash categories into, for all of them or by column.",
        by_column(checks.buckets),
        checks.COUNTS,
        empty={},
    )
    max_categories: Option[Counts | None, Mapping[Key, int]] = Option(
        "Keep only this many of the most frequent values, in all categories or by column.",
        by_column(checks.count),
        checks.COUNTS,
        empty={},
    )
    min_count: Option[Counts | None, Mapping[Key, int]] = Option(
        "Keep only the values that come this often, in all categories or by column.",
        by_column(checks.count),
        checks.COUNTS,
        empty={},
    )
    tokenize: Option[object, Mapping[Key, "Tokenizer"]] = Option(
        'What turns text into ids: "words", "characters", a Hugging Face tokenizer or its name, or '
        "in Python a function from a text to its strings or ids. For all free text, or by column.",
        by_column(checks.tokenizer),
        checks.TOKENIZERS,
        empty={},
    )
    vocabulary: Option[Vocabularies | None, Mapping[Key, "int | GivenWords"]] = Option(
        "The most ids, the four marks included; or the path of GroundHog's pickle, or in Python a "
        "list of words. For all tokenized columns, or by column. By default, every word.",
        by_column(checks.vocabulary),
        checks.VOCABULARIES,
        empty={},
    )
    shared_vocabulary: Option[bool, bool] = Option(
        "Count one vocabulary over all tokenized columns.", flag=checks.YES_OR_NO, default=False
    )
    chat: Option[Keys | None, tuple[Key, ...]] = Option(
        "The columns of messages, which go through the chat template of `tokenize`. Those that "
        'start with an answer follow the column "prompt".',
        checks.keys,
        checks.COLUMNS,
        empty=(),
    )
    empty_lines: Option[Literal["keep", "drop"], str] = Option(
        'Whether to "keep" or "drop" rows in which a text is blank.',
        one_of("keep", "drop"),
        default="keep",
    )
    image_size: Option[int | tuple[int, int] | None, tuple[int, ...] | None] = Option(
        "The height and width that feeds resize images to.", checks.height_and_width, checks.SIDES
    )
    image_mode: Option[Literal["L", "RGB", "RGBA"] | None, str | None] = Option(
        'What feeds decode images to. By default "L" if all are grey, "RGBA" if all have '
        'transparency, and otherwise "RGB". Grey images of 16 or 32 bits keep them.',
        one_of("L", "RGB", "RGBA"),
    )
    exif: Option[bool | None, bool | None] = Option(
        "Whether feeds turn photos upright, as their EXIF data says. By default they don't, and "
        "such photos are reported.",
        flag=checks.YES_OR_NO,
    )
    sample_rate: Option[int | None, int | None] = Option(
        "The rate that feeds resample sounds to; by default the commonest.",
        checks.count,
        checks.NUMBER,
    )
    positive: Option[Markers | None, Sequence[str]] = Option(
        "Labels that become 1.", checks.markers, checks.LABELS, empty=()
    )
    negative: Option[Markers | None, Sequence[str]] = Option(
        "Labels that become 0. With both lists, rows with other labels are dropped.",
        checks.markers,
        checks.LABELS,
        empty=(),
    )
    unlabeled: Option[Literal["keep", "drop"], str] = Option(
        'Whether to "keep" or "drop" rows without a label.', one_of("keep", "drop"), default="keep"
    )
    bad_rows: Option[Literal["error", "skip"], str] = Option(
        'Whether a bad row is an "error", or is to "skip".',
        one_of("error", "skip"),
        default="error",
    )
    format: Option[str | None, str | None] = Option(
        'A name such as "csv", "jsonl", "libsvm" or "text"; a wrong one is told the others. Like '
        "all else about how a file is written, it is found from the content unless it is given.",
        checks.format_name,
    )
    table: Option[str | None, str | None] = Option(
        "A workbook's sheet, a database's table, or files of a folder or an archive, such as "
        '"train". "*" joins all files.',
        checks.table,
    )
    separator: Option[str | None, str | None] = Option(
        'What parts cells, or "tab"; " " or "space" is any run of spaces and tabs.',
        checks.separator,
    )
    quote: Option[str | None, str | None] = Option('The mark around cells, or "" for none.')
    escape: Option[str | None, str | None] = Option(
        "The mark before a quote inside quotes, where quotes aren't doubled."
    )
    header: Option[bool | None, bool | None] = Option(
        "Whether the first row names the columns.", checks.header, checks.YES_OR_NO
    )
    names: Option[Sequence[str] | None, Sequence[str] | None] = Option(
        "The columns' names.", checks.names, checks.COMMAS
    )
    skip_rows: Option[int | None, int | None] = Option(
        "The lines above the table.", whole_number, checks.NUMBER
    )
    pad_rows: Option[bool | None, bool | None] = Option(
        "Whether a row may end early, and have missing values in the last columns.",
        flag=checks.YES_OR_NO,
    )
    encoding: Option[str | None, str | None] = Option(
        'Any that Python knows, such as "cp1252" or "shift_jis".', checks.encoding
    )
    decimal: Option[str | None, str | None] = Option(
        'The decimal mark: "." or ",".', one_of(".", ",")
    )
    thousands: Option[str | None, str | None] = Option(
        'The mark between groups of digits, or "" for none.', one_of(",", ".", " ", "'", "_", "")
    )
    booleans: Option[Sequence[str] | None, Sequence[str]] = Option(
        'Two more words for true and false, such as "yes" and "no".',
        checks.true_and_false,
        checks.COMMAS,
        empty=(),
    )
    day_first: Option[bool | None, bool | None] = Option(
        "Whether 01/02/2024 is in February.", flag=checks.YES_OR_NO
    )

    def __post_init__(self) -> None:
        if not isinstance(self.header, bool | None):  # it is a list of names
            vars(self).update(header=False, names=checks.names("header", self.header))
        if self.decimal and self.decimal == self.thousands:
            raise InputError("decimal and thousands must differ.")
        if {*self.positive} & {*self.negative}:
            raise InputError("positive and negative must not share a tag.")
        for name, mark in (("quote", self.quote), ("escape", self.escape)):
            if mark and not (re.fullmatch(r"[!-~]", mark) and mark not in (self.separator or "")):
                raise InputError(f'{name} must be one ASCII mark other than the separator, or "".')

    @property
    def changed(self) -> dict[str, object]:
        """The options that aren't as by default."""
        declared = options_of(PackOptions).items()
        return {
            name: getattr(self, name) for name, it in declared if getattr(self, name) != it.unset
        }

    @property
    def reading(self) -> "Reading":
        """What a source needs to know. It gets every option that `Reading` has a field for."""
        from leanfeed._sources import Reading

        return Reading(
            **{it.name: vars(self)[it.name] for it in fields(Reading) if it.name in vars(self)},
            expected=tuple(key for key in (*self.label, *self.weight) if isinstance(key, str)),
            named=tuple(map(str, (*(self.columns or ()), *self.exclude, *self.types))),
            is_table=bool(self.label or self.weight),
            is_chosen=self.is_chosen,
            is_raw=self.is_raw,
            is_numeric=self.is_numeric,
            media=tuple(
                str(key) for key, it in self.types.items() if it in NAMEABLE and named(it).is_medium
            ),
            tokenized=(*self.tokenize, *self.chat),
            keep_lines=self.bad_rows == "skip",
        )

    @property
    def heritage(self) -> dict[str, object]:
        """As JSON; markers for missing are left to the columns that they apply to."""
        return {name: getattr(self, name) for name in _INHERITED}

    def inheriting(self, heritage: Mapping[str, object]) -> "PackOptions":
        inherited = {name: heritage[name] for name in _INHERITED if name in heritage}
        return self.with_checked(inherited | self.changed)

    def with_checked(self, values: Mapping[str, object]) -> Self:
        """A copy with other values. `dataclasses.replace` would check them all a second time."""
        other = copy.copy(self)
        vars(other).update(values)
        return other

    def is_chosen(self, name: str) -> bool:
        """Whether a column may be wanted, as far as its name alone can tell."""
        asked = self.columns is None or any(
            isinstance(key, int) or _matches(name, key)
            for key in (*self.columns, *self.label, *self.weight)
        )
        return asked and not any(isinstance(k, str) and _matches(name, k) for k in self.exclude)

    def is_numeric(self, name: str) -> bool:
        """Whether the options take a column for numbers."""
        keys = [key for key, kind in self.types.items() if kind in ("number", "ragged", *DTYPES)]
        tags = [*self.positive, *self.negative]
        if len(self.label) > 1 or (tags and all(tag.isdecimal() for tag in tags)):
            keys += self.label
        return any(isinstance(key, str) and _matches(name, key) for key in (*keys, *self.weight))

    @property
    def splits_cells(self) -> bool:
        """Whether text is taken apart, which costs far more memory than keeping it whole."""
        lists = ("categories", "classes", "multi_hot", "ragged", "nested", "json")
        return bool(self.tokenize) or any(kind in lists for kind in self.types.values())

    def is_raw(self, name: str) -> bool:
        """Whether `types` asks for a binary column as it is."""
        keys = (key for key, it in self.types.items() if it in NAMEABLE and named(it).is_binary)
        return any(isinstance(key, str) and _matches(name, key) for key in keys)


@dataclass(frozen=True)
class Request(PackOptions):
    """One call of `pack`: its options, and where and how the work is done."""

    source: object
    path: Location | None = None
    _: KW_ONLY
    like: Option[Dataset | Location | None, Dataset | Location | None] = Option(
        "A dataset or store whose columns, types and codes to reuse. The source may lack the label."
    )
    memory: Option[Size | None, Size | None] = Option(
        'The most that the call adds to resident memory, its imports included, such as "256MB"; '
        "for the command, the most for its whole process. By default packing takes about 70 MB on "
        "two cores, and more only where the data needs it."
    )
    append: Option[bool, bool] = Option(
        "Add to the store the files that aren't in it yet, keeping all codes.",
        flag=checks.SWITCH,
        default=False,
    )
    overwrite: Option[bool, bool] = Option(
        "Replace the store. The old one stays whole until the new one is.",
        flag=checks.SWITCH,
        default=False,
    )
    compression: Option[Literal["bits", "zstd", "none"] | None, Compression | None] = Option(
        'How rows are stored: in the fewest "bits" that give back the same values; also in frames '
        'of "zstd", which is the default at a URL; or as plain `.npy` files, with "none".',
        one_of("bits", "zstd", "none"),
    )
    bad_rows_file: Option[Location | None, Location | None] = Option(
        "Where skipped rows are listed; by default beside the store.", checks.new_file
    )
    threads: Option[int | None, int | None] = Option(
        "How many convert rows. The store doesn't depend on them, nor on `memory`.",
        checks.count,
        checks.NUMBER,
    )
    workers: Option[int | None, int | None] = Option(
        "Processes that run the `map_rows` of a view that is saved; by default one a core, and "
        "with `memory`, none. They count toward it.",
        whole_number,
        flag=None,
    )
    cluster: Option[object, object] = Option(
        "A SparkSession or Dask Client, whose workers then pack the files. A DataFrame of Spark or "
        "Dask is always packed where it lies. `memory` then counts for each task.",
        flag=None,
    )
    progress: Option[bool | None, bool | None] = Option(
        "Whether to show a bar, and what was found. By default, on a terminal.",
        flag=checks.YES_OR_NO,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.append and self.overwrite:
            raise InputError("Pass append=True or overwrite=True, not both.")
        if self.append and self.path is None:
            raise InputError("append=True needs the path of the store to add to.")

    def compression_for(self, folder: Folder, old: Store | None) -> Compression | None:
        """That of new parts. None keeps a store of format 1 one, unless another is asked for."""
        if self.compression or old is None:
            return self.compression or ("zstd" if folder.remote else "bits")
        return old.manifest.compression

    @property
    def options(self) -> PackOptions:
        """The options alone, which can be sent to workers without the source and the cluster."""
        return PackOptions().with_checked(self.changed)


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
