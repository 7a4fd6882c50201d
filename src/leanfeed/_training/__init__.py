"""`fit`, `predict` and the update rules."""

from leanfeed._training.distributed.launching import launch
from leanfeed._training.fitting.api import FitResult, fit
from leanfeed._training.predicting.api import predict

__all__ = ["FitResult", "fit", "launch", "predict"]
