"""A cross-validation as a job for a machine: the tree of its folds, shared steps and fits."""

from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate

from leanfeed._data.matrices.models import library_of
from leanfeed._digest import digest
from leanfeed._errors import BudgetError
from leanfeed.search._candidates import Candidates, configured, describe, grouped
from leanfeed.search._cv import boosters, pipelines, prefixes
from leanfeed.search._cv.fits import Entrant, FitAndScore, FitSteps, LayOut, ScoredFit, Work
from leanfeed.search._foreign import Choices, Estimator
from leanfeed.search._inputs.layouts import MatrixLayout, layout_for, may_change_layout
from leanfeed.search._inputs.splits import Splits
from leanfeed.search._scheduling.losses import Loss, lost_error
from leanfeed.search._scheduling.machines import Machine
from leanfeed.search._scheduling.tree import TaskNode
from leanfeed.search._scheduling.worker import LEAST_FOR_A_WORKER, TaskResult

BYTES_BESIDE_A_ROW = 48  # its label, its weight and its number, here and in a worker


def instead_of(estimator: Estimator) -> str:
    """What to do when a fold doesn't fit."""
    if library_of(estimator):
        return "Call lf.fit for each candidate, which streams the rows"
    if hasattr(estimator, "partial_fit"):
        return "Use HyperbandSearchCV, which streams the rows through partial_fit"
    return "Search on a part of the rows, or use HyperbandSearchCV with a model that streams"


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
    fit_names: Collection[str]  # of the parameters of `fit`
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
            layout = layout_for(model, convert=self.work.scoring.only_predicts)
            self._layouts[key] = replace(layout, order="F") if self.work.naming else layout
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
            return machine.shortfall(
                "One fold with a worker", needed, instead_of(self.work.estimator)
            )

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
            for together in self._fitted_together(indices):
                by_index = {index: self.candidates[index] for index in together}
                entrants = [
                    Entrant(index, params, rows_key and digest(rows_key, params))
                    for index, params in by_index.items()
                ]
                yield self._fit_node(entrants, fold)
            return
        stop, names = self._stages[depth]
        key_of = partial(self.candidates.key, names=names) if names else None
        for first, members in grouped(indices, key_of):
            children = self._stage(depth + 1, members, fold, rows_key)
            task = FitSteps(self.candidates[first], fold, first, stop)
            yield TaskNode(task, kind=depth, children=children)

    def _fit_node(self, entrants: list[Entrant], fold: int) -> TaskNode:
        index = entrants[0].candidate
        fit = FitAndScore(entrants, fold, self._count_name, bool(self._proven[index]))
        return TaskNode(fit, kind="fit", subject=index)

    def _fitted_together(self, indices: Iterator[int]) -> Iterator[list[int]]:
        """Those that one fit can score, the largest first. Those that bin alike are adjacent."""
        key = self.candidates.key
        binning = partial(key, names=self._binning_names) if self._binning_names else None
        count = self._count_name
        for _, binned_alike in grouped(indices, binning):
            if count is None:
                yield from ([index] for index in binned_alike)
                continue
            for _, alike in grouped(
                binned_alike, partial(key, names=sorted(self._names - {count}))
            ):
                members = list(alike)
                counts = {index: self.candidates[index].get(count) for index in members}
                model = configured(self.work.estimator, self.candidates[members[0]])
                can_be_cut = prefixes.can_be_cut(model, self.fit_names)
                if can_be_cut and all(map(prefixes.is_count, counts.values())):
                    yield sorted(members, key=lambda index: -self.candidates[index][count])
                else:
                    yield from ([index] for index in members)

    @cached_property
    def _names(self) -> set[str]:
        return self.candidates.names(lambda values: True)

    @cached_property
    def _count_name(self) -> str | None:
        """The parameter for the number of trees, if it is searched. A user's scorer may read it."""
        name = prefixes.count_parameter(self.work.estimator)
        return name if name in self._names and self.work.scoring.only_predicts else None

    @cached_property
    def _binning_names(self) -> list[str]:
        prefix, last = boosters.last_step(self.work.estimator)
        if library_of(last) is None:
            return []
        own = (name for name in self._names if name.startswith(prefix))
        return sorted(it for it in own if boosters.changes_bins(last, it.removeprefix(prefix)))

    def _finished(self, machine: Machine, node: TaskNode, result: TaskResult | Loss) -> bool:
        if self.costs is not None and isinstance(result, TaskResult):
            output = node.output.nbytes if node.output else 0
            self.costs.append(Cost(result.seconds, result.peak, output))
        if isinstance(result, Loss):
            if isinstance(node.task, LayOut):
                raise lost_error(
                    [result.of("Laying out one fold")], instead_of(self.work.estimator)
                )
            failed = ScoredFit(peak_memory=result.peak)
        elif isinstance(node.task, FitAndScore):
            peak = max(result.peak, _inherited_peak(node))
            for entrant, fit in zip(node.task.entrants, result.value, strict=False):
                self._proven[entrant.candidate] = fit.complete
                key = entrant.key if fit.complete else None
                measured = replace(fit, peak_memory=peak)
                machine.report(Finished(entrant.candidate, node.task.fold, measured, key))
            self._try_again(node, node.task.entrants[len(result.value) :])
            return True
        elif result.value is None:
            node.peak = 0 if isinstance(node.task, LayOut) else result.peak
            return True
        else:
            failed = replace(result.value, peak_memory=result.peak)
        for leaf in node.leaves():
            entrants = leaf.task.entrants
            if leaf is node:
                self._try_again(node, entrants[1:])
                entrants = entrants[:1]
            for entrant in entrants:
                lost = result.of(describe(entrant.params)) if isinstance(result, Loss) else None
                machine.report(Finished(entrant.candidate, leaf.task.fold, failed, lost=lost))
            leaf.finish()
        return False

    def _try_again(self, node: TaskNode, entrants: list[Entrant]) -> None:
        """Fewer trees may work where the most didn't."""
        if entrants:
            node.add_sibling(self._fit_node(entrants, node.task.fold))


def _inherited_peak(node: TaskNode) -> int:
    """The most that any shared step before this fit took."""
    return max(node.peak, _inherited_peak(node.parent)) if node.parent else 0
