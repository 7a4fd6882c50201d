"""Pack, split, fit, measure and save."""

import json
import math
import os
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

from leanfeed._errors import InputError, quote, require
from leanfeed._files import folder_at
from leanfeed._training.api import FitResult
from leanfeed._training.no_code.boosted import check_for_trees, train_trees
from leanfeed._training.no_code.curves import curves_png
from leanfeed._training.no_code.design import Code
from leanfeed._training.no_code.goals import Classification, Goal, goal_of
from leanfeed._training.no_code.neural import train_network
from leanfeed._training.no_code.saved import CURVES, METRICS, check_room, save
from leanfeed._training.no_code.scoring import evaluation_of
from leanfeed._training.no_code.sides import HoldOut, Sides, sides_of
from leanfeed._training.no_code.trained import Trained, Training
from leanfeed._training.predicting.raw import Packing, reading_of
from leanfeed._training.predicting.running import RunOptions

Trainer = Callable[[Sides, Goal, Training], tuple[Trained, FitResult]]


def train_on_table(
    sources: list[str],
    output: str,
    *,
    packing: Packing,
    task: str | None,
    model: str | None,
    held: HoldOut,
    asked: Training,
    overwrite: bool,
    say: Callable[[str], object],
) -> dict[str, float]:
    """Train and save a model, and return its scores on the rows that were held out."""
    if asked.learning_rate is not None and not 0 < asked.learning_rate < math.inf:
        raise InputError(f"--learning-rate must be above 0, not {asked.learning_rate}.")
    trainer = _trainer(model, asked)
    target = folder_at(output)
    check_room(target, overwrite)

    memory = asked.fitting["memory"]
    sides = sides_of(sources, {**packing, "memory": memory}, held)
    goal = goal_of(sides.whole, sides.train, task)
    what = f"one of {goal.outputs:,} classes" if isinstance(goal, Classification) else "a number"
    say(f"Predicting {quote(goal.label)}, {what}.")
    say(f"Training on {len(sides.train):,} rows, and validating on {len(sides.valid):,}.")

    trained, result = trainer(sides, goal, asked)
    if result.best_epoch is None:
        raise InputError("The loss was never a finite number. Try a lower --learning-rate.")

    unweighted = sides.valid.drop("weight") if "weight" in sides.valid.fields else sides.valid
    # The budget was enough to train in, and a refusal now would lose the model.
    scores = evaluation_of(trained, unweighted, RunOptions(progress=False))._scores
    metrics = {
        "task": goal.task,
        "label": goal.label,
        "validation": scores,
        "train_rows": len(sides.train),
        "valid_rows": len(sides.valid),
        "best_epoch": result.best_epoch,
        "history": result.history,
    }
    reports = {METRICS: json.dumps(metrics, indent=1).encode()}
    reports[CURVES] = curves_png(result.history, result.best_epoch, trained.step)
    save(target, trained, reading_of(sides.store, sides.unused), reports)
    return scores


def _trainer(model: str | None, asked: Training) -> Trainer:
    if model == "trees" and not os.path.isfile(model):
        check_for_trees(asked)
        return train_trees
    for module in ("torch", "matplotlib"):
        if not find_spec(module):
            require(module, "train")
    return partial(train_network, None if model is None else Code.named(model))
