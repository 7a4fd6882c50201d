"""From a table to a saved model, and from there to scores: `leanfeed train` and `predict`."""

from leanfeed._training.no_code.scoring import score_table
from leanfeed._training.no_code.training import train_on_table

__all__ = ["score_table", "train_on_table"]
