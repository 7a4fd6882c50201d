"""Progress, for bars and watchers."""

from leanfeed._progress.activity import Activity, activities
from leanfeed._progress.bar import progress_bar

__all__ = ["Activity", "activities", "progress_bar"]
