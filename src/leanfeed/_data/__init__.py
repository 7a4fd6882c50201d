"""`Dataset`, its views, and `Encoder`."""

from leanfeed._data.combining import concat, mix
from leanfeed._data.dataset import Dataset, open

__all__ = ["Dataset", "concat", "mix", "open"]
