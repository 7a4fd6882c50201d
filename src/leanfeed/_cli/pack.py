"""`leanfeed pack`."""

import glob
import re
import sys
from typing import Annotated, Any

import typer
from typer import Argument, Option

from leanfeed._errors import printable, warn

Words = list[str] | None


def pack(
    source: Annotated[
        list[str], Argument(help='Files, folders, patterns or FIELD=FILE; "-" is a pipe.')
    ],
    store: Annotated[str, Argument(help="The store's folder or URL.")],
    label: Annotated[
        Words, Option(help="The label's column: a name, or a position from 0.")
    ] = None,
    weight: Annotated[str | None, Option(help="The column of row weights.")] = None,
    like: Annotated[str | None, Option(help="A store whose columns and codes to reuse.")] = None,
    types: Annotated[Words, Option(help="COLUMN=TYPE, such as id=int64 or zip=category.")] = None,
    memory: Annotated[str | None, Option(help="The most for this process, such as 256MB.")] = None,
    append: Annotated[bool, Option("--append", help="Add the files that aren't in yet.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the store.")] = False,
    columns: Annotated[Words, Option(help="A column to keep: name, position or pattern.")] = None,
    exclude: Annotated[Words, Option(help="A column to leave out.")] = None,
    dtype: Annotated[str | None, Option(help="Of x: float32, float64 or float16.")] = None,
    missing: Annotated[Words, Option(help="A marker for missing, or COLUMN=MARKER.")] = None,
    default_missing: Annotated[bool, Option(help="Take NA, ? and null for missing.")] = True,
    hash: Annotated[Words, Option(help="COLUMN=BUCKETS, or buckets for all categories.")] = None,
    max_categories: Annotated[Words, Option(help="[COLUMN=]N: keep the N most frequent.")] = None,
    min_count: Annotated[Words, Option(help="[COLUMN=]N: keep what comes N times.")] = None,
    tokenize: Annotated[Words, Option(help="[COLUMN=]words, characters or a model name.")] = None,
    vocabulary: Annotated[Words, Option(help="[COLUMN=]N ids, or GroundHog's pickle.")] = None,
    shared_vocabulary: Annotated[bool, Option(help="One vocabulary for all columns.")] = False,
    empty_lines: Annotated[str, Option(help="keep or drop rows with a blank text.")] = "keep",
    image_size: Annotated[str | None, Option(help="What to resize images to: 224,224")] = None,
    image_mode: Annotated[str | None, Option(help="L, RGB or RGBA.")] = None,
    positive: Annotated[Words, Option(help="A label that becomes 1.")] = None,
    negative: Annotated[Words, Option(help="A label that becomes 0.")] = None,
    unlabeled: Annotated[str, Option(help="keep or drop rows without a label.")] = "keep",
    bad_rows: Annotated[str, Option(help="error or skip.")] = "error",
    bad_rows_file: Annotated[str | None, Option(help="Where to list skipped rows.")] = None,
    format: Annotated[str | None, Option(help="csv, jsonl, libsvm, parquet, arrow...")] = None,
    separator: Annotated[str | None, Option(help="What parts cells, or tab or space.")] = None,
    quote: Annotated[str | None, Option(help="The mark around cells; '' for none.")] = None,
    escape: Annotated[str | None, Option(help="The mark before a quote in quotes.")] = None,
    header: Annotated[bool | None, Option(help="Whether the first row names columns.")] = None,
    names: Annotated[str | None, Option(help="The columns' names, with commas between.")] = None,
    skip_rows: Annotated[int | None, Option(help="Lines above the table.")] = None,
    pad_rows: Annotated[bool | None, Option(help="Whether rows may end early.")] = None,
    encoding: Annotated[str | None, Option(help="Such as utf-8, cp1252 or shift_jis.")] = None,
    decimal: Annotated[str | None, Option(help="The decimal mark: . or ,")] = None,
    thousands: Annotated[str | None, Option(help="The mark between groups of digits.")] = None,
    booleans: Annotated[str | None, Option(help="Words for true and false: yes,no")] = None,
    day_first: Annotated[bool | None, Option(help="Whether 01/02/2024 is in February.")] = None,
    threads: Annotated[int | None, Option(help="How many convert rows.")] = None,
    progress: Annotated[bool | None, Option(help="Show a bar; by default on a terminal.")] = None,
) -> None:
    """Stream files into a store. Options that name a column or a value may be repeated."""
    given: dict[str, Any] = dict(locals())
    from leanfeed._packing.api import request_of
    from leanfeed._packing.publishing import fulfil
    from leanfeed._store import open_store
    from leanfeed._system import format_size, resident

    given["types"] = types and dict(pairs("types", types, None))
    for option in ("hash", "max_categories", "min_count"):
        given[option] = given[option] and {
            k: _count(option, n) for k, n in pairs(option, given[option])
        }
    given["tokenize"] = dict(pairs("tokenize", tokenize or []))
    sizes = pairs("vocabulary", vocabulary or [])
    given["vocabulary"] = {key: int(it) if it.isdecimal() else it for key, it in sizes}
    given["image_size"] = image_size and [_count("image_size", n) for n in image_size.split(",")]
    markers = pairs("missing", missing or [])
    given["missing"] = {key: [m for k, m in markers if k == key] for key, _ in markers} or None
    given["names"], given["booleans"] = (it and it.split(",") for it in (names, booleans))
    given |= {"source": _source(source), "path": given.pop("store")}
    outcome = fulfil(request_of(**given, used=resident()))
    if outcome.summary:
        print(f"Read {printable(outcome.summary)}.", flush=True)
    for report in outcome.reports:
        warn(report)
    sys.stderr.flush()
    packed = open_store(outcome.location)
    state = "has" if outcome.summary else "is up to date, with"
    print(f"{printable(store)} {state} {packed.rows:,} rows in {format_size(packed.nbytes)}.")


def _source(paths: list[str]) -> Any:
    """One path or several, or the sides of a corpus, as in source=train.en target=train.de."""
    if all(re.match(r"\w+=", path) and not glob.glob(path) for path in paths):
        return dict(path.split("=", 1) for path in paths)
    return paths[0] if len(paths) == 1 else paths


def pairs(option: str, entries: list[str], column: str | None = "*") -> list[tuple[str, str]]:
    """COLUMN=VALUE entries, where a bare value is for `column`."""
    found = []
    for entry in entries:
        name, equals, value = entry.rpartition("=")
        if not equals and column is None:
            raise typer.BadParameter("expected COLUMN=VALUE", param_hint=f"--{option}")
        found.append((name if equals else column or "", value))
    return found


def _count(option: str, text: str) -> int:
    try:
        return int(text)
    except ValueError:
        hint = f"--{option.replace('_', '-')}"
        raise typer.BadParameter("expected a whole number", param_hint=hint) from None
