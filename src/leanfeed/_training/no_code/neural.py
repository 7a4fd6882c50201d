"""`leanfeed train` with a network: its own, or the user's."""

import math
import zipfile
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, BinaryIO, Self

import numpy as np

from leanfeed._data import Dataset
from leanfeed._data.encoder import Encoder
from leanfeed._errors import InputError
from leanfeed._files import Folder
from leanfeed._schema import Array
from leanfeed._training.api import FitResult, fit
from leanfeed._training.learners import is_keras, learner_type
from leanfeed._training.learners.base import Measure, Model
from leanfeed._training.no_code.design import Code, Design
from leanfeed._training.no_code.goals import Goal
from leanfeed._training.no_code.sides import Sides
from leanfeed._training.no_code.trained import Trained, Training, damaged, warn_of_unused

WEIGHTS = "weights.npz"
ENCODER = "encoder.json"

_MOST_EMBEDDED = 100_000
_MOST_ONE_HOT = 100
_RATE = 3e-3
_EPOCHS = 20
_PATIENCE = 4


@dataclass
class TrainedNetwork(Trained):
    version = 1
    step = "epoch"

    design: Design
    model: Model
    encoder: Encoder

    def __post_init__(self) -> None:
        self.goal = self.design.goal

    @classmethod
    def load(cls, folder: Folder, design: Design) -> Self:
        model = design.build()
        design.check(model)  # which also gives a lazy model its shapes
        try:
            with folder.stream(WEIGHTS) as file:
                _load_weights(model, file)
        except (FileNotFoundError, ValueError, RuntimeError, EOFError, zipfile.BadZipFile) as error:
            raise damaged(folder, WEIGHTS, error) from error
        return cls(design, model, Encoder.load(f"{folder.location}/{ENCODER}"))

    def prepared(self, data: Dataset) -> Dataset:
        return data.map(self.encoder)

    def forward(self, prepared: Dataset) -> Measure:
        return self.design.outputs

    def write(self, folder: Folder) -> dict[str, object]:
        with folder.writing(WEIGHTS) as file:
            np.savez(file, **_weights_of(self.model))  # type: ignore[arg-type]
        self.encoder.save(f"{folder.location}/{ENCODER}")
        return asdict(self.design)


def train_network(
    code: Code | None, sides: Sides, goal: Goal, asked: Training
) -> tuple[Trained, FitResult]:
    encoder = _encoder(sides.train, one_matrix=code is not None)
    design = Design(goal, len(encoder.names), list(encoder.sizes.values()), code)
    used = design.inputs + [name for name in ("y", "weight") if name in sides.whole.fields]
    train, valid = (
        it.map(encoder).select(*used).map(goal.prepare) for it in (sides.train, sides.valid)
    )
    epochs = _EPOCHS if asked.epochs is None else asked.epochs
    result = fit(
        design.build,
        train,
        valid=valid,
        epochs=epochs,
        patience=_PATIENCE if asked.patience is None else asked.patience,
        batch_size=asked.batch_size or _batch_size(len(train)),
        checkpoint=asked.checkpoint,
        progress=True,
        **_recipe(design, asked.learning_rate, epochs),
        **asked.fitting,
    )
    return TrainedNetwork(design, result.model, encoder), result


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
    warn_of_unused(sorted(name for name in passed_on if name in train.fields))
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


def _weights_of(model: Model) -> dict[str, Array]:
    weights = learner_type(model).weights_of(model)
    return {str(n): it for n, it in enumerate(weights["values"])} if is_keras(model) else weights


def _load_weights(model: Model, file: BinaryIO) -> None:
    with np.load(file, allow_pickle=False) as arrays:
        if is_keras(model):
            model.set_weights(list(arrays.values()))
        else:
            learner_type(model).load_weights(model, dict(arrays))
