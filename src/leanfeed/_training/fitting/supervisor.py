"""The driver's part of `fit`: history, callbacks, early stopping and checkpoints."""

import dataclasses
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from leanfeed._errors import InputError, printable, quote, warn
from leanfeed._progress import Activity
from leanfeed._training.feeds import training_feed
from leanfeed._training.fitting.checkpoint import Checkpoint
from leanfeed._training.fitting.messages import (
    BestWeights,
    Noticed,
    Position,
    Progress,
    Ready,
    Record,
    Snapshot,
    Verdict,
)
from leanfeed._training.fitting.options import FitOptions
from leanfeed._training.fitting.recipe import LOSS, OPTIMIZER, recipe_of
from leanfeed._training.fitting.stopping import BestEpoch
from leanfeed._training.nests import Tree

_NOT_SCORES = ("epoch", "rows", "learning_rate", "peak_memory")


class FinishedRun(NamedTuple):
    weights: list[Tree]  # of the one model, or of each in an ensemble
    history: list[Record]
    best_epoch: int | None
    findings: list[Record]


class Supervisor:
    """Answers the messages of one attempt, which starts from the checkpoint if there is one."""

    def __init__(self, job: FitOptions, world_size: int, activity: Activity, prints: bool) -> None:
        self._job = job
        self._world_size = world_size
        self._activity = activity
        self._prints = prints
        self._checkpoint = None if job.checkpoint is None else Checkpoint(job.checkpoint)
        self._stopping = job.stopping()
        self._model = ""
        self._snapshots: dict[int, Snapshot] = {}
        self._findings: list[Record] = []
        self._history: list[Record] = []
        self._best: BestEpoch | None = None
        self._recipe = recipe_of(job) if self._checkpoint else {}
        self._saved = self._checkpoint.load() if self._checkpoint else None
        if self._saved:
            self._check_run(self._saved)
            self._history = self._saved["history"]
            best = self._saved["best"]
            if best and self._stopping and best["monitor"] == self._stopping.monitor:
                self._best = BestEpoch(**best)

    def finish(self, last: list[Tree]) -> FinishedRun:
        """`last` is what each worker returned."""
        best = self._best
        weights = [best.models[rank] for rank in sorted(best.models)] if best else last
        weights = [each for each in weights if each is not None]
        return FinishedRun(weights, self._history, best.epoch if best else None, self._findings)

    def on_message(self, rank: int, message: object) -> object:
        match message:
            case Progress(phase, done, total):
                self._activity.phase = phase
                self._activity.done = done
                self._activity.total = total
            case Ready(model):
                return self._welcome(rank, xxhash.xxh3_128_hexdigest(model.encode()))
            case dict():
                return self._judge(message)
            case BestWeights(weights) if weights is not None and self._best:
                self._best.models[rank] = weights
            case Snapshot():
                self._snapshots[rank] = message
                if len(self._snapshots) == self._world_size:
                    self._save([self._snapshots.pop(other) for other in range(self._world_size)])
            case Noticed(finding):
                self._findings.append(finding)
        return None

    def _check_run(self, saved: dict[str, Tree]) -> None:
        if saved["method"] != self._job.method:
            raise self._refusal(f"another method, {quote(saved['method'])}")
        if self._job.is_ensemble and len(saved["models"]) != self._world_size:
            raise self._refusal(f"an ensemble of {len(saved['models'])}, one for each worker")
        try:
            feed = training_feed(self._job.train, self._job.batching, 0, self._world_size)
            feed.load_state_dict(saved["feed"])
        except InputError as error:
            raise self._refusal(f"other data or options. {error}".rstrip(".")) from error
        position = saved["position"]
        position.setdefault("updates", position["epoch"] * len(feed) + position["step"])

    def _check_recipe(self, saved: dict[str, Tree]) -> None:
        """A change takes effect in the steps that are left. It is refused if it might not."""
        before = saved.get("recipe", {})
        changed = [part for part, now in self._recipe.items() if before.get(part, now) != now]
        if not changed:
            return
        what = " and other ".join(changed)
        if self._job.is_over(Position(**saved["position"])) or self._out_of_patience():
            raise self._refusal(f"other {what}, and its run is over")
        if self._best and not {*changed} <= {LOSS, OPTIMIZER}:
            raise self._refusal(f"other {what}, by which its best epoch was chosen")
        warn(
            f"The checkpoint in {self._checkpoint} was made with other {what}. The run goes on "
            "from its weights, with what was passed now."
        )

    def _refusal(self, what: str) -> InputError:
        return InputError(
            f"The checkpoint in {self._checkpoint} was made for {what}.\n"
            "To start afresh, name another folder or delete that one."
        )

    def _welcome(self, rank: int, model: str) -> tuple[Snapshot | None, bool]:
        self._model = model
        saved = self._saved
        if saved is None:
            return None, False
        if saved["model"] != model:
            raise self._refusal("another model or optimizer")
        if rank == 0:
            self._check_recipe(saved)
        models = saved["models"]
        optimizers = saved["optimizers"]
        random = saved["random"]
        snapshot = Snapshot(
            Position(**saved["position"]),
            saved["feed"],
            models[rank % len(models)],
            optimizers[rank % len(optimizers)],
            random[rank] if len(random) == self._world_size else None,
        )
        return snapshot, self._out_of_patience()

    def _judge(self, record: Record) -> Verdict:
        self._history.append(record)
        self._activity.note = summary(record)
        improved = False
        if stopping := self._stopping:
            score = stopping.score(record)
            if improved := stopping.improves(score, self._best):
                self._best = BestEpoch(
                    stopping.monitor, record["epoch"], score, {}, len(self._history) - 1
                )
        if self._prints:
            _print(record)
        asked = asks_to_stop(self._job.record_callbacks, record)
        return Verdict(asked or self._out_of_patience(), improved)

    def _out_of_patience(self) -> bool:
        stopping = self._stopping
        return stopping is not None and stopping.has_waited_enough(len(self._history), self._best)

    def _save(self, snapshots: list[Snapshot]) -> None:
        assert self._checkpoint is not None
        self._saved = None
        self._checkpoint.save(
            {
                "method": self._job.method,
                "model": self._model,
                "recipe": self._recipe,
                "position": dataclasses.asdict(snapshots[0].position),
                "feed": snapshots[0].feed,
                "history": self._history,
                "models": [each.weights for each in snapshots if each.weights is not None],
                "optimizers": [each.optimizer for each in snapshots if each.optimizer is not None],
                "random": [each.random for each in snapshots],
                "best": self._best and vars(self._best),
            }
        )


def asks_to_stop(callbacks: Sequence[Callable[[Record], object]], record: Record) -> bool:
    answers = [callback(record) for callback in callbacks]
    # Only a plain yes stops the run, so that a callback may end in `file.write(...)`.
    return any(answer is True or answer is np.True_ for answer in answers)


def summary(record: Record) -> str:
    """An epoch's scores in one line."""
    scores = (
        f"{name} {value:.4g}"
        for name, value in record.items()
        if isinstance(value, float) and name not in _NOT_SCORES and not name.endswith("_seconds")
    )
    return printable("  ".join(scores))


def _print(record: Record) -> None:
    seconds = sum(value for name, value in record.items() if name.endswith("_seconds"))
    step = f", step {record['step']:,}" if "step" in record else ""
    print(
        f"epoch {record['epoch'] + 1}{step}: {summary(record)}  ({seconds:.1f} s)", file=sys.stderr
    )
