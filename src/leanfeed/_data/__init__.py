"""`Dataset`, its views, and `Encoder`."""

from leanfeed._data.combining import concat, mix
from leanfeed._data.dataset import Dataset, FieldInfo, open, stores_of
from leanfeed._data.feed import Feed

__all__ = ["Dataset", "Feed", "FieldInfo", "concat", "mix", "open", "stores_of"]
