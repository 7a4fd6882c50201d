"""All that it takes to build a model again, and to run it."""

import inspect
import os
import runpy
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from leanfeed._errors import InputError, printable, quote, require, suggest
from leanfeed._files import scratch_folder
from leanfeed._schema import Array, Batch
from leanfeed._training.learners import is_keras, learner_type
from leanfeed._training.learners.base import Model
from leanfeed._training.no_code.goals import Classification, Goal

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Code:
    """The user's `file.py:build`. It travels as text; what it imports must be in `folder`."""

    text: str
    function: str
    folder: str

    @classmethod
    def named(cls, spec: str) -> "Code":
        path, _, function = spec.rpartition(":") if ":" in spec else (spec, "", "build")
        if not os.path.isfile(path):
            raise InputError(
                f"There is no file {printable(path)}. Pass --model trees, or file.py:build."
            )
        with open(path, encoding="utf-8") as file:
            return cls(file.read(), function, os.path.dirname(os.path.abspath(path)))

    def call(self, inputs: int, outputs: int) -> Model:
        if self.folder not in sys.path:
            sys.path.append(self.folder)
        path = scratch_folder() / "model.py"
        path.write_text(self.text, encoding="utf-8")
        found = runpy.run_path(str(path), run_name="leanfeed_model")
        if not callable(build := found.get(self.function)):
            names = [name for name, it in found.items() if inspect.isfunction(it)]
            raise InputError(
                f"The model's file has no function {quote(self.function)}. "
                + (suggest(self.function, names) if names else "Define build(inputs, outputs).")
            )
        return build(*(inputs, outputs)[: len(inspect.signature(build).parameters)])


@dataclass(frozen=True)
class Design:
    """`numbers` is the width of `x`, and `categories` has the size of each column's embedding."""

    goal: Goal
    numbers: int
    categories: list[int]
    code: Code | None = None

    @property
    def inputs(self) -> list[str]:
        widths = {"x": self.numbers, "categories": len(self.categories)}
        return [name for name, width in widths.items() if width]

    def build(self) -> Model:
        if self.code is not None:
            return self.code.call(self.numbers, self.goal.outputs)
        require("torch", "train")
        from leanfeed._training.no_code.network import TableNetwork

        return TableNetwork(self.numbers, self.categories, self.goal.outputs)

    def check(self, model: Model) -> None:
        """Refuse a model of the wrong shape, before any worker starts."""
        sample = {"x": np.zeros((2, self.numbers), np.float32)}
        sample["categories"] = np.zeros((2, len(self.categories)), np.int32)
        predictor = learner_type(model).predictor(model, self.outputs, None, "cpu")
        needs = f"take {self.numbers:,} numbers a row and give {self.goal.outputs:,}"
        remedy = "Define it as build(inputs, outputs), to be told both."
        try:
            shape = predictor(sample).shape
        except (RuntimeError, ValueError, TypeError) as error:
            reason = printable(str(error).strip().partition("\n")[0])
            raise InputError(
                f"The model must {needs}, but it failed: {reason}\n{remedy}"
            ) from error
        widths = {self.goal.outputs, 1 if self.goal.outputs == 2 else self.goal.outputs}
        if shape[:1] != (2,) or int(np.prod(shape[1:])) not in widths:
            raise InputError(f"The model must {needs}, but it gives {shape[1:]}.\n{remedy}")

    def loss(self, model: Model, batch: Batch) -> dict[str, "Tensor"]:
        return self.goal.loss(self._call(model, batch), batch["y"])

    def outputs(self, model: Model, batch: Batch) -> Array:
        """Logits, or a z-score."""
        outputs = learner_type(model).read(self._call(model, batch))
        if (
            is_keras(model)
            and isinstance(self.goal, Classification)
            and not _takes_logits(model.loss)
        ):
            chances = outputs.reshape(len(outputs), -1).clip(1e-7, 1 - 1e-7)
            outputs = np.log(chances / (1 - chances) if chances.shape[1] == 1 else chances)
        return outputs

    def _call(self, model: Model, batch: Batch) -> "Tensor":
        return model(batch["x"]) if self.code else model(**{it: batch[it] for it in self.inputs})


def _takes_logits(loss: Any) -> bool:
    return bool(hasattr(loss, "get_config") and loss.get_config().get("from_logits"))
