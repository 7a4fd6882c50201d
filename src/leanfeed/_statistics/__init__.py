"""What one pass learns about values, in bounded memory."""

from leanfeed._statistics.counts import Classes, by_spelling, commonest
from leanfeed._statistics.moments import Figures, Moments
from leanfeed._statistics.sketch import Sketch

__all__ = ["Classes", "Figures", "Moments", "Sketch", "by_spelling", "commonest"]
