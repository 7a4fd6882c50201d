"""Wording the loss of work that outgrew the budget, or crashed, even when run alone."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from leanfeed._errors import BudgetError, WorkerError, warn
from leanfeed._system import MB, format_size

_NAMED_AT_MOST = 20


@dataclass(frozen=True)
class Loss:
    """A task that ended its worker even when run alone."""

    cause: str | None  # how its process died, or None if it was stopped on passing the budget
    peak: int
    needed: int
    budget: int
    what: str = "A task"

    def of(self, what: str) -> Self:
        return replace(self, what=what)

    def __str__(self) -> str:
        peak = format_size(self.peak)
        if self.cause:
            return f"{self.what}: its process crashed ({self.cause}), with a peak memory of {peak}."
        return (
            f"{self.what}: it was stopped at a peak memory of {peak}, "
            f"since the search may take only {format_size(self.budget)} in all."
        )


def lost_error(losses: list[Loss], instead: str, kept: str = "") -> BudgetError | WorkerError:
    """A `BudgetError` if more memory could cure every loss, and else a `WorkerError`."""
    text = _listed(losses) + kept
    if any(lost.cause for lost in losses):
        return WorkerError(f"{text}\n{instead}.", peak_memory=max(lost.peak for lost in losses))
    needed = math.ceil(max(lost.needed for lost in losses) / MB)
    return BudgetError(f"{text}\n{instead}, or raise memory beyond {needed} MB.", needed * MB)


def report_losses(losses: list[Loss], on_crash: str) -> None:
    """Raise for candidates that were lost, or only warn if that is what the user asked for."""
    if losses and on_crash == "raise":
        raise lost_error(
            losses,
            'Pass on_crash="error_score" to choose a winner without them',
            "\nThe other candidates have finished, and their scores are in cv_results_.",
        )
    if losses:
        warn(f"These candidates were scored as error_score:\n{_listed(losses)}")


def _listed(losses: Iterable[Loss]) -> str:
    worst = {lost.what: lost for lost in sorted(losses, key=lambda lost: lost.peak)}
    lines = [str(lost) for lost in worst.values()]
    if (more := len(lines) - _NAMED_AT_MOST) > 0:
        lines[_NAMED_AT_MOST:] = [f"And {more:,} more."]
    return "\n".join(lines)
