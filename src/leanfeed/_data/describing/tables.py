"""Tables of users' text, which stays text in a terminal and in a notebook."""

import html
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from rich.cells import cell_len

from leanfeed._errors import printable
from leanfeed._files import Location, replacing

_MOST_NAME = 32
_STYLE = """
:root { color-scheme: light dark }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1090px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.4em }
table { border-collapse: collapse; margin: 1em 0; display: block; overflow-x: auto }
th, td { padding: 0.2em 0.6em; border-bottom: 1px solid #8884; font-variant-numeric: tabular-nums }
svg { margin: 0.5em 0.8em 0.5em 0 }
summary { cursor: pointer }
"""


def short(text: object, limit: int = _MOST_NAME) -> str:
    whole = printable(str(text)[: limit + 1])
    return whole if len(whole) <= limit else f"{whole[: limit - 3]}..."


def listed(names: Sequence[str], most: int = 6) -> str:
    shown = ", ".join(short(name, 24) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def percent(share: float) -> str:
    """Never 0% or 100% for what is only nearly so."""
    if share in (0, 1):
        return f"{share:.0%}"
    if share < 0.001:
        return "<0.1%"
    return ">99.9%" if share > 0.999 else f"{share:.1%}"


def figure(value: float | str) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, int) or 1000 <= abs(value) < 1e12:
        return f"{round(value):,}"
    return f"{value:.4g}"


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
                f'<{tag} style="text-align: {side}; white-space: pre">{escaped(cell)}</{tag}>'
                for cell, side in zip(cells, sides, strict=True)
            )

        body = "".join(f"<tr>{row(cells, 'td')}</tr>" for cells in self.rows)
        head = row(self.headings, "th")
        return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def as_text(blocks: Sequence[str | TextTable], gap: str = "\n\n") -> str:
    return gap.join(printable(it) if isinstance(it, str) else it.text() for it in blocks)


class Shown(Protocol):
    def html(self) -> str: ...


@dataclass(frozen=True)
class Folded:
    """Blocks that show once their `title` is clicked."""

    title: str
    blocks: Sequence[str | Shown]

    def html(self) -> str:
        return f"<details><summary>{escaped(self.title)}</summary>{as_html(self.blocks)}</details>"


def as_html(blocks: Sequence[str | Shown]) -> str:
    inside = (f"<p>{escaped(it)}</p>" if isinstance(it, str) else it.html() for it in blocks)
    # Without these classes, notebooks typeset what stands between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(inside)}</div>'


def save_page(path: Location, title: str, blocks: Sequence[str | Shown]) -> None:
    """Write a page that needs no other file. It is whole or absent."""
    page = (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escaped(title)}</title><style>{_STYLE}</style>"
        f"<h1>{escaped(title)}</h1>{as_html(blocks)}</html>\n"
    )
    with replacing(path) as file:
        file.write(page.encode())


def escaped(text: str) -> str:
    return html.escape(printable(text))
