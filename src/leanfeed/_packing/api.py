"""`pack`. Its options are declared in `options.py`."""

from leanfeed import _data
from leanfeed._data import Dataset
from leanfeed._errors import warn
from leanfeed._packing.declaring import takes
from leanfeed._packing.options import Request
from leanfeed._packing.publishing import fulfil


@takes(Request)
def pack(request: Request) -> Dataset:
    """Stream a source into a store, and return its `Dataset`.

    A table becomes `x` (rows, numbers), `categories` (rows, columns of int32 codes), `y` and
    `weight`; any other column is a field of its own. A dict names its fields itself. The same
    files and options return the existing store at once. Whatever is dropped, rounded or guessed
    is reported as a `DataWarning`.

    >>> data = pack({"x": np.zeros((100, 3), "float32"), "y": np.arange(100)})
    >>> len(data)
    100

    Columns are given by name, by position from 0, or by a pattern such as "pixel_*".

    Args:
        source: A file, folder, pattern or list of them ("-" is standard input); a DataFrame or
            Arrow stream; an array or sparse matrix; a dict of arrays; an iterable of dicts; a
            dict of text files whose lines pair up; a folder of images, a subfolder a class; or a
            `Dataset`, which is saved as it is unless an option asks for another form.
        path: The store's folder or URL. By default it goes in the user's cache.
        {options}

    Raises:
        InputError: With the place of the fault, and its remedy.
        BudgetError: With the least `memory` that would do.
        StoreError: If another store is in the way, or the disk is full.
    """
    outcome = fulfil(request)
    for report in outcome.reports:
        warn(report)
    return _data.open(outcome.location)
