"""`Feed`: read-ahead, padding, state, and one small adapter per framework."""

from leanfeed._adapters.roles import Roles
from leanfeed._feeding.feed import Feed, warn_of_unnamed_ranks
from leanfeed._feeding.forms import COMPANIONS, batch_form, fill_of
from leanfeed._feeding.merging import Merger
from leanfeed._feeding.options import FeedOptions, Padding
from leanfeed._feeding.rows import Context, Leaf, Positions, ReadingList, Run, Step
from leanfeed._feeding.widths import Widths

__all__ = [
    "COMPANIONS",
    "Context",
    "Feed",
    "FeedOptions",
    "Leaf",
    "Merger",
    "Padding",
    "Positions",
    "ReadingList",
    "Roles",
    "Run",
    "Step",
    "Widths",
    "batch_form",
    "fill_of",
    "warn_of_unnamed_ranks",
]
