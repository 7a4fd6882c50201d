"""Work under way in this process. Workers only set attributes; bars and watchers poll them."""

from dataclasses import dataclass, field
from typing import Literal, Self

_under_way: list["Activity"] = []


@dataclass(eq=False, slots=True)
class Activity:
    """One piece of work, listed by `activities()` while its `with` block runs.

    A feed's `facts` are `epoch`, `bytes` (what its buffers may take), `shapes` (of its largest
    ragged batch so far), and the seconds that the caller has waited: `read_wait` and `map_wait`.
    """

    kind: Literal["feed", "pack", "scan", "fit", "predict", "search"]
    phase: str
    total: int | None = None
    unit: str = "rows"
    done: int = 0
    note: str = ""
    facts: dict[str, object] = field(default_factory=dict)

    def __enter__(self) -> Self:
        _under_way.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        _under_way.remove(self)


def activities() -> list[Activity]:
    """What is under way, oldest first."""
    return list(_under_way)
