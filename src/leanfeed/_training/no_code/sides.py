"""The rows that `leanfeed train` trains on, and those that it holds out."""

from dataclasses import dataclass

import numpy as np

from leanfeed import _data
from leanfeed._data import Dataset, stores_of
from leanfeed._data.combining import concat
from leanfeed._errors import InputError, printable, warn
from leanfeed._files import folder_at
from leanfeed._packing import pack
from leanfeed._store import Store, is_store
from leanfeed._training.predicting.raw import Packing
from leanfeed._views.folding import cut_in_time

_LEAST_ROWS = 10


@dataclass(frozen=True)
class HoldOut:
    """`valid` is a share of the rows, or the path of other rows."""

    valid: float | str
    time: str | None
    group: str | None
    seed: int

    def __post_init__(self) -> None:
        if isinstance(self.valid, float) and not 0 < self.valid < 1:
            raise InputError(
                f"--valid is a file, or the share to hold out, such as 0.2, not {self.valid}."
            )
        if [isinstance(self.valid, str), bool(self.time), bool(self.group)].count(True) > 1:
            raise InputError(
                "Choose the held-out rows by one of --time, --group and a --valid file."
            )


@dataclass(frozen=True)
class Sides:
    """`whole` has the rows of both. `unused` are columns of `store` that only chose the sides."""

    whole: Dataset
    train: Dataset
    valid: Dataset
    store: Store
    unused: list[str]


def sides_of(sources: list[str], packing: Packing, held: HoldOut) -> Sides:
    excluded = list(packing.get("exclude") or ())
    unused = [name for name in (held.time, held.group) if name and name in excluded]
    if unused and opened_store(sources) is None:
        packing = {**packing, "exclude": [name for name in excluded if name not in unused]}
        if held.group:  # as text, no two ids are taken for one
            packing = {**packing, "types": {held.group: "text", **(packing.get("types") or {})}}
    stored = _stored(sources, packing)
    whole = _labelled(stored)
    if isinstance(held.valid, str):
        other = opened_store([held.valid])
        if other is None:
            other = pack(held.valid, like=stored, **_for_any_file(packing))
        if "y" not in other.fields:
            raise InputError(f"{printable(held.valid)} lacks the label, so it can't validate.")
        count = len(whole)
        whole = concat([whole, _labelled(other)])  # which gives both the same codes
        train, valid = whole[:count], whole[count:]
    elif held.time:
        train, valid = map(Dataset, cut_in_time(whole._view, held.time, 1 - held.valid))
    else:
        train, valid = whole.split(1 - held.valid, held.valid, seed=held.seed, group=held.group)
    if len(train) < _LEAST_ROWS or not len(valid):
        raise InputError(
            f"{len(train):,} rows to train on and {len(valid):,} to validate on are too few."
        )
    if unused:
        whole, train, valid = (it.drop(*unused) for it in (whole, train, valid))
    return Sides(whole, train, valid, stores_of(stored)[0], unused)


def opened_store(sources: list[str]) -> Dataset | None:
    is_one = len(sources) == 1 and is_store(folder_at(sources[0]))
    return _data.open(sources[0]) if is_one else None


def one_source(sources: list[str]) -> str | list[str]:
    return sources[0] if len(sources) == 1 else sources


def _labelled(data: Dataset) -> Dataset:
    if "y" not in data.fields:
        raise InputError("Say which column to predict, with --label.")
    is_coded = data.classes is not None
    if not is_coded and (data.fields["y"].dtype.kind != "f" or data.fields["y"].shape):
        return data
    known = data.where(lambda it: it["y"] >= 0 if is_coded else ~np.isnan(it["y"]), "y")
    if len(known) == len(data):
        return data
    warn(f"Left out {len(data) - len(known):,} rows without a label.")
    return known


def _stored(sources: list[str], packing: Packing) -> Dataset:
    if (data := opened_store(sources)) is None:
        return pack(one_source(sources), **packing)
    labels = data.fields["y"].columns if "y" in data.fields else ()
    asked = {name for name, value in packing.items() if value is not None} - {"memory"}
    if asked - {"label"} or (asked and packing["label"] not in labels):
        raise InputError(
            f"{printable(sources[0])} is a store, whose label and columns were chosen when it "
            f"was packed.\nLeave out --{min(asked - {'label'} or asked)}, or give its source."
        )
    return data


def _for_any_file(packing: Packing) -> Packing:
    """Without what `like=` takes from the other store."""
    return {name: packing[name] for name in ("memory", "separator", "header") if name in packing}
