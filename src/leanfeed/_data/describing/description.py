"""What `describe` returns."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field

import numpy as np

from leanfeed._data.describing.bins import Bin
from leanfeed._data.describing.plots import Bars
from leanfeed._data.describing.tables import (
    Folded,
    Shown,
    TextTable,
    as_html,
    as_text,
    counted,
    figure,
    listed,
    percent,
    save_page,
    short,
)
from leanfeed._files import Location

_BARS = "▁▂▃▄▅▆▇█"
_MOST_COLUMNS = 60
_MOST_CLASSES = 20
_MOST_BARS = 14

Figure = float | str
"""A number, or a time as ISO text."""


def iso(time: object) -> str:
    """A time, or seconds since 1970, as text."""
    exact = np.datetime64(round(time), "s") if isinstance(time, int | float) else time
    return str(np.datetime_as_string(np.asarray(exact), "auto"))


@dataclass(frozen=True)
class ColumnSummary:
    """One column. `count` is of the values that are there, and `missing` of those that aren't.

    `histogram` counts the values between `edges`, or those in `top`, the most frequent categories.
    Times are ISO text. Where `of_lengths`, the figures are of each row's characters, bytes or
    items. `estimated` names the figures that come from a sample.

    The figures after that are weighted. `quantiles` go by share, such as 0.5. With a label of two
    classes there are `iv`, `ks`, `bins`, and `leaks`: whether it seems to give the label away.
    `psi` says how far it is from the same column of the data that it was described `against`.
    """

    kind: str
    type: str
    field: str
    count: int = 0
    missing: int = 0
    min: Figure | None = None
    max: Figure | None = None
    mean: Figure | None = None
    std: float | None = None
    distinct: int | None = None
    top: Sequence[str] = ()
    histogram: Sequence[int] = ()
    edges: Sequence[Figure] = ()
    of_lengths: bool = False
    estimated: Sequence[str] = ()
    quantiles: Mapping[float, Figure] = dataclasses.field(default_factory=dict)
    iv: float | None = None
    ks: float | None = None
    bins: Sequence[Bin] = ()
    leaks: bool = False
    psi: float | None = None

    @property
    def missing_share(self) -> float:
        return self.missing / max(self.count + self.missing, 1)

    def __str__(self) -> str:
        return as_text(_details(self))

    def _repr_html_(self) -> str:
        return as_html([*filter(None, [_plot(self.type, self)]), *_details(self)])


@dataclass(frozen=True, repr=False)
class Description:
    """`columns` by name in the source's order, and `classes`: the rows of each value of the label.

    `sampled` is how many rows were read, if not all.
    """

    rows: int
    columns: Mapping[str, ColumnSummary]
    classes: Mapping[str | int, int] = field(default_factory=dict)
    sampled: int | None = None

    def __getitem__(self, name: str) -> ColumnSummary:
        return self.columns[name]

    def __repr__(self) -> str:
        return as_text([self._title, *self._blocks(_MOST_COLUMNS)])

    def __str__(self) -> str:
        return as_text([self._title, *self._blocks(None)])

    def _repr_html_(self) -> str:
        return as_html([self._title, *self._page(_MOST_COLUMNS)])

    @property
    def leaks(self) -> list[str]:
        """The columns that seem to give the label away."""
        return [name for name, it in self.columns.items() if it.leaks]

    def save_html(self, path: Location) -> None:
        """Write one page with the tables, and each column's plot and bins."""
        save_page(path, self._title, self._page(None))

    def to_dict(self) -> dict[str, object]:
        """The same as plain values, fit for JSON."""
        columns = {
            name: asdict(it) | {"missing_share": it.missing_share}
            for name, it in self.columns.items()
        }
        return vars(self) | {"columns": columns, "classes": dict(self.classes)}

    @property
    def _title(self) -> str:
        return f"{counted(self.rows, 'row')}, {counted(len(self.columns), 'column')}"

    def _blocks(self, most: int | None) -> list[str | TextTable]:
        rows = [_row(name, it) for name, it in list(self.columns.items())[:most]]
        headings = "column", "type", "missing", "range", "mean", "histogram"
        blocks: list[str | TextTable] = [TextTable(headings, rows, ("missing", "mean"))]
        blocks += filter(None, [_figures(dict(list(self.columns.items())[:most]))])
        if self.leaks:
            blocks.append(
                f"A likely leak: {listed(self.leaks, 20)} gives the label away. If that isn't "
                "known when you predict, drop it."
            )
        if hidden := len(self.columns) - len(rows):
            blocks.append(f"There are {hidden:,} more columns; print() shows them all.")
        if self.classes:
            blocks.append(self._balance())
        if self.sampled is not None:
            blocks.append(
                "Histograms, quantiles, bins and figures after ~ are from "
                f"{self.sampled:,} rows spread over all."
            )
        return blocks

    def _page(self, most: int | None) -> list[str | Shown]:
        columns = sorted(list(self.columns.items())[:most], key=lambda it: -(it[1].iv or 0))
        blocks: list[str | Shown] = [*self._blocks(most)]
        if binned := [(name, it) for name, it in columns if it.bins]:
            blocks.append("Bars are each bin's share of the rows, and dots its rate of positives.")
        blocks += filter(None, (_plot(name, it) for name, it in columns))
        return blocks + [Folded(f"Bins of {short(name)}", _details(it)) for name, it in binned]

    def _balance(self) -> TextTable:
        about = "" if self.sampled is None else "~"
        total = max(sum(self.classes.values()), 1)
        counts = [(short(name), count) for name, count in self.classes.items()]
        if len(counts) > _MOST_CLASSES:
            counts.sort(key=lambda pair: -pair[1])
            rest = [count for _, count in counts[_MOST_CLASSES - 1 :]]
            counts[_MOST_CLASSES - 1 :] = [(f"{len(rest):,} others", sum(rest))]
        rows = [(name, f"{about}{n:,}", about + percent(n / total)) for name, n in counts]
        return TextTable(("class", "rows", "share"), rows, ("rows", "share"))


def _row(name: str, it: ColumnSummary) -> tuple[str, ...]:
    heading = short(name)
    if it.field == "y":
        heading += " (label)"
    elif it.field == "weight" and name != "weight":
        heading += " (weight)"
    missing = _about(it, "missing") + percent(it.missing_share)
    mean = _about(it, "mean") + figure(it.mean) if isinstance(it.mean, int | float) else ""
    tallest = max(it.histogram, default=0)
    bars = "".join(_BARS[(len(_BARS) - 1) * n // tallest] if n else " " for n in it.histogram)
    return heading, it.type, missing, _range(it), mean, bars


def _figures(columns: Mapping[str, ColumnSummary]) -> TextTable | None:
    """The quantiles and the scores, without the kinds that no column has."""
    cells: dict[str, list[str]] = {}
    for share, heading in (
        (0.05, "5%"),
        (0.25, "25%"),
        (0.5, "median"),
        (0.75, "75%"),
        (0.95, "95%"),
    ):
        values = (it.quantiles.get(share, "") for it in columns.values())
        cells[heading] = [it[:10] if isinstance(it, str) else figure(it) for it in values]
    for score in ("iv", "ks", "psi"):
        scores = (getattr(it, score) for it in columns.values())
        cells[score.upper()] = ["" if it is None else f"{it:.3f}" for it in scores]
    cells["flag"] = ["leak?" if it.leaks else "" for it in columns.values()]
    cells = {heading: some for heading, some in cells.items() if any(some)}
    rows = [it for it in zip(map(short, columns), *cells.values(), strict=True) if any(it[1:])]
    return TextTable(("column", *cells), rows, cells.keys() - {"flag"}) if rows else None


def _details(it: ColumnSummary) -> list[str | TextTable]:
    blocks: list[str | TextTable] = [
        f"{it.type}, {percent(it.missing_share)} missing: {_range(it)}"
    ]
    if it.bins:
        headings = "bin", "rows", "positives", "rate", "WOE", "IV"
        rows = [
            (
                short(b.name),
                f"{b.rows:,}",
                figure(b.positives),
                percent(b.rate),
                f"{b.woe:.3f}",
                f"{b.iv:.4f}",
            )
            for b in it.bins
        ]
        blocks += [TextTable(headings, rows, headings[1:]), f"IV {it.iv:.3f}, KS {it.ks:.3f}"]
    return blocks


def _plot(name: str, it: ColumnSummary) -> Bars | None:
    if it.bins:
        total = sum(each.weight for each in it.bins)
        shown = it.bins[:_MOST_BARS]
        shares = [each.weight / total for each in shown]
        title = f"{short(name, 30)}: IV {it.iv:.3f}"
        return Bars(title, [each.name for each in shown], shares, [each.rate for each in shown])
    if not any(it.histogram):
        return None
    names = it.top or [figure(edge) for edge in it.edges[:-1]]
    total = it.count if it.top and not it.estimated else sum(it.histogram)
    return Bars(name, names, [count / total for count in it.histogram])


def _range(it: ColumnSummary) -> str:
    if it.distinct is not None:
        span = counted(it.distinct, "value")
        examples = ", ".join(short(value, 14) for value in it.top[:2])
        if not examples:
            return span
        return f"{span}: {examples}, ..." if it.distinct > 2 else f"{span}: {examples}"
    if it.min is None or it.max is None:
        return ""
    span = f"{_about(it, 'min')}{figure(it.min)} to {figure(it.max)}"
    return f"{span} long" if it.of_lengths else span


def _about(it: ColumnSummary, name: str) -> str:
    return "~" if name in it.estimated else ""
