"""A model's folder. docs/no-code.md lists its files."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, BinaryIO

import numpy as np

from leanfeed._data.encoder import Encoder
from leanfeed._errors import InputError, StoreError, printable, too_new
from leanfeed._files import Folder, folder_at
from leanfeed._schema import Schema
from leanfeed._store import Manifest, Store, drafting, open_store
from leanfeed._training.learners import learner_type
from leanfeed._training.no_code.design import Code, Design, Model, is_keras
from leanfeed._training.no_code.goals import Classification, Regression

METRICS = "metrics.json"
CURVES = "curves.png"

_DESIGN = "model.json"
_WEIGHTS = "weights.npz"
_ENCODER = "encoder.json"
_COLUMNS = "columns"
_FILES = {_DESIGN, _WEIGHTS, _ENCODER, _COLUMNS, METRICS, CURVES}
_FORMAT = "leanfeed model"
_VERSION = 1


@dataclass(frozen=True)
class Saved:
    """`columns` is a store without rows, which says how the training data's inputs were read."""

    design: Design
    model: Model
    encoder: Encoder
    columns: Store


def check_room(folder: Folder, overwrite: bool) -> None:
    try:
        names = set(folder.names())
    except NotADirectoryError:
        names = {folder.location}
    if not names <= _FILES or (_DESIGN in names and _FORMAT.encode() not in folder.read(_DESIGN)):
        raise StoreError(
            f"{printable(folder.location)} exists and is not a model, so it is left alone.\n"
            "Choose another --output."
        )
    if _DESIGN in names and not overwrite:
        raise StoreError(
            f"{printable(folder.location)} holds a model already.\n"
            "Pass --overwrite to replace it, or choose another --output."
        )


def save(target: Folder, saved: Saved, reports: Mapping[str, bytes]) -> None:
    """The design goes last, so a folder that has one is whole."""
    design = {"format": _FORMAT, "version": _VERSION, **asdict(saved.design)}
    with target.editing() as folder:
        folder.remove(_DESIGN)
        with folder.writing(_WEIGHTS) as file:
            np.savez(file, **_weights_of(saved.model))
        saved.encoder.save(f"{folder.location}/{_ENCODER}")
        with drafting(f"{folder.location}/{_COLUMNS}") as draft:
            draft.publish(_inputs_of(saved.columns))
        for name, content in {**reports, _DESIGN: json.dumps(design, indent=1).encode()}.items():
            with folder.writing(name) as file:
                file.write(content)


def load(location: str) -> Saved:
    folder = folder_at(location)
    try:
        text = folder.read(_DESIGN)
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"There is no model in {printable(location)}: it has no {_DESIGN}.\n"
            "Give the folder that leanfeed train wrote."
        ) from None
    try:
        design = _design(json.loads(text), location)
    except (ValueError, TypeError, KeyError) as error:
        raise _damaged(location, _DESIGN, error) from error
    model = design.build()
    design.check(model)  # which also gives a lazy model its shapes
    try:
        with folder.stream(_WEIGHTS) as file:
            _load_weights(model, file)
    except (FileNotFoundError, ValueError, RuntimeError, EOFError, zipfile.BadZipFile) as error:
        raise _damaged(location, _WEIGHTS, error) from error
    encoder = Encoder.load(f"{folder.location}/{_ENCODER}")
    return Saved(design, model, encoder, open_store(f"{folder.location}/{_COLUMNS}"))


def _design(found: dict[str, Any], location: str) -> Design:
    if found["format"] != _FORMAT:
        raise ValueError("it is not leanfeed's")
    if found["version"] != _VERSION:
        raise StoreError(too_new(printable(location), found["version"], _VERSION))
    goal = (Classification if found["goal"]["task"] == Classification.task else Regression)(
        **found["goal"]
    )
    code = found["code"] and Code(**found["code"])
    return Design(goal, found["numbers"], found["categories"], code)


def _inputs_of(store: Store) -> Manifest:
    """Without the label, no row that is to be scored can be dropped or refused for its label."""
    schema = store.schema
    reading = dict(store.manifest.notes.get("reading", {}))
    fields = {name: it for name, it in schema.fields.items() if name not in ("y", "weight")}
    gone = [column.name for column in schema.columns if column.field not in fields]
    reading["left_out"] = [*reading.get("left_out", ()), *gone]
    unwanted = ("positive", "negative", "unlabeled", "bad_rows")
    reading["options"] = {k: v for k, v in reading.get("options", {}).items() if k not in unwanted}
    columns = tuple(column for column in schema.columns if column.field in fields)
    return Manifest(Schema(fields, columns), (), {"reading": reading})


def _weights_of(model: Model) -> dict[str, Any]:
    weights = learner_type(model).weights_of(model)
    return {str(n): it for n, it in enumerate(weights["values"])} if is_keras(model) else weights


def _load_weights(model: Model, file: BinaryIO) -> None:
    with np.load(file, allow_pickle=False) as arrays:
        if is_keras(model):
            model.set_weights(list(arrays.values()))
        else:
            learner_type(model).load_weights(model, dict(arrays))


def _damaged(location: str, name: str, error: Exception) -> StoreError:
    return StoreError(
        f"{printable(location)}: {name} is damaged: {printable(error)}.\n"
        "Restore the model from a copy, or train it again."
    )
