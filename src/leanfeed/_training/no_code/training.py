"""Pack, split, encode, fit, measure and save."""

import json
import math
from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from leanfeed import _data
from leanfeed._columns.packing.remarks import listed
from leanfeed._data import Dataset, stores_of
from leanfeed._data.encoder import Encoder
from leanfeed._errors import InputError, printable, quote, require, warn
from leanfeed._files import folder_at
from leanfeed._packing import pack
from leanfeed._store import is_store
from leanfeed._training.fitting.api import fit
from leanfeed._training.learners import learner_type
from leanfeed._training.no_code.curves import curves_png
from leanfeed._training.no_code.design import Code, Design, is_keras
from leanfeed._training.no_code.goals import Classification, goal_of
from leanfeed._training.no_code.saved import CURVES, METRICS, Saved, check_room, save

_LEAST_ROWS = 10
_MOST_EMBEDDED = 100_000
_MOST_ONE_HOT = 100
_RATE = 3e-3


def train_on_table(
    sources: list[str],
    output: str,
    *,
    packing: Mapping[str, Any],
    task: str | None,
    model: str | None,
    valid: float,
    overwrite: bool,
    learning_rate: float | None,
    say: Callable[[str], object],
    **fitting: Any,
) -> dict[str, float]:
    """Train and save a model, and return its scores on the rows that were held out.

    `packing` has the options of `pack`, and `fitting` those of `fit`.
    """
    for module in ("torch", "matplotlib"):
        if not find_spec(module):
            require(module, "train")
    if not 0 < valid < 1:
        raise InputError(f"--valid is the share of rows to hold out, such as 0.2, not {valid}.")
    if learning_rate is not None and not 0 < learning_rate < math.inf:
        raise InputError(f"--learning-rate must be above 0, not {learning_rate}.")
    code = None if model is None else Code.named(model)
    target = folder_at(output)
    check_room(target, overwrite)

    data = _labelled(sources, {**packing, "memory": fitting["memory"]})
    train, held_out = data.split(1 - valid, valid, seed=fitting["seed"])
    if len(train) < _LEAST_ROWS or not len(held_out):
        raise InputError(f"{len(data):,} rows are too few to train and validate on.")
    goal = goal_of(data, train, task)
    encoder = _encoder(train, one_matrix=code is not None)
    design = Design(goal, len(encoder.names), list(encoder.sizes.values()), code)
    what = f"one of {goal.outputs:,} classes" if isinstance(goal, Classification) else "a number"
    say(f"Predicting {quote(goal.label)}, {what}.")
    say(f"Training on {len(train):,} rows, and validating on {len(held_out):,}.")

    used = design.inputs + [name for name in ("y", "weight") if name in data.fields]
    train, held_out = (it.map(encoder).select(*used).map(goal.prepare) for it in (train, held_out))
    fitting["batch_size"] = fitting["batch_size"] or _batch_size(len(train))
    recipe = _recipe(design, learning_rate, fitting["epochs"])
    result = fit(design.build, train, valid=held_out, progress=True, **recipe, **fitting)
    if result.best_epoch is None:
        raise InputError("The loss was never a finite number. Try a lower --learning-rate.")

    predictor = learner_type(result.model).predictor(result.model, design.outputs, None, False)
    feed = held_out.batches(1024, shuffle=False, memory=fitting["memory"], world_size=1)
    scores = goal.metrics((predictor(batch), batch["y"]) for batch in feed)
    metrics = {
        "task": goal.task,
        "label": goal.label,
        "validation": scores,
        "train_rows": len(train),
        "valid_rows": len(held_out),
        "best_epoch": result.best_epoch,
        "history": result.history,
    }
    reports = {METRICS: json.dumps(metrics, indent=1).encode()}
    reports[CURVES] = curves_png(result.history, result.best_epoch)
    save(target, Saved(design, result.model, encoder, stores_of(data)[0]), reports)
    return scores


def opened_store(sources: list[str]) -> Dataset | None:
    is_one = len(sources) == 1 and is_store(folder_at(sources[0]))
    return _data.open(sources[0]) if is_one else None


def _labelled(sources: list[str], packing: Mapping[str, Any]) -> Dataset:
    if (data := opened_store(sources)) is None:
        data = pack(sources[0] if len(sources) == 1 else sources, **packing)
    else:
        labels = data.fields["y"].columns if "y" in data.fields else ()
        asked = {name for name, value in packing.items() if value is not None} - {"memory"}
        if asked - {"label"} or (asked and packing["label"] not in labels):
            raise InputError(
                f"{printable(sources[0])} is a store, whose label and columns were chosen when it "
                f"was packed.\nLeave out --{min(asked - {'label'} or asked)}, or give its source."
            )
    if "y" not in data.fields:
        raise InputError("Say which column to predict, with --label.")
    is_coded = data.classes is not None
    if not is_coded and (data.fields["y"].dtype.kind != "f" or data.fields["y"].shape):
        return data
    labelled = data.where(lambda it: it["y"] >= 0 if is_coded else ~np.isnan(it["y"]), "y")
    if len(labelled) == len(data):
        return data
    warn(f"Left out {len(data) - len(labelled):,} rows without a label.")
    return labelled


def _encoder(train: Dataset, one_matrix: bool) -> Encoder:
    """Values that come once share a code, which so learns what to do with new ones."""
    encoder = Encoder(
        categories="onehot" if one_matrix else "codes",
        min_count=2,
        max_categories=_MOST_ONE_HOT if one_matrix else _MOST_EMBEDDED,
        times="parts",
        missing_flags=True,
    ).fit(train)
    passed_on = train.map(encoder).fields.keys() - {"x", "categories", "y", "weight"}
    if unused := sorted(name for name in passed_on if name in train.fields):
        warn(f"The model doesn't use {listed(unused)}: it takes numbers, categories and times.")
    return encoder


def _batch_size(rows: int) -> int:
    """A power of two that gives an epoch at least 50 steps, within limits."""
    return min(max(1 << (rows // 100).bit_length(), 16), 1024)


def _recipe(design: Design, learning_rate: float | None, epochs: int) -> dict[str, Any]:
    design.check(model := design.build())
    if is_keras(model):
        if learning_rate is not None:
            raise InputError("A Keras model brings its own optimizer. Leave out --learning-rate.")
        return {"inputs": "x"}
    import torch

    return {
        "loss": design.loss,
        "optimizer": partial(torch.optim.AdamW, lr=learning_rate or _RATE),
        "schedule": lambda done: 0.51 + 0.49 * math.cos(math.pi * done / epochs),
    }
