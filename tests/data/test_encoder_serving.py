"""One encoder gives the same numbers on any store, on raw rows, and after it was saved."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import leanfeed as lf

pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("ignore::leanfeed.DataWarning", "error::RuntimeWarning")

FIXTURE = Path(__file__).parents[1] / "fixtures" / "encoder-1.json"
SALES = """\
price,rooms,temp,city,shop,id,day,new,sold
10.1,1,-200,Oslo,a,9007199254740993,2024-02-29 10:30,true,no
250.7,2,3.3,Rome,b,9007199254740992,2023-12-31 23:59,false,yes
,2,7.7,?,c,,,true,no
99.9,3,-4.1,Oslo,a,9007199254740993,2024-07-04 00:00,false,yes
0.3,,12.9,Bern,,5,2022-01-01 06:15,,no
"""
PACKING = {"label": "sold", "types": {"id": "int64"}, "missing": {"temp": [-200]}}
EVERYTHING = {
    "columns": {
        "price": "log",
        "rooms": "onehot",
        "temp": ("bins", 2),
        "shop": ("hash", 7),
        "id": "codes",
        "day": "parts",
        "day.m*": "drop",
    },
    "missing_flags": True,
}
OPTIONS = [{}, EVERYTHING, {"numbers": "woe", "categories": "zscore", "times": "cyclic"}]


def packed(text, folder, **options):
    path = folder / f"{len(list(folder.iterdir()))}.csv"
    path.write_text(text)
    return lf.pack(path, **options)


def inputs(batch):
    return {name: batch[name] for name in ("x", "categories") if name in batch}


@pytest.fixture(scope="module")
def sales(tmp_path_factory):
    return packed(SALES, tmp_path_factory.mktemp("sales"), **PACKING)


@pytest.fixture(params=OPTIONS, ids=["default", "everything", "evidence"])
def encoder(request, sales):
    return lf.Encoder(**request.param).fit(sales[:4])


def test_raw_rows_of_every_kind_give_the_stores_numbers(sales, encoder):
    import pyarrow as pa

    polars = pytest.importorskip("polars")
    expected = inputs(sales.map(encoder).read())
    frame = pd.read_csv(io.StringIO(SALES), dtype={"id": "Int64"}).drop(columns="sold")
    strings = pd.read_csv(io.StringIO(SALES), dtype=str, keep_default_na=False)
    zoned = pd.to_datetime(frame["day"], utc=True).dt.tz_convert("Asia/Tokyo")
    for table in (
        frame.iloc[:, ::-1],
        frame.convert_dtypes().astype({"city": "category"}).assign(day=zoned),
        strings,
        strings.to_dict("list"),
        strings.to_dict("records"),
        sales.to_pandas(),
        pa.table(sales),
        polars.DataFrame(sales),
    ):
        np.testing.assert_equal(encoder.transform(table), expected)
    np.testing.assert_equal(encoder.transform(strings.iloc[3].to_dict())["x"], expected["x"][3:4])
    assert encoder.transform(frame[:0])["x"].shape == (0, len(encoder.names))


def test_raw_numbers_are_read_in_the_spelling_of_their_file(tmp_path):
    text = "price;sold\n1.250;1\n2.500,50;0\n"
    data = packed(text, tmp_path, label="sold", decimal=",", thousands=".")
    served = lf.Encoder("keep").fit(data).transform({"price": ["1.250", "0,5", 1.25]})
    assert served["x"].ravel().tolist() == [1250, 0.5, 1.25]


def spelled_rows(random, decimal, thousands, booleans, day_first):
    def amount():
        return f"{random.uniform(-9e4, 9e4):,.2f}".translate({44: thousands, 46: decimal})

    def day():
        day_and_month = random.integers(1, 29), random.integers(1, 13)
        return "{}/{}/2024".format(*day_and_month if day_first else day_and_month[::-1])

    cells = {
        "amount": amount,
        "rooms": lambda: str(random.integers(1, 5)),
        "new": lambda: random.choice(booleans),
        "day": day,
        "id": lambda: str(2**60 + int(random.integers(5))),
        "city": lambda: random.choice(["Oslo", "Tromsø", "None", "007"]),
        "user": lambda: f"u{random.integers(20)}",
        "shop": lambda: f"s{random.integers(9)}",
    }
    gaps = ["", "NA", "?", "-99"]
    return [
        {
            name: str(random.choice(gaps) if random.random() < 0.2 else cell())
            for name, cell in cells.items()
        }
        for _ in range(40)
    ]


@pytest.mark.slow
@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**32),
    marks=st.sampled_from([(".", ""), (",", "."), (",", " "), (".", ",")]),
    booleans=st.sampled_from([("true", "False"), ("yes", "no"), ("ja", "nein")]),
    day_first=st.booleans(),
    numbers=st.sampled_from(["keep", "zscore", "bins", "codes", "hash"]),
    categories=st.sampled_from(["onehot", "codes"]),
)
def test_a_files_own_cells_give_what_its_store_gives(
    tmp_path_factory, seed, marks, booleans, day_first, numbers, categories
):
    folder = tmp_path_factory.mktemp("spelled")
    rows = spelled_rows(np.random.default_rng(seed), *marks, booleans, day_first)
    data = packed(
        "".join(";".join(line) + "\n" for line in [rows[0], *map(dict.values, rows)]),
        folder,
        decimal=marks[0],
        thousands=marks[1] or None,
        booleans=None if "true" in booleans else booleans,
        day_first=day_first,
        missing=["-99"],
        types={"id": "int64", "new": "boolean", "day": "time", "city": "category"},
        hash={"user": 7},
        max_categories={"shop": 3},
    )
    fitted = lf.Encoder(numbers, categories, times="parts", columns={"id": numbers}).fit(data[:30])
    fitted.save(folder / "encoder.json")
    served = lf.Encoder.load(folder / "encoder.json").transform(rows)
    np.testing.assert_equal(served, inputs(data.map(fitted).read()))


@pytest.mark.parametrize("packing", [{}, {"hash": 100}, {"max_categories": 1}])
def test_a_frames_word_that_looks_like_a_marker_stays_a_word(packing):
    frame = pd.DataFrame({"country": ["NO", "NA", None, "NO"]})
    data = lf.pack(frame, types={"country": "category"}, **packing)
    encoder = lf.Encoder(categories="codes").fit(data)
    np.testing.assert_equal(encoder.transform(frame), data.map(encoder).read())


@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint64"])
def test_exact_numbers_may_be_missing_in_raw_rows(dtype):
    data = lf.pack({"n": np.array([0, 1], dtype)})
    raw = {"n": [1, None, "0"]}
    assert lf.Encoder("codes").fit(data).transform(raw)["categories"].tolist() == [[3], [0], [2]]
    assert lf.Encoder("keep").fit(data).transform(raw)["x"].tolist() == [[1], [0.5], [0]]


def test_a_store_with_other_codes_and_columns_gives_the_same(sales, encoder, tmp_path):
    strings = pd.read_csv(io.StringIO(SALES), dtype=str).iloc[::-1, ::-1].assign(more=1.5)
    other = packed(strings.to_csv(index=False), tmp_path, **PACKING)
    expected = {name: rows[::-1] for name, rows in inputs(sales.map(encoder).read()).items()}
    np.testing.assert_equal(inputs(other.map(encoder).read()), expected)
    both = inputs(lf.concat([other.map(encoder), sales.map(encoder)]).read())
    np.testing.assert_equal(both["x"][:5], both["x"][:4:-1])


def test_classes_keep_the_codes_that_they_were_fitted_with(sales, tmp_path):
    other = packed(SALES.replace(",no\n", ",zero\n"), tmp_path, **PACKING)
    mapped = other.map(lf.Encoder().fit(sales))
    assert mapped.classes == ["no", "yes", "zero"]
    assert mapped.read()["y"].tolist() == [2, 1, 2, 1, 2]


def test_calling_it_on_batches_is_the_same_and_leaves_them_alone(sales, encoder):
    batch = sales.read()
    np.testing.assert_equal(encoder(batch), sales.map(encoder).read())
    np.testing.assert_equal(batch, sales.read())
    with pytest.raises(lf.InputError, match="expects 4 columns"):
        encoder(batch | {"x": batch["x"][:, :2]})


def test_codes_that_came_later_are_unseen_values_or_an_error(sales, tmp_path):
    later = packed(SALES.replace("Oslo,a", "Riga,z"), tmp_path, like=sales)
    encoder = lf.Encoder().fit(sales)
    np.testing.assert_equal(encoder(later.read()), later.map(encoder).read())
    with pytest.raises(lf.InputError, match=r"data.map\(encoder\)"):
        lf.Encoder(categories="hash").fit(sales)(later.read())


@pytest.mark.parametrize("packing", [{"hash": 100}, {"max_categories": 1}])
def test_columns_that_pack_hashed_or_cut_serve_raw_rows(sales, tmp_path, packing):
    data = packed(SALES, tmp_path, **PACKING, **packing)
    encoder = lf.Encoder().fit(data)
    expected = data.map(encoder).read()["x"]
    np.testing.assert_equal(encoder.transform(pd.read_csv(io.StringIO(SALES)))["x"], expected)
    np.testing.assert_equal(sales.map(encoder).read()["x"], expected)


def test_a_store_that_lost_the_values_is_refused(sales, tmp_path):
    with pytest.raises(lf.InputError, match="hashed into 100 buckets here"):
        packed(SALES, tmp_path, **PACKING, hash=100).map(lf.Encoder().fit(sales))


def test_bad_raw_rows_are_named(sales):
    encoder, frame = lf.Encoder().fit(sales), pd.read_csv(io.StringIO(SALES))
    with pytest.raises(
        lf.InputError, match=r'"price", which these rows lack\. Did you mean "Price"'
    ):
        encoder.transform(frame.rename(columns={"price": "Price"}))
    with pytest.raises(
        lf.InputError, match='Row 1, column "price": expected a number, found "ask"'
    ):
        encoder.transform(frame.assign(price=["1", "ask", "2", "3", "4"]))
    with pytest.raises(lf.InputError, match="differ in length"):
        encoder.transform(frame.to_dict("list") | {"price": [1]})
    with pytest.raises(lf.InputError, match=r"data.map\(encoder\)"):
        encoder.transform(sales)


def test_it_survives_saving_and_pickling(sales, encoder, tmp_path):
    expected = encoder(sales.read())
    encoder.save(tmp_path / "encoder.json")
    for copy in lf.Encoder.load(tmp_path / "encoder.json"), pickle.loads(pickle.dumps(encoder)):
        assert (copy.names, copy.sizes) == (encoder.names, encoder.sizes)
        np.testing.assert_equal(copy(sales.read()), expected)
        np.testing.assert_equal(pickle.loads(pickle.dumps(sales.map(copy))).read(), expected)
        np.testing.assert_equal(copy.fit(sales[:4])(sales.read()), expected)


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_still_loads_and_gives_the_same_numbers(sales, version):
    encoder = lf.Encoder.load(FIXTURE.with_name(f"encoder-{version}.json"))
    row = {"price": -9, "rooms": 2, "temp": 5, "city": "Oslo", "shop": "b", "id": 5}
    found = encoder.transform(row | {"day": "2025-03-02 12:00", "new": None})
    marked = {
        name: value for name, value in zip(encoder.names, found["x"][0], strict=True) if value
    }
    expected = {"price": -np.log(10), "rooms=2": 1, "temp=[-inf, 5.5)": 1, "city": np.log(2 / 3)}
    expected |= {"day.year": 2.110579, "day.day": -1.031938, "day.weekday": 1.347151}
    assert marked == pytest.approx(expected | {"day.hour": 0.266674, "new=<missing>": 1}, rel=1e-5)
    assert found["categories"].tolist() == [[2, 2]]
    np.testing.assert_equal(sales.map(encoder).read(), encoder(sales.read()))
    assert encoder(sales.read())["y"].tolist() == np.eye(2)[[0, 1, 0, 1, 0]].tolist()


def test_files_that_are_not_an_encoder_of_this_release_are_refused(tmp_path):
    text, path = FIXTURE.read_text(), tmp_path / "encoder.json"
    with pytest.raises(lf.InputError, match="There is no file"):
        lf.Encoder.load(path)
    for content, message in [
        (json.dumps(json.loads(text) | {"version": 3}), "format version 3"),
        (text[:-20], "is damaged"),
        (text.replace('"weekday"', '"fortnight"'), "is damaged"),
        ("[]", "not a saved encoder"),
    ]:
        path.write_text(content)
        with pytest.raises(lf.InputError, match=message):
            lf.Encoder.load(path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "label", "reading"),
    [("titanic.csv", 1, {}), ("adult.data", -1, {"header": None}), ("bank.csv", -1, {"sep": ";"})],
)
def test_real_files_read_by_pandas_give_the_stores_numbers(real_data, name, label, reading):
    frame = pd.read_csv(path := real_data / "tabular" / name, **reading)
    data = lf.pack(path, label=label % frame.shape[1])
    encoder = lf.Encoder(min_count=3, missing_flags=True).fit(data.split(0.8, 0.2)[0])
    np.testing.assert_equal(encoder.transform(frame), inputs(data.map(encoder).read()))
