"""Sizes as people write them."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Real

from leanfeed._errors import BudgetError, InputError
from leanfeed._system.machine import memory_limit

Size = int | float | str
MB = 1_000_000
FORESIGHT_SECONDS = 5
"""How long a refusal may look at the rest of the work, to name a budget that will do."""

_NEEDS = " needs "
_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in [("b", 1000), ("ib", 1024), ("i", 1024), ("", 1024)]
}
_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*|%)\s*")


def parse_size(size: Size, option: str = "memory") -> int:
    """Bytes in a number, `"256MB"` (decimal), `"256MiB"` or `"2g"` (binary), or `"25%"`."""
    amount = 0.0
    if isinstance(size, Real) and not isinstance(size, bool):
        amount = float(size)
    elif isinstance(size, str) and (match := _SIZE.fullmatch(size.lower())):
        number = float(match[1])
        unit = match[2]
        if unit != "%":
            amount = number * _UNITS.get(unit, 0)
        elif number <= 100:
            amount = number * memory_limit() / 100
    if not 1 <= amount < math.inf:
        raise InputError(
            f"{option}={size!r} is not a size. "
            'Give a positive number of bytes, or text such as "256MB", "1.5GiB" or "25%".'
        )
    return round(amount)


def format_size(size: float) -> str:
    """A size in decimal units, to three figures."""
    for unit in ("B", "kB", "MB", "GB"):
        if abs(size) < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB" if abs(size) < 999.5 else f"{size:,.0f} TB"


def too_small(
    what: str, needed: int, budget: int, *, instead: str = "", option: str = "memory"
) -> BudgetError:
    """The error for work that needs more than its budget; `instead` is another remedy."""
    megabytes = math.ceil(needed / MB)  # rounded up, so that the figure shown really does
    remedy = f"{instead}, or raise" if instead else "Raise"
    return BudgetError(
        f"{what}{_NEEDS}{megabytes} MB, but {option} is {format_size(budget)}.\n"
        f"{remedy} {option} to at least {megabytes} MB.",
        megabytes * MB,
    )


@contextmanager
def as_part_of(
    budget: int | None,
    whole_for: Callable[[int], int],
    what: str = "",
    instead: str = "",
    option: str = "memory",
) -> Iterator[None]:
    """Around work that was given a part of `budget`, so that its refusal speaks of the whole.

    `whole_for` gives the budget whose part is of a given size.
    """
    try:
        yield
    except BudgetError as error:
        subject = str(error).rpartition(_NEEDS)[0]
        if budget is None or error.needed is None or not subject:
            raise
        needed = whole_for(error.needed)
        raise too_small(what or subject, needed, budget, instead=instead, option=option) from None
