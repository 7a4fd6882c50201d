"""`fit`, `predict` and the update rules."""

from leanfeed._training.fitting import fit
from leanfeed._training.launching import launch
from leanfeed._training.predicting import predict

__all__ = ["fit", "launch", "predict"]
