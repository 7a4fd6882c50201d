"""Train on data bigger than memory, inside a memory budget that is kept."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from leanfeed._data import Dataset, Feed, FieldInfo, concat, mix, open
from leanfeed._errors import BudgetError, DataWarning, Error, InputError, StoreError, WorkerError
from leanfeed._feeding import FeedPlan

if _TYPE_CHECKING:
    from leanfeed._data.describing import Description
    from leanfeed._data.encoder import Encoder
    from leanfeed._packing import pack
    from leanfeed._schema.vocabulary import Vocabulary
    from leanfeed._training import Evaluation, FitResult, evaluate, fit, launch, predict
    from leanfeed._watching import watch

__version__ = "0.1.0"
__all__ = [
    "BudgetError",
    "DataWarning",
    "Dataset",
    "Description",
    "Encoder",
    "Error",
    "Evaluation",
    "Feed",
    "FeedPlan",
    "FieldInfo",
    "FitResult",
    "InputError",
    "StoreError",
    "Vocabulary",
    "WorkerError",
    "concat",
    "evaluate",
    "fit",
    "launch",
    "mix",
    "open",
    "pack",
    "predict",
    "watch",
]

# These load on first use, so that a process that only feeds doesn't pay for them.
_LAZY = {
    "Encoder": "_data.encoder",
    "Description": "_data.describing",
    "Vocabulary": "_schema.vocabulary",
    "FitResult": "_training",
    "pack": "_packing",
    "Evaluation": "_training",
    "evaluate": "_training",
    "fit": "_training",
    "launch": "_training",
    "predict": "_training",
    "watch": "_watching",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'leanfeed' has no attribute {name!r}")
    globals()[name] = getattr(_import_module(f"leanfeed.{_LAZY[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
