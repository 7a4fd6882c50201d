"""Passes over a dataset: their budget, read-ahead, padding and state."""

from leanfeed._columns import batch_form
from leanfeed._columns.forms import COMPANIONS
from leanfeed._feeding.fetching import Fetcher
from leanfeed._feeding.forms import fills_of
from leanfeed._feeding.merging import Merger
from leanfeed._feeding.options import FeedOptions, Padding, imaging_of
from leanfeed._feeding.passes import Passes, warn_of_unnamed_ranks
from leanfeed._feeding.plan import FeedPlan
from leanfeed._feeding.rows import (
    ROW_BITS,
    Context,
    Leaf,
    Positions,
    ReadingList,
    Run,
    Sought,
    Step,
)
from leanfeed._feeding.unpadding import Unpadded, row_of, stacked
from leanfeed._feeding.widths import Widths

__all__ = [
    "COMPANIONS",
    "ROW_BITS",
    "Context",
    "FeedOptions",
    "FeedPlan",
    "Fetcher",
    "Leaf",
    "Merger",
    "Padding",
    "Passes",
    "Positions",
    "ReadingList",
    "Run",
    "Sought",
    "Step",
    "Unpadded",
    "Widths",
    "batch_form",
    "fills_of",
    "imaging_of",
    "row_of",
    "stacked",
    "warn_of_unnamed_ranks",
]
