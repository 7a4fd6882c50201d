"""An encoder as JSON."""

import json
import os
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from leanfeed._columns import ColumnType, from_settings
from leanfeed._columns.settings import Options
from leanfeed._data.encoder.applying import Encode
from leanfeed._data.encoder.choosing import Settings
from leanfeed._data.encoder.folds import FittedRows
from leanfeed._data.encoder.places import Block, Seating, Spot
from leanfeed._data.encoder.rules import Label, Learned, Origin, Rule
from leanfeed._data.encoder.times import PART_NAMES
from leanfeed._errors import InputError, printable, quote, too_new
from leanfeed._files import Location, is_url, local_path, open_url, replacing

FORMAT = "leanfeed encoder"
VERSION = 2


def save(path: Location, settings: Settings, learned: Learned, layout: Seating) -> None:
    places = [
        {**it.block._asdict(), "column": it.column, "table": it.table} for it in layout.places
    ]
    content = {"format": FORMAT, "version": VERSION, "settings": settings, "learned": learned}
    content["layout"] = vars(layout) | {"places": places}
    with replacing(path) as file:
        file.write(json.dumps(content, default=_plain, allow_nan=False).encode() + b"\n")


def _plain(it: Any) -> object:
    if isinstance(it, ColumnType):
        return it.settings()
    if not is_dataclass(it):
        return it.tolist()
    entries = ((field, getattr(it, field.name)) for field in fields(it))
    return {f.name: value for f, value in entries if f.default is MISSING or value != f.default}


def load(path: Location) -> tuple[Settings, Learned, Seating]:
    shown = printable(os.fspath(path))
    try:
        with (
            open_url(os.fspath(path)) if is_url(path) else Path(local_path(path)).open("rb") as file
        ):
            content = json.load(file)
        if content["format"] != FORMAT:
            raise ValueError("it is of another format")
        if content["version"] <= VERSION:
            return _parsed(content)
    except (FileNotFoundError, IsADirectoryError):
        raise InputError(f"There is no file {shown}. Encoder.save() writes one.") from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise InputError(
            f"{shown} is not a saved encoder, or is damaged: {quote(error)}.\n"
            "Restore it from a copy, or fit and save the encoder again."
        ) from None
    raise InputError(too_new(shown, content["version"], VERSION))


def _parsed(content: Options) -> tuple[Settings, Learned, Seating]:
    found = content["learned"]
    rules = [_rule(entry, content["version"]) for entry in found["rules"]]
    label = found["label"] and Label(**found["label"])
    rows = [FittedRows(**entry) for entry in found.get("fitted_rows", ())]
    learned = Learned(**found | {"rules": rules, "label": label, "fitted_rows": rows or ()})
    places = [_place(**entry) for entry in content["layout"]["places"]]
    layout = Seating(**content["layout"] | {"places": places})
    Encode(learned, layout)  # which fails if they don't fit each other
    return Settings(**content["settings"]), learned, layout


def _rule(entry: Options, version: int) -> Rule:
    origin = entry["origin"]
    settings = _first_type(origin) if version == 1 else origin["type"]
    entry["origin"] = Origin(origin["column"], from_settings(settings))
    rule = Rule(**entry)
    if rule.part not in (None, *PART_NAMES) or len(rule.scores or range(rule.size)) != rule.size:
        raise ValueError("a rule contradicts itself")
    return rule


def _first_type(origin: Options) -> Options:
    """The settings of a type, from the dtype, markers, buckets and day order of version 1."""
    if origin["dtype"] != "text":
        return origin | {"type": "time" if np.dtype(origin["dtype"]).kind == "M" else "number"}
    name = "hashed" if origin.get("buckets") else "category"
    return origin | {"type": name, "dtype": "int32", "default_missing": False}


def _place(column: int, table: list[int] | None, **block: Any) -> Spot:
    return Spot(Block(**block), column, None if table is None else np.array(table, np.int32))
