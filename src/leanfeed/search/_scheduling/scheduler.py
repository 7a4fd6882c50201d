"""Runs a tree of tasks on one machine, as many at once as its memory budget allows."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from itertools import islice, takewhile

from leanfeed._system import MB, cores, resident
from leanfeed._workers.channel import readable
from leanfeed.search._scheduling.losses import Loss
from leanfeed.search._scheduling.shared import Shared
from leanfeed.search._scheduling.tree import TaskNode
from leanfeed.search._scheduling.worker import (
    BATCH_SECONDS,
    OVERHEAD,
    ForkedWorker,
    Prepare,
    TaskResult,
)

_FASTEST_GROWTH = 8000 * MB  # bytes a second that one core can make resident
_TRIAL_SECONDS = 1.0  # after which a first task's peak so far stands for its kind


@dataclass(frozen=True)
class Limits:
    """What a machine may use. A `strict` budget is the user's; another is just what is free."""

    memory: int
    strict: bool
    workers: int
    baseline: int  # what this process held before the search, and so isn't charged for
    batches: bool = True

    def held(self) -> int:
        """What this process has added since the search began."""
        return max(resident() - self.baseline, 0)

    @property
    def ceiling(self) -> int:
        """Where tasks are stopped, short of the budget by what they can add between readings."""
        return self.memory - _margin(self.memory // 10)

    def loss(self, peak: int, used: int, cause: str | None = None) -> Loss:
        return Loss(cause, peak, budget_for(used), self.memory)


def budget_for(used: int) -> int:
    """The least budget whose ceiling is `used`."""
    return used + _margin(used // 9 + 1)


def _margin(share: int) -> int:
    return min(max(share, 4 * MB), 256 * MB)


@dataclass
class _Shift:
    """The tasks that a worker is busy with."""

    nodes: list[TaskNode]
    output: Shared | None
    share: int
    started: float
    now: int = 0
    peak: int = 0


class Scheduler:
    """Starts tasks, watches their memory, and tells `finished` how each ended.

    For a task with children, `finished` returns whether they can go ahead.
    """

    def __init__(
        self,
        limits: Limits,
        context: object,
        prepare: Prepare,
        finished: Callable[[TaskNode, TaskResult | Loss], bool],
    ) -> None:
        self._limits = limits
        self._context = context
        self._prepare = prepare
        self._finished = finished
        self._cores = cores()
        self._idle: list[ForkedWorker] = []
        self._busy: dict[ForkedWorker, _Shift] = {}
        self._recent: dict[Hashable, deque[int]] = defaultdict(lambda: deque(maxlen=16))
        self._peaks: dict[Hashable, int] = {}
        self._seconds: dict[Hashable, float] = {}
        self._resting = 0  # bytes held outside the busy workers
        self._root = TaskNode()

    def run(self, root: TaskNode) -> None:
        """Run every task under `root`. No worker outlives the call."""
        self._root = root
        try:
            while True:
                used = self._enforce()
                self._start_what_fits()
                if not self._busy:
                    return
                self._collect(self._limits.ceiling - used)
        finally:
            for worker in [*self._idle, *self._busy]:
                worker.end()
            for output in filter(None, (shift.output for shift in self._busy.values())):
                output.close()
            for node in list(root.outputs()):
                node.drop_output()

    def _measure(self) -> int:
        for worker, shift in self._busy.items():
            shift.now = worker.held() + (shift.output.nbytes if shift.output else 0)
            shift.peak = max(shift.peak, shift.now)
        self._resting = (
            self._limits.held()
            + sum(worker.held() for worker in self._idle)
            + sum(node.output.nbytes for node in self._root.outputs() if node.output)
        )
        return self._resting + sum(shift.now for shift in self._busy.values())

    def _enforce(self) -> int:
        """Bring the search back under its ceiling, the cheapest way first. Returns what it uses."""
        while (used := self._measure()) > self._limits.ceiling and self._busy:
            worst = max(self._busy, key=lambda w: self._busy[w].now - self._busy[w].share)
            node = self._busy[worst].nodes[0]
            if self._idle:
                self._idle.pop().end()
            elif len(self._busy) > 1 or not self._drop_outputs_unused_by(node):
                self._lose(worst, used, outgrew=True)
        return used

    def _drop_outputs_unused_by(self, node: TaskNode) -> bool:
        spare = [other for other in self._root.outputs() if other is not node.parent]
        for other in spare:
            other.drop_output()
        return bool(spare)

    def _start_what_fits(self) -> None:
        while len(self._busy) < self._limits.workers:
            startable = self._root.startable()
            node = next(startable, None)
            if node is None or not self._admits(node):
                return
            alike = takewhile(partial(self._can_follow, node), startable)
            self._start([node, *islice(alike, self._batch_size(node) - 1)])

    def _admits(self, node: TaskNode) -> bool:
        if not self._busy:
            return True
        running = [shift.nodes[0] for shift in self._busy.values()]
        if node.alone or any(other.alone for other in running):
            return False
        if node.one_at_a_time and any(other.kind == node.kind for other in running):
            return False
        if self._limits.strict and any(map(self._is_on_trial, self._busy.values())):
            return False
        promised = sum(
            max(shift.peak, shift.share, self._share(shift.nodes[0]))
            for shift in self._busy.values()
        )
        reused = OVERHEAD if self._idle else 0
        return self._resting + promised + self._share(node) - reused <= self._limits.ceiling

    def _is_on_trial(self, shift: _Shift) -> bool:
        node = shift.nodes[0]
        known = node.expected or self._recent[node.kind]
        return not known and time.monotonic() < shift.started + _TRIAL_SECONDS

    def _share(self, node: TaskNode) -> int:
        """The bytes to set aside for a task: what it or its like have been seen to take."""
        if node.subject in self._peaks:
            return self._peaks[node.subject]
        if self._recent[node.kind]:
            return max(self._recent[node.kind])
        seen = [shift.peak for shift in self._busy.values() if shift.nodes[0].kind == node.kind]
        source = node.parent.output if node.parent else None
        return max([OVERHEAD + (node.expected or (source.nbytes if source else 0)), *seen])

    def _is_quick(self, node: TaskNode) -> bool:
        return (
            node.children is None
            and not node.alone
            and node.subject not in self._peaks
            and self._seconds.get(node.kind, BATCH_SECONDS) < BATCH_SECONDS / 4
        )

    def _can_follow(self, first: TaskNode, node: TaskNode) -> bool:
        return node.parent is first.parent and self._is_quick(node)

    def _batch_size(self, node: TaskNode) -> int:
        if not (self._limits.batches and self._is_quick(node)):
            return 1
        return min(int(BATCH_SECONDS / 2 / self._seconds[node.kind]), 32)

    def _start(self, nodes: list[TaskNode]) -> None:
        first = nodes[0]
        while first.alone and self._idle:  # what they have kept from earlier tasks is in the way
            self._idle.pop().end()
        worker = self._idle.pop() if self._idle else ForkedWorker(self._context, self._prepare)
        output = None if first.children is None else Shared()
        self._busy[worker] = _Shift(nodes, output, self._share(first), time.monotonic())
        for node in nodes:
            node.running = True
        source = first.parent.output if first.parent else None
        worker.send([node.task for node in nodes], source, output)
        self._measure()

    def _collect(self, headroom: int) -> None:
        """Wait for answers, but no longer than the workers would need to use up the headroom."""
        growth = _FASTEST_GROWTH * min(len(self._busy), self._cores)
        answered = readable(self._busy, min(max(1000 * headroom // growth, 1), 50) / 1000)
        if not answered:  # a dead worker's socket stays open if a child of its own has it
            for worker in [worker for worker in self._busy if worker.has_died()]:
                self._lose(worker, self._measure(), outgrew=False)
        for worker in answered:
            if (outcomes := worker.receive()) is None:
                self._lose(worker, self._measure(), outgrew=False)
            else:
                self._idle.append(worker)
                self._record(self._busy.pop(worker), outcomes)

    def _record(self, shift: _Shift, outcomes: list[TaskResult]) -> None:
        for node in shift.nodes:
            node.running = False
        for node, outcome in zip(shift.nodes, outcomes, strict=False):
            outcome.peak += shift.output.nbytes if shift.output else 0
            if len(shift.nodes) == 1:
                outcome.peak = max(outcome.peak, shift.peak)
            self._learn(node, outcome)
            node.output = shift.output
            node.alone = False
            if self._finished(node, outcome) and node.output is not None and node.parent:
                node.parent.settle()
            else:
                node.finish()

    def _learn(self, node: TaskNode, outcome: TaskResult) -> None:
        usual = self._seconds.get(node.kind, outcome.seconds)
        self._seconds[node.kind] = (usual + outcome.seconds) / 2
        if node.subject not in self._peaks:  # one large candidate mustn't hold back the others
            self._recent[node.kind].append(outcome.peak)
        if node.subject is not None and outcome.peak > 4 * OVERHEAD:
            self._peaks[node.subject] = outcome.peak

    def _lose(self, worker: ForkedWorker, used: int, *, outgrew: bool) -> None:
        """End a worker. Its tasks get another chance alone, unless this was it."""
        cause = worker.end()
        shift = self._busy.pop(worker)
        if shift.output is not None:
            shift.output.close()
        for node in shift.nodes:
            node.running = False
            if outgrew and node.subject is not None:
                self._peaks[node.subject] = shift.peak
            if node.alone:
                self._finished(
                    node, self._limits.loss(shift.peak, used, None if outgrew else cause)
                )
                node.finish()
            node.alone = True
