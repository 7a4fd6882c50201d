"""What `describe` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field

from leanfeed._data.describing.tables import TextTable, as_html, as_text, counted, short

_BARS = "▁▂▃▄▅▆▇█"
_MOST_COLUMNS = 60
_MOST_CLASSES = 20

Figure = float | str
"""A number, or a time as ISO text."""


@dataclass(frozen=True)
class ColumnSummary:
    """One column. `count` is of the values that are there, and `missing` of those that aren't.

    `histogram` counts the values between `edges`, or those in `top`, the most frequent categories.
    Times are ISO text. Where `of_lengths`, the figures are of each row's characters, bytes or
    items. `estimated` names the figures that come from a sample.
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

    @property
    def missing_share(self) -> float:
        return self.missing / max(self.count + self.missing, 1)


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
        return as_html([self._title, *self._blocks(_MOST_COLUMNS)])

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
        if hidden := len(self.columns) - len(rows):
            blocks.append(f"There are {hidden:,} more columns; print() shows them all.")
        if self.classes:
            blocks.append(self._balance())
        if self.sampled is not None:
            blocks.append(
                f"Histograms, and figures after ~, are from {self.sampled:,} rows spread over all."
            )
        return blocks

    def _balance(self) -> TextTable:
        about = "" if self.sampled is None else "~"
        total = max(sum(self.classes.values()), 1)
        counts = [(short(name), count) for name, count in self.classes.items()]
        if len(counts) > _MOST_CLASSES:
            counts.sort(key=lambda pair: -pair[1])
            rest = [count for _, count in counts[_MOST_CLASSES - 1 :]]
            counts[_MOST_CLASSES - 1 :] = [(f"{len(rest):,} others", sum(rest))]
        rows = [(name, f"{about}{n:,}", about + _percent(n / total)) for name, n in counts]
        return TextTable(("class", "rows", "share"), rows, ("rows", "share"))


def _row(name: str, it: ColumnSummary) -> tuple[str, ...]:
    heading = short(name)
    if it.field == "y":
        heading += " (label)"
    elif it.field == "weight" and name != "weight":
        heading += " (weight)"
    missing = _about(it, "missing") + _percent(it.missing_share)
    mean = _about(it, "mean") + _figure(it.mean) if isinstance(it.mean, int | float) else ""
    tallest = max(it.histogram, default=0)
    bars = "".join(_BARS[(len(_BARS) - 1) * n // tallest] if n else " " for n in it.histogram)
    return heading, it.type, missing, _range(it), mean, bars


def _range(it: ColumnSummary) -> str:
    if it.distinct is not None:
        span = counted(it.distinct, "value")
        examples = ", ".join(short(value, 14) for value in it.top[:2])
        if not examples:
            return span
        return f"{span}: {examples}, ..." if it.distinct > 2 else f"{span}: {examples}"
    if it.min is None or it.max is None:
        return ""
    span = f"{_about(it, 'min')}{_figure(it.min)} to {_figure(it.max)}"
    return f"{span} long" if it.of_lengths else span


def _about(it: ColumnSummary, figure: str) -> str:
    return "~" if figure in it.estimated else ""


def _figure(value: Figure) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, int) or 1000 <= abs(value) < 1e12:
        return f"{round(value):,}"
    return f"{value:.4g}"


def _percent(share: float) -> str:
    """Never 0% or 100% for what is only nearly so."""
    if share in (0, 1):
        return f"{share:.0%}"
    if share < 0.001:
        return "<0.1%"
    return ">99.9%" if share > 0.999 else f"{share:.1%}"
