"""`describe()` and a dataset's `repr`."""

import json
import re

import numpy as np
import pytest

import leanfeed as lf

pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("ignore::leanfeed.DataWarning", "error::RuntimeWarning")
NASTY = "\x1b[31m<img src=a>\u202e\n"


@pytest.fixture(scope="module")
def frame():
    random, rows = np.random.default_rng(0), 50_000
    table = pd.DataFrame(
        {
            "note": random.choice(["ok", "rather good", None], rows),
            "price": random.lognormal(size=rows).astype("float32"),
            "city": random.choice(["Oslo", "Rome", None], rows, p=[0.2, 0.7, 0.1]),
            "id": pd.array(2**62 + np.arange(rows), "Int64"),
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(rows), "min"),
            "sold": random.choice(["yes", "no"], rows, p=[0.1, 0.9]),
        }
    )
    table.loc[3::4, ["price", "id", "when"]] = None
    return table


@pytest.fixture(scope="module")
def data(frame):
    return lf.pack(frame, label="sold", types={"note": "text", "city": "category", "id": "int64"})


@pytest.mark.slow
def test_the_figures_are_those_of_the_views_rows(data, frame):
    found, rows = data[100:40_001].describe(), frame[100:40_001]
    assert (found.rows, list(found.columns), found.sampled) == (len(rows), list(rows), None)
    assert {name: it.missing for name, it in found.columns.items()} == rows.isna().sum().to_dict()
    assert found.classes == rows["sold"].value_counts().to_dict()
    price, prices = found["price"], rows["price"].dropna().astype(float)
    expected = prices.min(), prices.max(), prices.mean(), prices.std(ddof=0)
    assert (price.min, price.max, price.mean, price.std) == pytest.approx(expected)
    assert price.histogram == np.histogram(prices, 10)[0].tolist()
    assert price.edges == pytest.approx(np.histogram(prices, 10)[1])
    city = found["city"]
    assert (city.top, city.histogram) == (["Rome", "Oslo"], rows["city"].value_counts().tolist())
    assert (found["id"].min, found["id"].max) == (2**62 + 100, 2**62 + 40_000)
    assert (found["when"].min, found["when"].max) == ("2024-01-01T01:40", "2024-01-28T18:40")
    assert (found["note"].min, found["note"].max, found["note"].of_lengths) == (2, 11, True)
    assert re.search(r"price +float32 +25.0% .* █", repr(found))


def test_any_view_can_be_described(data):
    some = data[:60]
    encoded = some.map(lf.Encoder().fit(some))
    assert encoded.describe()["city=Rome"].max == 1
    assert some.map(lambda batch: {"z": batch["y"] + 0.5}).describe()["z"].min == 0.5
    windows = some.select("x", "categories", "y").windows(3, horizon=2)
    for view in (data[:0], data[:1], windows, lf.concat([some, some]), some.select("city")):
        json.dumps(view.describe().to_dict(), allow_nan=False)
        assert f"{len(view)} row" in repr(view) and f"{len(view)} row" in repr(view.describe())


def test_extreme_numbers_and_labels_that_are_amounts():
    x = np.array([[np.inf, np.nan, 1e308], [1, np.nan, -1e308], [2, np.nan, 0]])
    found = lf.pack({"x": x, "y": np.array([0.5, 1, 2])}).describe()
    assert (found["c0"].count, found["c0"].max, found["c1"].missing_share) == (3, 2, 1)
    assert not found.classes and sum(found["c2"].histogram) == 3
    json.dumps(found.to_dict(), allow_nan=False)


def test_repr_reads_no_rows_and_runs_no_map(data, tmp_path):
    assert re.search(r"y +int64 +\(rows,\) +sold: no, yes", repr(data))
    assert "Before the map" in repr(data.map(lambda batch: 1 / 0))
    gone = lf.pack([{"a": 1.5, "b": "u"}], tmp_path / "store", label="b")
    for part in (tmp_path / "store").glob("parts/*"):
        part.unlink()
    assert "1 row from" in repr(gone) and "<table>" in gone._repr_html_()


def test_names_and_cells_stay_text():
    table = pd.DataFrame({NASTY: [NASTY, "a"], f"label{NASTY}": [NASTY, "b"], f"t{NASTY}": "c"})
    data = lf.pack(table, label=1, types={0: "category", 2: "text"})
    for shown in (data, data.describe()):
        for text in (repr(shown), str(shown), shown._repr_html_()):
            assert text.replace("\n", "").isprintable() and "\\x1b" in text
        assert "<img" not in shown._repr_html_() and "&lt;img" in shown._repr_html_()
