"""Hyper-parameter searches that keep one copy of the data, however many workers run."""

from leanfeed._errors import require

require("sklearn", "search")

from leanfeed.search._cv.plan import SearchPlan  # noqa: E402
from leanfeed.search._cv.searches import GridSearchCV, RandomizedSearchCV  # noqa: E402
from leanfeed.search._halving.hyperband import HyperbandSearchCV  # noqa: E402

__all__ = ["GridSearchCV", "HyperbandSearchCV", "RandomizedSearchCV", "SearchPlan"]
