"""Hyperband as a job for a machine. Between its turns, a model waits on disk."""

import fcntl
import math
import os
import pickle
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO, TypedDict

import numpy as np

from leanfeed._errors import InputError, StoreError, quote
from leanfeed._files import work_folder
from leanfeed._workers.sending import dumps
from leanfeed.search._candidates import configured, describe
from leanfeed.search._foreign import Estimator, Params
from leanfeed.search._halving.brackets import Bracket
from leanfeed.search._halving.held_out import score_held_out
from leanfeed.search._halving.streams import ChunkStream, Position
from leanfeed.search._scheduling.losses import Loss, lost_error
from leanfeed.search._scheduling.machines import Machine
from leanfeed.search._scheduling.sealed import Sealed
from leanfeed.search._scheduling.shared import write_at
from leanfeed.search._scheduling.tree import TaskNode
from leanfeed.search._scheduling.worker import LEAST_FOR_A_WORKER, TaskResult
from leanfeed.search._scoring import Scoring

_LARGEST_READ = 1 << 30
Span = tuple[int, int]  # offset and length on the shelf


class ScoreRecord(TypedDict):
    """One scoring of a model, under dask-ml's names."""

    partial_fit_calls: int
    score: float
    partial_fit_time: float
    score_time: float
    peak_memory: int


@dataclass
class TurnTaken:
    """News of one model's turn, which was to take it to `target` calls."""

    model: int
    target: int
    records: list[ScoreRecord]
    lost: Loss | None = None


@dataclass
class Hyperband:
    """Runs a machine's share of the brackets, and gives the number and pickle of its best model."""

    estimator: Estimator
    candidates: list[Params]
    brackets: list[Bracket]
    stream: Sealed[ChunkStream]
    chunk_bytes: int
    fit_params: Params
    scoring: Scoring
    weighted: bool
    patience: int
    tol: float
    seed: int
    saved: dict[str, list[ScoreRecord]] = field(default_factory=dict)

    def __call__(self, machine: Machine) -> tuple[int, bytes] | None:
        needed = LEAST_FOR_A_WORKER + 3 * self.chunk_bytes
        if error := machine.shortfall("Training one model", needed, "Use a smaller chunk_size"):
            raise error
        # Nameless, so that a killed search leaves nothing; in the cache, as /tmp may be in memory.
        with tempfile.TemporaryFile(dir=work_folder("search", locks=True), buffering=0) as file:
            return _Contest(self, machine, _Shelf(file)).run()


def turn_key(model: int, target: int) -> str:
    return f"{model}:{target}"


def standing(model: int, score: float) -> tuple[float, int]:
    """Sorts models from best to worst, by their last score."""
    return (math.inf if math.isnan(score) else -score), model


class _Contest:
    def __init__(self, job: Hyperband, machine: Machine, shelf: "_Shelf") -> None:
        self._job = job
        self._machine = machine
        self._shelf = shelf
        self._history: dict[int, list[ScoreRecord]] = defaultdict(list)
        self._places: dict[int, Span] = {}
        self._lost: set[int] = set()
        self._waiting: set[int] = set()

    def run(self) -> tuple[int, bytes] | None:
        job = self._job
        machine = self._machine
        mine = job.brackets[machine.rank :: machine.count]
        self._run(TaskNode(children=self._rungs(bracket)) for bracket in mine)
        if not (ranked := self._ranked(self._history)):
            return None
        best = ranked[0]
        if best not in self._places:  # its scores came from a checkpoint
            self._run(iter([self._node(best, _calls_in(self._history[best]))]))
        return best, self._shelf.get(self._places[best])

    def _run(self, nodes: Iterator[TaskNode]) -> None:
        self._machine.run(TaskNode(children=nodes), (self._job, self._shelf), self._finished)

    def _rungs(self, bracket: Bracket) -> Iterator[TaskNode | None]:
        models = list(bracket.models)
        for rung, (count, target) in enumerate(bracket.rungs):
            models = self._ranked(models)[:count] if rung else models
            for model in models:
                history = self._history[model]
                if records := self._job.saved.get(turn_key(model, target)):
                    self._note(TurnTaken(model, target, records))
                    self._places.pop(model, None)
                elif not _has_levelled(self._job, history):
                    self._waiting.add(model)
                    yield self._node(model, target)
            while not self._waiting.isdisjoint(models):
                yield None

    def _ranked(self, models: Iterable[int]) -> list[int]:
        running = (model for model in models if model not in self._lost)
        return sorted(running, key=lambda model: standing(model, self._history[model][-1]["score"]))

    def _node(self, model: int, target: int) -> TaskNode:
        turn = _Turn(model, target, self._places.get(model), list(self._history[model]))
        return TaskNode(turn, kind="turn", subject=model)

    def _finished(self, node: TaskNode, result: TaskResult | Loss) -> bool:
        turn: _Turn = node.task
        self._waiting.discard(turn.model)
        if isinstance(result, Loss):
            lost = result.of(describe(self._job.candidates[turn.model]))
            if turn.is_repeat:
                raise lost_error([lost], "Search again without this candidate")
            self._lost.add(turn.model)
            record = _record(_calls_in(turn.history), math.nan, 0.0, 0.0, result.peak)
            self._note(TurnTaken(turn.model, turn.target, [record], lost))
            return False
        self._places[turn.model], records = result.value
        for record in records:
            record["peak_memory"] = result.peak
        if records:
            self._note(TurnTaken(turn.model, turn.target, records))
        return True

    def _note(self, news: TurnTaken) -> None:
        self._history[news.model] += news.records
        self._machine.report(news)


@dataclass
class _Turn:
    """Train a model from its place on the shelf, or else from the start, up to `target` calls."""

    model: int
    target: int
    place: Span | None
    history: list[ScoreRecord]

    @property
    def is_repeat(self) -> bool:
        return _calls_in(self.history) == self.target

    def __call__(
        self, context: tuple[Hyperband, "_Shelf"], *_: None
    ) -> tuple[Span, list[ScoreRecord]]:
        job, shelf = context
        if self.place is None:
            model = configured(job.estimator, job.candidates[self.model])
            calls = 0
            position = None
        else:
            model, calls, position = pickle.loads(shelf.get(self.place))
        stream = job.stream.open()
        records = list[ScoreRecord]()
        while calls < self.target and not (records and _has_levelled(job, self.history + records)):
            step = job.patience or self.target
            stop = min(max(calls, _calls_in(self.history)) + step, self.target)
            started = time.perf_counter()
            chunks = stream.training(position)
            for call in range(calls, stop):
                part, position = next(chunks)
                np.random.seed([job.seed, self.model, call])
                model.partial_fit(*part.arguments, **part.params, **job.fit_params)
            del chunks, part  # its feed's memory is needed for scoring
            calls = stop
            trained = time.perf_counter()
            if not self.is_repeat:
                score = score_held_out(model, stream, job.scoring, job.weighted)
                seconds = trained - started, time.perf_counter() - trained
                records.append(_record(calls, score, *seconds))
        return shelf.put(_pickle_of(model, calls, position)), records


def _record(
    calls: int, score: float, training: float, scoring: float, peak: int = 0
) -> ScoreRecord:
    return ScoreRecord(
        partial_fit_calls=calls,
        score=score,
        partial_fit_time=training,
        score_time=scoring,
        peak_memory=peak,
    )


def _calls_in(history: list[ScoreRecord]) -> int:
    return history[-1]["partial_fit_calls"] if history else 0


def _has_levelled(job: Hyperband, history: list[ScoreRecord]) -> bool:
    """Whether the last `patience` calls have raised the score by no more than `tol`."""
    if not job.patience or not history:
        return False
    since = _calls_in(history) - job.patience
    earlier = [record["score"] for record in history if record["partial_fit_calls"] <= since]
    later = [record["score"] for record in history if record["partial_fit_calls"] > since]
    return bool(earlier and max(later) - earlier[-1] <= job.tol)


def _pickle_of(model: Estimator, calls: int, position: Position) -> bytes:
    try:
        return dumps((model, calls, position))
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"A {type(model).__name__} must be pickled between its turns, and can't be: {error}"
        ) from error


class _Shelf:
    """A file to which any worker can append."""

    def __init__(self, file: IO[bytes]) -> None:
        self._descriptor = file.fileno()

    def put(self, content: bytes) -> Span:
        fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
        try:
            offset = os.fstat(self._descriptor).st_size
            write_at(self._descriptor, memoryview(content), offset)
        except OSError as error:
            folder = quote(work_folder("search", locks=True), 300)
            raise StoreError(
                f"A model can't be set aside in {folder}: {error.strerror}. "
                "Make room there, or set LEANFEED_CACHE to another folder."
            ) from error
        finally:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN)
        return offset, len(content)

    def get(self, place: Span) -> bytes:
        offset, length = place
        pieces = range(offset, offset + length, _LARGEST_READ)
        return b"".join(
            os.pread(self._descriptor, min(offset + length - at, _LARGEST_READ), at)
            for at in pieces
        )
