"""A cross-validation as a job for a machine: the tree of its folds, shared steps and fits."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate

from leanfeed._digest import digest
from leanfeed._errors import BudgetError
from leanfeed.search._candidates import Candidates, configured, describe, grouped
from leanfeed.search._cv import pipelines
from leanfeed.search._cv.fits import FitAndScore, FitSteps, LayOut, ScoredFit, Work
from leanfeed.search._foreign import Choices
from leanfeed.search._inputs.layouts import MatrixLayout, layout_for, may_change_layout
from leanfeed.search._inputs.splits import Splits
from leanfeed.search._scheduling.losses import Loss, lost_error
from leanfeed.search._scheduling.machines import Machine
from leanfeed.search._scheduling.tree import TaskNode
from leanfeed.search._scheduling.worker import LEAST_FOR_A_WORKER, TaskResult

STREAM_INSTEAD = "Use HyperbandSearchCV, which streams the rows through partial_fit"
BYTES_BESIDE_A_ROW = 48  # its label, its weight and its number, here and in a worker


@dataclass
class Finished:
    """News of one fit. `key` is given where a checkpoint should save it."""

    candidate: int
    fold: int
    fit: ScoredFit
    key: str | None = None
    lost: Loss | None = None


@dataclass
class Cost:
    """What one task took. `peak` includes the bytes of its `output`."""

    seconds: float
    peak: int
    output: int


@dataclass
class CrossValidation:
    """Every candidate on every fold, apart from those in `saved`.

    A trial names `only` some candidates, and passes a list to be filled with `costs`.
    """

    work: Work
    candidates: Candidates
    splits: Splits
    row_bytes: dict[str | None, float]  # by the type that rows are laid out in
    in_place: set[str | None]  # the types for which that takes no private copy
    saved: dict[str, ScoredFit] | None = None
    only: list[int] | None = None
    costs: list[Cost] | None = None
    _layouts: dict[Hashable, MatrixLayout] = field(default_factory=dict)

    def __call__(self, machine: Machine) -> None:
        self._check_a_fold_fits(machine)
        finished = partial(self._finished, machine)
        machine.run(TaskNode(children=self._folds(machine)), self.work, finished)

    def layout(self, candidate: int) -> MatrixLayout:
        names = self._layout_names
        key = self.candidates.key(candidate, names) if names else ()
        if key not in self._layouts:
            model = configured(self.work.estimator, self.candidates[candidate])
            self._layouts[key] = layout_for(model, convert=self.work.scoring.only_predicts)
        return self._layouts[key]

    def fold_bytes(self, layout: MatrixLayout, train: int, test: int) -> int:
        row = self.row_bytes[layout.dtype] * (train / self.splits.rows if layout.pairwise else 1)
        return int((row + BYTES_BESIDE_A_ROW) * (train + test))

    def distinct_stages(self) -> list[int]:
        """How often each shared stage of a pipeline is fitted on one fold."""
        everyone = range(len(self.candidates))
        so_far = accumulate(names for _, names in self._stages)
        return [len({self.candidates.key(at, names) for at in everyone}) for names in so_far]

    def _check_a_fold_fits(self, machine: Machine) -> None:
        def refusal(train: int, test: int) -> BudgetError | None:
            layout = self.layout(0)
            fold = self.fold_bytes(layout, train, test)
            needed = fold + LEAST_FOR_A_WORKER
            if layout.pairwise or layout.dtype not in self.in_place:
                needed += fold * train // max(train + test, 1)
            return machine.shortfall("One fold with a worker", needed, STREAM_INSTEAD)

        # Looking through the splits takes time, and is seldom needed.
        if refusal(self.splits.rows, 0) and (error := refusal(*self.splits.largest())):
            raise error

    @cached_property
    def _layout_names(self) -> list[str]:
        def matters(values: Choices) -> bool:
            return not hasattr(values, "rvs") and any(map(may_change_layout, values))

        return sorted(self.candidates.names(matters))

    @cached_property
    def _proven(self) -> bytearray:
        return bytearray(len(self.candidates))

    @cached_property
    def _stages(self) -> list[tuple[int, list[str]]]:
        return pipelines.stages(self.work.estimator, self.candidates)

    def _folds(self, machine: Machine) -> Iterator[TaskNode]:
        count = len(self.candidates)
        for fold, (train, test) in enumerate(self.splits):
            rows_key = None if self.saved is None else digest(train, test)
            mine = range((machine.rank - fold * count) % machine.count, count, machine.count)
            unsaved = self._unsaved(machine, fold, rows_key, self.only or mine)
            for first, members in grouped(unsaved, self.layout if self._layout_names else None):
                layout = self.layout(first)
                yield TaskNode(
                    LayOut(train, test, layout),
                    kind=layout,
                    children=self._stage(0, members, fold, rows_key),
                    expected=self.fold_bytes(layout, len(train), len(test)),
                    one_at_a_time=True,
                )

    def _unsaved(
        self, machine: Machine, fold: int, rows_key: str | None, indices: Iterable[int]
    ) -> Iterator[int]:
        for index in indices:
            if self.saved and (fit := self.saved.get(digest(rows_key, self.candidates[index]))):
                machine.report(Finished(index, fold, fit))
            else:
                yield index

    def _stage(
        self, depth: int, indices: Iterator[int], fold: int, rows_key: str | None
    ) -> Iterator[TaskNode]:
        if depth == len(self._stages):
            for index in indices:
                params = self.candidates[index]
                key = rows_key and digest(rows_key, params)
                fit = FitAndScore(params, fold, index, key, bool(self._proven[index]))
                yield TaskNode(fit, kind="fit", subject=index)
            return
        stop, names = self._stages[depth]
        key_of = partial(self.candidates.key, names=names) if names else None
        for first, members in grouped(indices, key_of):
            children = self._stage(depth + 1, members, fold, rows_key)
            task = FitSteps(self.candidates[first], fold, first, stop)
            yield TaskNode(task, kind=depth, children=children)

    def _finished(self, machine: Machine, node: TaskNode, result: TaskResult | Loss) -> bool:
        if self.costs is not None and isinstance(result, TaskResult):
            output = node.output.nbytes if node.output else 0
            self.costs.append(Cost(result.seconds, result.peak, output))
        if isinstance(result, Loss):
            if isinstance(node.task, LayOut):
                raise lost_error([result.of("Laying out one fold")], STREAM_INSTEAD)
            failed = ScoredFit(peak_memory=result.peak)
        elif isinstance(node.task, FitAndScore):
            fit = replace(result.value, peak_memory=max(result.peak, _inherited_peak(node)))
            self._proven[node.task.candidate] = fit.complete
            key = node.task.key if fit.complete else None
            machine.report(Finished(node.task.candidate, node.task.fold, fit, key))
            return True
        elif result.value is None:
            node.peak = 0 if isinstance(node.task, LayOut) else result.peak
            return True
        else:
            failed = replace(result.value, peak_memory=result.peak)
        for leaf in node.leaves():
            task = leaf.task
            lost = result.of(describe(task.params)) if isinstance(result, Loss) else None
            machine.report(Finished(task.candidate, task.fold, failed, lost=lost))
            leaf.finish()
        return False


def _inherited_peak(node: TaskNode) -> int:
    """The most that any shared step before this fit took."""
    return max(node.peak, _inherited_peak(node.parent)) if node.parent else 0
