"""The driver's side of a pack on a cluster. It sees the first rows, and never the others."""

import operator
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from leanfeed._columns.packing.figures import merged
from leanfeed._columns.packing.output import Statistics
from leanfeed._columns.packing.plans import Surprise
from leanfeed._columns.packing.remarks import Remark
from leanfeed._errors import Error, InputError, WorkerError, printable, quote
from leanfeed._packing.attempts import Attempts
from leanfeed._packing.blueprint import Blueprint
from leanfeed._packing.cluster.codes import Union, without_cuts
from leanfeed._packing.cluster.tasks import Joining, Mended, Packing, Partition, Unseen
from leanfeed._packing.writing.packer import Packed, Packer
from leanfeed._packing.writing.rejects import Rejects
from leanfeed._schema import Schema
from leanfeed._sources import LookAgain, Source
from leanfeed._sources.files.source import Files
from leanfeed._sources.spread.source import DaskFrame, Frame, Task, groups_of
from leanfeed._store import Part, runs_to_join
from leanfeed._store.arrays import PARTS
from leanfeed._workers.engines import DaskEngine, Engine, engine_for
from leanfeed._workers.failures import opened


@dataclass
class ClusterAttempts(Attempts):
    """Workers pack partitions in codes of their own, and then rewrite those to the common ones."""

    cluster: object = None
    threads: int = 1  # in each task

    def __post_init__(self) -> None:
        self._engine, self._spread = _spreading(self.planner.source, self.cluster)

    def _survey(self) -> None:
        """Each attempt learns from all partitions at once."""

    def _write(self, rejects: Rejects) -> tuple[Blueprint, Packed]:
        with _naming_failures():
            plan = self._plan(self._sample())
        room, _ = self._share(plan)
        uncut, cuts = without_cuts(plan)
        with Packer(uncut, self.folder, room) as whole:
            empty = whole.finish()
        _check_vocabularies(whole, empty)
        union = Union(empty.schema, self.folder, room)
        answers = self._pack_partitions(uncut, union.known, counted=bool(cuts))
        statistics: Statistics = empty.statistics
        remarks = _Remarks()
        for partition in _with_rows(answers, whole, rejects):
            union.add(partition)
            remarks.add(partition)
            statistics = merged(statistics, partition.packed.statistics)
        schema, lost = union.settle(cuts)
        cut = [str(remark) for remark in lost if remark.count]
        reports = (*whole.general_reports(statistics), *remarks, *cut)
        parts = self._joined(self._recoded_parts(answers, union), schema, plan)
        return plan, Packed(schema, parts, statistics, reports)

    def _pack_partitions(
        self, plan: Blueprint, known: dict[str, int], counted: bool
    ) -> list[bytes]:
        token = f"{PARTS}/{os.urandom(16).hex()}.npy"  # named like a part, to be swept like one
        with self.folder.writing(token):
            pass
        planner = self.planner
        memory = self.budget.total or None
        wants = planner.options.is_chosen if planner.like is None else _none
        location = self.folder.location
        task = Packing(plan, wants, known, counted, location, token, memory, self.threads)
        with _naming_failures():
            answers = self._spread(task)
        self._raise_first([it for it in map(opened, answers) if not isinstance(it, Partition)])
        return answers

    def _raise_first(self, faults: list[Exception | Mended]) -> None:
        if not faults:
            return
        # A worker that meets a fault takes the token away, so the later ones don't find it.
        first = next((it for it in faults if not isinstance(it, Unseen)), faults[0])
        if isinstance(first, Mended):
            source = self.planner.source
            assert isinstance(source, Files) and isinstance(first.source, Files)
            raise LookAgain("", partial(source.read_like, first.source))
        if isinstance(first, Surprise):
            others = {it.column: it for it in reversed(faults) if isinstance(it, Surprise)}
            for surprise in others.values():
                if surprise is not first:
                    self._learn(surprise)
        raise first

    def _recoded_parts(self, answers: list[bytes], union: Union) -> tuple[Part, ...]:
        parts = []
        waiting = {}
        for number, partition in enumerate(map(opened, answers)):
            parts.append(partition.packed.parts)
            if parts[-1] and (recoding := union.recoding(partition)):
                waiting[number] = recoding
        for number, answer in zip(waiting, self._done(list(waiting.values())), strict=True):
            parts[number] = answer
        return tuple(part for some in parts for part in some)

    def _joined(self, parts: tuple[Part, ...], schema: Schema, plan: Blueprint) -> tuple[Part, ...]:
        fields = {name: replace(field, words=None) for name, field in schema.fields.items()}
        runs = runs_to_join(parts, fields)
        location = self.folder.location
        tasks = [Joining(location, run, fields, plan.compression) for run in runs if len(run) > 1]
        done = self._done(tasks)
        return tuple(next(done) if len(run) > 1 else run[0] for run in runs)

    def _done(self, tasks: Sequence[Callable[[], bytes]]) -> Iterator[Any]:
        with _naming_failures():
            answers = self._engine.map(operator.call, list(tasks))
        for answer in map(opened, answers):
            if isinstance(answer, Exception):
                raise answer
            yield answer


def _check_vocabularies(packer: Packer, empty: Packed) -> None:
    for name, field in empty.schema.fields.items():
        if field.words is not None and packer.first_fields[name].words is None:
            raise InputError(
                f"The vocabulary of {quote(name)} can't be counted on a cluster.\nGive its words "
                "as vocabulary=, use a pretrained tokenizer, or pack a sample on one machine and "
                "pass that as like=."
            )


def _none(name: str) -> bool:
    return False


def _spreading(source: Source, cluster: object) -> tuple[Engine, Callable[[Task], list[bytes]]]:
    if isinstance(source, DaskFrame) and cluster is not None:
        if not isinstance(engine := engine_for(cluster), DaskEngine):
            raise InputError("A Dask DataFrame can't be packed on Spark. Leave cluster= out.")
        source.engine = engine
    if isinstance(source, Frame):
        return source.engine, source.map
    if not isinstance(source, Files) or source.listing is None:
        raise InputError(
            f"cluster= is for files and for DataFrames of Spark or Dask, not {source.name}, "
            "which only this process can read.\nLeave cluster= out."
        )
    engine = engine_for(cluster)
    return engine, lambda task: engine.map(task, list(groups_of(source, engine.slots() or 1)))


def _with_rows(answers: list[bytes], whole: Packer, rejects: Rejects) -> Iterator[Partition]:
    """The partitions that have rows, one at a time. What any has skipped is noted."""
    for partition in map(opened, answers):
        whole.commit(partition.tally)
        for origin, row in partition.bad_rows:
            rejects.add(origin, row)
        if partition.packed.parts:
            yield partition


class _Remarks:
    """What partitions say of their columns: each remark once, for all rows or where it holds."""

    def __init__(self) -> None:
        self._partitions = 0
        self._alike: dict[Remark, list[tuple[str, Remark]]] = {}

    def add(self, partition: Partition) -> None:
        self._partitions += 1
        for remark in partition.remarks:
            if remark.kind.adds_up or remark.count != 0:
                key = replace(remark, count=None, total=0)
                self._alike.setdefault(key, []).append((partition.name, remark))

    def __iter__(self) -> Iterator[str]:
        for found in self._alike.values():
            name, first = found[0]
            is_everywhere = len(found) == self._partitions
            if first.kind.adds_up:
                count = sum(remark.count or 0 for _, remark in found)
                total = sum(remark.total for _, remark in found)
                if count:
                    yield str(replace(first, count=count, total=total))
            elif is_everywhere and (len(found) == 1 or first.count is None):
                yield str(first)
            elif not first.kind.needs_all:
                likewise = f" (and likewise in {len(found) - 1:,} more)" if found[1:] else ""
                yield f"In {printable(name)}{likewise}: {first}"


@contextmanager
def _naming_failures() -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:  # the cluster's own, or one from the code that makes the DataFrame
        lines = [line for line in str(error).splitlines() if line.strip() and line[0] != "\t"]
        shown = "\n".join(map(printable, lines[-20:]))
        raise WorkerError(
            f"A task of the cluster failed, and nothing was published. "
            f"{type(error).__name__}: {shown}"
        ) from error
