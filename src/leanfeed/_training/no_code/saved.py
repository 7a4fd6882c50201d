"""A model's folder. docs/no-code.md lists its files."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from leanfeed._errors import InputError, StoreError, printable, too_new
from leanfeed._files import Folder, folder_at
from leanfeed._store import Manifest, Store, drafting, open_store
from leanfeed._training.no_code.boosted import TREES, TrainedTrees
from leanfeed._training.no_code.design import Code, Design
from leanfeed._training.no_code.goals import Classification, Regression
from leanfeed._training.no_code.neural import ENCODER, WEIGHTS, TrainedNetwork
from leanfeed._training.no_code.trained import Trained, damaged

METRICS = "metrics.json"
CURVES = "curves.png"

_DESIGN = "model.json"
_COLUMNS = "columns"
_OF_ONE_KIND = {WEIGHTS, ENCODER, TREES}
_FILES = {_DESIGN, _COLUMNS, METRICS, CURVES, *_OF_ONE_KIND}
_FORMAT = "leanfeed model"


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


def save(target: Folder, trained: Trained, columns: Manifest, reports: Mapping[str, bytes]) -> None:
    """The design goes last, so a folder that has one is whole."""
    with target.editing() as folder:
        for name in (_DESIGN, *_OF_ONE_KIND):
            folder.remove(name)
        design = {"format": _FORMAT, "version": trained.version, **trained.write(folder)}
        with drafting(f"{folder.location}/{_COLUMNS}") as draft:
            draft.publish(columns)
        for name, content in {**reports, _DESIGN: json.dumps(design, indent=1).encode()}.items():
            with folder.writing(name) as file:
                file.write(content)


def load(location: str) -> tuple[Trained, Store]:
    """The model, and a store without rows that says how its training data was read."""
    folder = folder_at(location)
    try:
        text = folder.read(_DESIGN)
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"There is no model in {printable(location)}: it has no {_DESIGN}.\n"
            "Give the folder that leanfeed train wrote."
        ) from None
    try:
        loader = _loader(folder, json.loads(text))
    except (ValueError, TypeError, KeyError) as error:
        raise damaged(folder, _DESIGN, error) from error
    return loader(), open_store(f"{folder.location}/{_COLUMNS}")


def _loader(folder: Folder, found: dict[str, Any]) -> Callable[[], Trained]:
    if found["format"] != _FORMAT:
        raise ValueError("it is not leanfeed's")
    version = found["version"]
    if version not in (TrainedNetwork.version, TrainedTrees.version):
        raise StoreError(too_new(printable(folder.location), version, TrainedTrees.version))
    kind = Classification if found["goal"]["task"] == Classification.task else Regression
    goal = kind(**found["goal"])
    if version == TrainedTrees.version:
        return partial(TrainedTrees.load, folder, goal, found["trees"])
    code = found["code"] and Code(**found["code"])
    design = Design(goal, found["numbers"], found["categories"], code)
    return partial(TrainedNetwork.load, folder, design)
