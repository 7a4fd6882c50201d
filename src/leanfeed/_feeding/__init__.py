"""`Feed`: read-ahead, padding, state, and one small adapter per framework."""

from leanfeed._feeding.adapters.roles import Roles
from leanfeed._feeding.feed import Feed, warn_of_unnamed_ranks
from leanfeed._feeding.forms import COMPANIONS, batch_form, fill_of
from leanfeed._feeding.merging import Merger
from leanfeed._feeding.options import Options, Padding
from leanfeed._feeding.rows import Context, Leaf, Positions, Rows, Run, Step
from leanfeed._feeding.widths import Widths

__all__ = [
    "COMPANIONS",
    "Context",
    "Feed",
    "Leaf",
    "Merger",
    "Options",
    "Padding",
    "Positions",
    "Roles",
    "Rows",
    "Run",
    "Step",
    "Widths",
    "batch_form",
    "fill_of",
    "warn_of_unnamed_ranks",
]
