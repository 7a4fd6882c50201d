"""The former home of these names."""

from leanfeed._columns.packing.figures import merged
from leanfeed._columns.packing.remarks import listed

__all__ = ["listed", "merged"]
