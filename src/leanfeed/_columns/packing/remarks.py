"""What a pack has to say about a column. It is worded last, so that partitions' can be joined."""

from collections.abc import Sequence
from dataclasses import dataclass

from leanfeed._errors import quote

_MOST_NAMED = 8


@dataclass(frozen=True)
class RemarkKind:
    """`wording` may use a remark's `column`, `count`, `total` and `about`, and `share`."""

    wording: str
    adds_up: bool = False  # whether the counts of partitions make that of all rows
    needs_all: bool = False  # whether it is worth saying only if it holds of every partition


@dataclass(frozen=True)
class Remark:
    """With a `count` of 0 there is nothing to say."""

    kind: RemarkKind
    column: str = ""
    count: int | None = None
    total: int = 0
    about: str = ""

    def __str__(self) -> str:
        return self.kind.wording.format(
            column=quote(self.column),
            count=f"{self.count or 0:,}",
            total=f"{self.total:,}",
            share=f"{(self.count or 0) / max(self.total, 1):.1%}",
            about=self.about,
        )


def listed(names: Sequence[str]) -> str:
    """Column names for a message."""
    noun = "columns" if len(names) > 1 else "column"
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return f"{noun} {', '.join(map(quote, names[:_MOST_NAMED]))}{more}"
