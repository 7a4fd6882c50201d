"""`fit`, `predict`, `evaluate` and the update rules."""

from leanfeed._training.api import FitResult, fit
from leanfeed._training.distributed.launching import launch
from leanfeed._training.evaluating.api import evaluate
from leanfeed._training.evaluating.evaluation import Evaluation
from leanfeed._training.predicting.api import predict

__all__ = ["Evaluation", "FitResult", "evaluate", "fit", "launch", "predict"]
