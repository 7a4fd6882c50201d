"""The driver's part of `fit`: history, callbacks, early stopping and checkpoints."""

import dataclasses
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xxhash

from leanfeed._errors import InputError, printable, quote
from leanfeed._progress import Activity
from leanfeed._training.feeds import training_feed
from leanfeed._training.fitting.checkpoint import Checkpoint
from leanfeed._training.fitting.job import (
    Best,
    Finding,
    Job,
    Position,
    Progress,
    Ready,
    Record,
    Snapshot,
    Verdict,
)
from leanfeed._training.fitting.stopping import Stopping

_NOT_SCORES = ("epoch", "rows", "learning_rate", "peak_memory")


class Supervisor:
    """Answers the messages of one attempt, which starts from the checkpoint if there is one."""

    def __init__(
        self,
        job: Job,
        world_size: int,
        checkpoint: Checkpoint | None,
        stopping: Stopping | None,
        callbacks: Sequence[Callable[[Record], object]],
        activity: Activity,
    ) -> None:
        self._job = job
        self._world_size = world_size
        self._checkpoint = checkpoint
        self._stopping = stopping
        self._callbacks = callbacks
        self._activity = activity
        self._model = ""
        self._snapshots: dict[int, Snapshot] = {}
        self._saved = checkpoint.load() if checkpoint else None
        self.findings: list[dict[str, Any]] = []
        self.history: list[Record] = []
        self.best: dict[str, Any] | None = None
        if self._saved:
            self._check_run(self._saved)
            self.history = self._saved["history"]
            best = self._saved["best"]
            if best and stopping and best["monitor"] == stopping.monitor:
                self.best = best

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
            case Best(weights) if weights is not None and self.best:
                self.best["models"][rank] = weights
            case Snapshot():
                self._snapshots[rank] = message
                if len(self._snapshots) == self._world_size:
                    self._save([self._snapshots.pop(other) for other in range(self._world_size)])
            case Finding(details):
                self.findings.append(details)
        return None

    def _check_run(self, saved: dict[str, Any]) -> None:
        method = self._job.method
        if saved["method"] != method.name:
            raise self._refusal(f"another method, {quote(saved['method'])}")
        if not method.kind.one_model and len(saved["models"]) != self._world_size:
            raise self._refusal(f"an ensemble of {len(saved['models'])}, one for each worker")
        try:
            feed = training_feed(self._job.train, self._job.feed_options, 0, self._world_size)
            feed.load_state_dict(saved["feed"])
        except InputError as error:
            raise self._refusal(f"other data or options. {error}".rstrip(".")) from error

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
        self.history.append(record)
        self._activity.note = summary(record)
        improved = False
        if stopping := self._stopping:
            score = stopping.score(record)
            if improved := stopping.improves(score, self.best):
                epoch = record["epoch"]
                monitor = stopping.monitor
                self.best = {"monitor": monitor, "epoch": epoch, "score": score, "models": {}}
        answers = [callback(record) for callback in self._callbacks]
        # Only a plain yes stops the run, so that a callback may end in `file.write(...)`.
        asked = any(answer is True or answer is np.True_ for answer in answers)
        return Verdict(asked or self._out_of_patience(), improved)

    def _out_of_patience(self) -> bool:
        stopping = self._stopping
        return stopping is not None and stopping.has_waited_enough(len(self.history), self.best)

    def _save(self, snapshots: list[Snapshot]) -> None:
        assert self._checkpoint is not None
        self._saved = None
        self._checkpoint.save(
            {
                "method": self._job.method.name,
                "model": self._model,
                "position": dataclasses.asdict(snapshots[0].position),
                "feed": snapshots[0].feed,
                "history": self.history,
                "models": [each.weights for each in snapshots if each.weights is not None],
                "optimizers": [each.optimizer for each in snapshots if each.optimizer is not None],
                "random": [each.random for each in snapshots],
                "best": self.best,
            }
        )


def summary(record: Record) -> str:
    """An epoch's scores in one line."""
    scores = (
        f"{name} {value:.4g}"
        for name, value in record.items()
        if isinstance(value, float) and name not in _NOT_SCORES and not name.endswith("_seconds")
    )
    return printable("  ".join(scores))


def print_record(record: Record) -> None:
    seconds = sum(value for name, value in record.items() if name.endswith("_seconds"))
    print(f"epoch {record['epoch'] + 1}: {summary(record)}  ({seconds:.1f} s)", file=sys.stderr)
