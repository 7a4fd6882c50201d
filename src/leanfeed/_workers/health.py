"""Telling from their pulses how workers are doing, and wording what went wrong."""

import signal
from dataclasses import dataclass
from typing import Self

from leanfeed._errors import BudgetError, WorkerError, printable
from leanfeed._system import format_size, too_small
from leanfeed._workers.failures import Failure, WorkerBudgetError

# Loading a framework and compiling a first step show no progress, however healthy the worker.
_STARTING_SECONDS = 10


@dataclass(frozen=True)
class Pulse:
    """A worker's sign of life. It has a `stack` only if nothing moved since the one before."""

    peak_memory: int
    phase: str | None = None
    under_way: bool = False
    stack: str | None = None
    waiting: bool = False  # for the driver or for other workers


@dataclass
class Health:
    """What the driver knows of one worker. Times are on the driver's clock."""

    rank: int
    host: str
    peak_memory: int | None = None
    phase: str | None = None
    stack: str | None = None
    under_way: bool = False
    waiting: bool = False
    heard: float = 0.0
    moved: float = 0.0

    def note(self, pulse: Pulse, now: float) -> None:
        self.peak_memory = pulse.peak_memory
        self.phase = pulse.phase
        self.stack = pulse.stack
        self.waiting = pulse.waiting
        self.under_way |= pulse.under_way
        self.heard = now
        if pulse.stack is None:
            self.moved = now

    def overdue(self, now: float, timeout: float) -> bool:
        return now - self.moved > timeout + (0 if self.under_way else _STARTING_SECONDS)

    def waits_for_others(self, now: float, timeout: float) -> bool:
        return self.waiting and now - self.heard < timeout / 2

    def raised(self, failure: Failure, peak_memory: int) -> WorkerError:
        self.peak_memory = peak_memory
        shown = f"\n\n{failure.traceback}" if failure.kind is WorkerError else ""
        error = self._error(f"raised {failure.summary}", shown, failure.traceback, failure.kind)
        error.__cause__ = failure.original()
        if isinstance(error, BudgetError):
            error.needed = getattr(error.__cause__, "needed", None)
        return error

    def died(self, code: int | None) -> WorkerError:
        if code is None:
            how = "was lost, with the process or machine that held its slot."
        elif code == -signal.SIGKILL:
            how = "was killed (SIGKILL), as happens when a machine runs out of memory."
        elif code < 0:
            how = f"was killed by signal {-code} ({signal.strsignal(-code)})."
        else:
            how = f"exited with status {code} before it had finished. See its standard error."
        return self._error(how, trace=self.stack or f"No traceback: the worker {how}")

    def over_budget(self, budget: int) -> WorkerError:
        refusal = too_small("Its process", self.peak_memory or 0, budget, option="worker_memory")
        error = self._error(f"outgrew its budget. {refusal}", "", self.stack, WorkerBudgetError)
        assert isinstance(error, BudgetError)
        error.needed = refusal.needed
        return error

    def stalled(self, timeout: float, others: list[Self]) -> WorkerError:
        silent = "It has stopped answering: it is suspended, or held in native code.\n"
        stacks = "".join(
            f"\n\nWorker {health.rank}:\n{health.stack or silent}" for health in [self, *others[:3]]
        )
        where = f" in {self.phase}" if self.phase else ""
        what = f"stalled{where}: no progress in {timeout:g} s. If that is normal, raise timeout."
        return self._error(what, stacks, self.stack or silent)

    def _error(
        self,
        what: str,
        details: str = "",
        trace: str | None = None,
        kind: type[WorkerError] = WorkerError,
    ) -> WorkerError:
        text = f"Worker {self.rank} on {self.host} {what}"
        if self.peak_memory:
            text += f"\nIts peak memory was {format_size(self.peak_memory)} at the last reading."
        text = "\n".join(map(printable, (text + details).split("\n")))
        return kind(text, self.rank, trace, self.peak_memory)


def check_for_stall(working: list[Health], now: float, timeout: float) -> None:
    """Raise for the worker that holds the others up, or for any one if they all wait."""
    overdue = [health for health in working if health.overdue(now, timeout)]
    culprits = [health for health in overdue if not health.waits_for_others(now, timeout)]
    if culprits or (overdue and len(overdue) == len(working)):
        first = min(culprits or overdue, key=lambda health: health.moved)
        raise first.stalled(timeout, [health for health in working if health is not first])
