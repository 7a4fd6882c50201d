"""What values have shown of their column."""

from dataclasses import dataclass

from leanfeed._schema import DType, Shape


@dataclass(frozen=True)
class Finding:
    """`kind` names a type of the registry, and the rest may become its settings."""

    kind: str
    dtype: DType | None = None
    shape: Shape = ()
    day_first: bool | None = None
    zone: str | None = None
    is_wide: bool = False  # whether times lie beyond the years that nanoseconds reach
    ambiguous: str = ""  # a date that may be day first or month first
    is_blank: bool = False  # whether the sample had no value, so that the kind is a mere default
    has_gaps: bool = False  # whether whole numbers are masked
    keeps: tuple[str, ...] = ()  # usual markers for missing that are values here
    remark: str = ""  # something to report, after the column's name
