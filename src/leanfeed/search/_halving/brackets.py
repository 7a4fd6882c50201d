"""Hyperband's arithmetic: Algorithm 1 of Li et al., https://arxiv.org/abs/1603.06560."""

import math
from dataclasses import dataclass

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Bracket:
    """At each rung, the best `models` so far are trained until they have had `calls` in all."""

    number: int
    first_model: int
    rungs: list[tuple[int, int]]  # (models, calls)

    @property
    def models(self) -> range:
        return range(self.first_model, self.first_model + self.rungs[0][0])

    @property
    def calls(self) -> int:
        before = [0, *(calls for _, calls in self.rungs)]
        return sum(n * (calls - done) for (n, calls), done in zip(self.rungs, before, strict=False))


def brackets_for(max_iter: int, factor: float) -> list[Bracket]:
    """The brackets, from the one that stops models soonest to the one that never does."""
    top = _floor(math.log(max_iter, factor))
    brackets: list[Bracket] = []
    for number in range(top, -1, -1):
        models = math.ceil((top + 1) * factor**number / (number + 1) - _ROUNDING)
        calls = _floor(max_iter / factor**number)
        by_calls: dict[int, int] = {}  # a factor near 1 can round two rungs to the same calls
        for rung in range(number + 1):
            by_calls.setdefault(min(round(calls * factor**rung), max_iter), rung)
        rungs = [(_floor(models / factor**rung), total) for total, rung in by_calls.items()]
        brackets.append(Bracket(number, brackets[-1].models.stop if brackets else 0, rungs))
    return brackets


def _floor(value: float) -> int:
    return math.floor(value + _ROUNDING)
