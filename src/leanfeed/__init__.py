"""Train on data bigger than memory, inside a memory budget that is kept."""

from leanfeed._errors import BudgetError, DataWarning, Error, InputError, StoreError, WorkerError

__version__ = "0.1.0"
