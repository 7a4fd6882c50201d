"""`leanfeed train --model trees`: LightGBM on the columns as they are."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from xxhash import xxh3_64_hexdigest

from leanfeed._columns import type_of
from leanfeed._data import Dataset
from leanfeed._data.encoder.times import PARTS, part_of
from leanfeed._data.matrices.features import Features, input_fields
from leanfeed._data.matrices.models import Estimator, takes_of
from leanfeed._errors import InputError, require
from leanfeed._files import Folder
from leanfeed._schema import Array, Batch, Column, Field, Schema, Strings
from leanfeed._schema.zones import to_local
from leanfeed._training.api import FitResult, fit
from leanfeed._training.learners.base import Measure
from leanfeed._training.no_code.goals import Classification, Goal, Regression
from leanfeed._training.no_code.sides import Sides
from leanfeed._training.no_code.trained import Trained, Training, damaged, warn_of_unused
from leanfeed._views.mapping import Bound
from leanfeed._views.steps import ROLES

TREES = "trees.txt"

_ROUNDS = 2000
_PATIENCE = 50
_RATE = 0.05
_SETTINGS = {"colsample_bytree": 0.6, "cat_smooth": 50, "reg_lambda": 1.0}


@dataclass
class TrainedTrees(Trained):
    version = 2
    step = "round"

    goal: Goal
    model: Estimator

    @classmethod
    def load(cls, folder: Folder, goal: Goal, checksum: str) -> Self:
        """LightGBM would end the process over a file that is cut short."""
        lightgbm = require("lightgbm", "trees")
        try:
            text = folder.read(TREES)
        except FileNotFoundError as error:
            raise damaged(folder, TREES, error) from error
        if _checksum(text) != checksum:
            raise damaged(folder, TREES, "it is not what was saved")
        return cls(goal, lightgbm.Booster(model_str=text.replace(b"\r\n", b"\n").decode()))

    def prepared(self, data: Dataset) -> Dataset:
        return _with_calendar(data)

    def forward(self, prepared: Dataset) -> Measure:
        return partial(_margins, takes_of(self.model).features_in(prepared._view))

    def write(self, folder: Folder) -> dict[str, object]:
        text = self.model.model_to_string().encode()
        with folder.writing(TREES) as file:
            file.write(text)
        return {"goal": asdict(self.goal), "trees": _checksum(text)}


def check_for_trees(asked: Training) -> None:
    for flag, value in (("--batch-size", asked.batch_size), ("--checkpoint", asked.checkpoint)):
        if value is not None:
            raise InputError(f"{flag} is for networks. Leave it out with --model trees.")
    for module in ("lightgbm", "sklearn", "matplotlib"):
        require(module, "trees")


def train_trees(sides: Sides, goal: Goal, asked: Training) -> tuple[Trained, FitResult]:
    lightgbm = require("lightgbm", "trees")
    train, valid = _with_calendar(sides.train), _with_calendar(sides.valid)
    _, unused = input_fields(train._view)
    warn_of_unused(unused)
    if unused:
        train = train.drop(*unused)
    if isinstance(goal, Classification):
        kind = lightgbm.LGBMClassifier
        train, valid = (Dataset(Bound(it._view, _AsClasses(goal))) for it in (train, valid))
    else:
        kind = lightgbm.LGBMRegressor
        goal = Regression(goal.label, 0.0, 1.0)  # so that the trees alone give the label's units
    result = fit(
        partial(kind, learning_rate=asked.learning_rate or _RATE, **_SETTINGS),
        train,
        valid=valid,
        epochs=_ROUNDS if asked.epochs is None else asked.epochs,
        patience=_PATIENCE if asked.patience is None else asked.patience,
        **asked.fitting,
    )
    return TrainedTrees(goal, result.model.booster_), result


@dataclass(frozen=True)
class _AsClasses:
    """A map that codes the label, so that a class with no training row has its output too."""

    goal: Classification

    def _bind(self, schema: Schema) -> tuple[Callable[[Batch], Batch], Schema]:
        names = Strings.of(map(str, self.goal.classes))
        others = [column for column in schema.columns if column.field != "y"]
        label = Column(self.goal.label, "class", "y", values=names)
        fields = {**schema.fields, "y": Field(np.dtype(np.int64))}
        return self.goal.prepare, replace(schema, fields=fields, columns=(*others, label))


def _with_calendar(data: Dataset) -> Dataset:
    """Each time as its year, month, day, weekday, hour and minute."""
    schema = data._view.schema
    for column in schema.columns:
        type_ = type_of(column, schema)
        if type_.is_time and not type_.shape and column.field not in ROLES:
            parts = {
                f"{column.name}({part})": partial(_part, column.name, type_.zone, part)
                for part in PARTS["parts"]
            }
            data = data.assign(**parts).drop(column.name)
    return data


def _part(name: str, zone: str | None, part: str, columns: Batch) -> Array:
    return part_of(to_local(np.asarray(columns[name]), zone), part)


def _margins(features: Features, booster: Estimator, batch: Batch) -> Array:
    return np.asarray(booster.predict(features.matrix(batch), raw_score=True))


def _checksum(text: bytes) -> str:
    """Git may have changed the ends of its lines."""
    return xxh3_64_hexdigest(text.replace(b"\r\n", b"\n"))
