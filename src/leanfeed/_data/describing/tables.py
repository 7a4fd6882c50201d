"""Tables of users' text, which stays text in a terminal and in a notebook."""

import html
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from leanfeed._errors import printable

_MOST_NAME = 32


def short(text: object, limit: int = _MOST_NAME) -> str:
    whole = printable(str(text)[: limit + 1])
    return whole if len(whole) <= limit else f"{whole[: limit - 3]}..."


def listed(names: Sequence[str], most: int = 6) -> str:
    shown = ", ".join(short(name, 24) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


@dataclass(frozen=True)
class TextTable:
    """`right` holds the headings of the columns that are set flush right."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    right: Collection[str] = ()

    def text(self) -> str:
        lines = [[printable(cell) for cell in row] for row in (self.headings, *self.rows)]
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

        def padded(cell: str, heading: str, width: int) -> str:
            room = " " * (width - cell_len(cell))
            return room + cell if heading in self.right else cell + room

        return "\n".join(
            "  ".join(map(padded, row, self.headings, widths)).rstrip() for row in lines
        )

    def html(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            sides = ("right" if heading in self.right else "left" for heading in self.headings)
            return "".join(
                f'<{tag} style="text-align: {side}; white-space: pre">{_escaped(cell)}</{tag}>'
                for cell, side in zip(cells, sides, strict=True)
            )

        body = "".join(f"<tr>{row(cells, 'td')}</tr>" for cells in self.rows)
        head = row(self.headings, "th")
        return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def as_text(blocks: Sequence[str | TextTable], gap: str = "\n\n") -> str:
    return gap.join(printable(it) if isinstance(it, str) else it.text() for it in blocks)


def as_html(blocks: Sequence[str | TextTable]) -> str:
    inside = (f"<p>{_escaped(it)}</p>" if isinstance(it, str) else it.html() for it in blocks)
    # Without these classes, notebooks typeset what stands between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(inside)}</div>'


def _escaped(text: str) -> str:
    return html.escape(printable(text))
