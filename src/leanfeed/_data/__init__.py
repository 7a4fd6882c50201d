"""`Dataset`, its views, and `Encoder`."""

from leanfeed._data.combining import concat, mix
from leanfeed._data.dataset import Dataset, open, stores_of

__all__ = ["Dataset", "concat", "mix", "open", "stores_of"]
