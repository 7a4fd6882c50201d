import itertools
import warnings

import pytest

import leanfeed as lf


@pytest.fixture(autouse=True)
def no_stray_warnings(request):
    """A view that warns without cause teaches users to ignore warnings."""
    with warnings.catch_warnings():
        if not request.node.get_closest_marker("filterwarnings"):
            warnings.simplefilter("error", lf.DataWarning)
        yield


@pytest.fixture
def packed(tmp_path):
    """Packs a source, or the text of a CSV file, into a store of its own."""
    numbers = itertools.count()

    def pack(source, **options):
        path = tmp_path / f"store{next(numbers)}"
        if isinstance(source, str):
            path.with_suffix(".csv").write_text(source)
            source = path.with_suffix(".csv")
        if isinstance(source, lf.Dataset):
            return lf.pack(source, path, **options)
        with warnings.catch_warnings(action="ignore"):
            return lf.pack(source, path, **options)

    return pack


@pytest.fixture
def flats(packed):
    text = (
        "id,floor,city,other,rent,built,sold\n"
        "101,10,Oslo,Rome,900,2001-05-01,yes\n"
        "102,3,Rome,Rome,0.1,1999-01-31,no\n"
        "103,2,Lima,Oslo,,2020-12-24,no\n"
        "104,3,,Bern,700,,yes\n"
        "105,,Oslo,Oslo,800,1999-01-31,no\n"
    )
    return packed(text, label="sold", types={"id": "int64", "floor": "category"})
