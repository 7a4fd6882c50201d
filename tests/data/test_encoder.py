"""Each method of the encoder, against scikit-learn's transformers and Shifu's rules."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import memory_added, run_python

import leanfeed as lf

pd = pytest.importorskip("pandas")
preprocessing = pytest.importorskip("sklearn.preprocessing")
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
NUMBERS = ["age", "income", "change"]


@pytest.fixture(scope="module")
def frame():
    random, rows = np.random.default_rng(0), 3001
    table = pd.DataFrame(
        {
            "age": random.integers(18, 90, rows).astype("float32"),
            "city": random.choice(["Oslo", "Rome", "Bern", "Łódź"], rows, p=[0.5, 0.3, 0.15, 0.05]),
            "income": random.lognormal(8, 1, rows).astype("float32"),
            "change": random.normal(0, 50, rows).astype("float32"),
            "when": pd.Timestamp("1965-03-01")
            + pd.to_timedelta(random.integers(0, 2e9, rows), "s"),
        }
    )
    table["bought"] = np.where(random.random(rows) < table["age"] / 200, "yes", "no")
    for name in ("income", "city", "when"):
        table.loc[random.random(rows) < 0.1, name] = None
    return table


@pytest.fixture(scope="module")
def data(frame):
    return lf.pack(frame, label="bought", types={"city": "category"})


def encoded(data, *methods, **options):
    """The encoder's `x` as a DataFrame under its own names."""
    encoder = lf.Encoder(*methods, **options).fit(data)
    return pd.DataFrame(data.map(encoder).read()["x"], columns=encoder.names)


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=2e-6, atol=2e-6)


def words(*values, **more):
    return lf.pack(pd.DataFrame({"word": values, **more}), types={"word": "category"})


def test_the_default_is_one_matrix_with_the_other_fields_passed_on(data):
    encoder = lf.Encoder().fit(data)
    before, after = data.read(), data.map(encoder).read()
    cities = ["<missing>", "<other>", "Bern", "Oslo", "Rome", "Łódź"]
    assert encoder.names == [*NUMBERS, *(f"city={city}" for city in cities)]
    assert after.keys() == {"x", "y", "when"} and after["x"].dtype == np.float32
    assert data.map(encoder).fields["x"] == (np.float32, (9,), tuple(encoder.names))
    assert data.map(encoder).classes == ["no", "yes"]
    np.testing.assert_array_equal(after["y"], before["y"])
    np.testing.assert_array_equal(after["when"], before["when"])


def test_zscores_are_scikit_learns_with_shifus_filling_and_clipping(data, frame):
    expected = np.nan_to_num(
        preprocessing.StandardScaler().fit_transform(frame[NUMBERS] + [0.0] * 3)
    )
    assert expected.max() > 6
    close(encoded(data, clip=None)[NUMBERS], expected)
    close(encoded(data)[NUMBERS], expected.clip(-6, 6))
    close(encoded(data, clip=1.5)[NUMBERS], expected.clip(-1.5, 1.5))


def test_other_scales_fill_in_the_mean(data, frame):
    numbers = frame[NUMBERS].astype(float)
    filled = numbers.fillna(numbers.mean())
    close(encoded(data, "minmax")[NUMBERS], preprocessing.MinMaxScaler().fit_transform(filled))
    close(encoded(data, "log")[NUMBERS], np.sign(filled) * np.log1p(filled.abs()))
    close(encoded(data, "keep")[NUMBERS], filled)


@pytest.mark.filterwarnings("ignore:There are infinite")
def test_odd_columns_give_finite_numbers():
    columns = {
        "constant": [7.0] * 4,
        "empty": [np.nan] * 4,
        "tiny": [0, 1e-6, 0, 1e-6],
        "infinite": [np.inf, 1, 3, -np.inf],
        "far": 1e9 + np.array([0.0, 2, 0, 2]),
    }
    data = lf.pack(pd.DataFrame(columns), dtype="float64")
    with pytest.warns(lf.DataWarning, match='"tiny" are all 0'):
        found = encoded(data)
    assert not found[["constant", "empty", "tiny"]].any(axis=None)
    assert found["infinite"].tolist() == [6, -1, 1, -6]
    assert found["far"].tolist() == [-1, 1, -1, 1]
    for method in ("minmax", "log", "keep", "bins", "onehot"):
        assert np.isfinite(encoded(data, method)).all(axis=None)


def test_numbers_whose_squares_overflow_are_refused():
    data = lf.pack(pd.DataFrame({"huge": [1e300, -1e300, 0]}), dtype="float64")
    with pytest.raises(lf.InputError, match='"huge" has numbers too large'):
        lf.Encoder().fit(data)


def test_bins_are_scikit_learns(data, frame):
    reference = preprocessing.KBinsDiscretizer(
        7, encode="ordinal", quantile_method="averaged_inverted_cdf"
    )
    present = frame["income"].notna()
    expected = np.zeros(len(frame), int)
    expected[present] = 1 + reference.fit_transform(frame.loc[present, ["income"]]).ravel()
    encoder = lf.Encoder(columns={"income": ("bin_codes", 7)}).fit(data)
    assert encoder.sizes == {"income": 8}
    np.testing.assert_array_equal(data.map(encoder).read()["categories"][:, 0], expected)
    marks = encoded(data, columns={"income": ("bins", 7)}).filter(like="income=")
    np.testing.assert_array_equal(marks, np.eye(8)[expected])


@pytest.mark.slow
@pytest.mark.parametrize("order", [np.sort, np.asarray])
def test_bins_of_more_rows_than_are_held_are_nearly_even(order):
    x = order(np.random.default_rng(1).lognormal(size=(600, 20_000)).astype("float32")).T
    data = lf.pack({"x": x})
    codes = data.map(lf.Encoder("bin_codes").fit(data)).read()["categories"]
    shares = np.array([(codes == code).mean(axis=0) for code in range(1, 11)])
    assert np.abs(shares - 0.1).max() < 0.005


def test_a_rare_flag_keeps_its_two_bins():
    found = encoded(lf.pack({"x": np.eye(100, 1)}), "bins")
    assert found.sum().to_dict() == {"c0=<missing>": 0, "c0=[-inf, 1)": 99, "c0=[1, inf)": 1}


def test_onehot_is_scikit_learns(data, frame):
    reference = preprocessing.OneHotEncoder(sparse_output=False)
    expected = reference.fit_transform(frame[["city"]].fillna("<missing>"))
    names = [f"city={city}" for city in reference.categories_[0]]
    np.testing.assert_array_equal(encoded(data)[names], expected)


def shifu_evidence(groups, positive):
    shares = pd.crosstab(groups, positive, normalize="columns")
    return groups.map(np.log((shares[False] + 1e-10) / (shares[True] + 1e-10)))


def test_weight_of_evidence_follows_shifu(data, frame):
    positive, found = frame["bought"] == "yes", encoded(data, "woe", "woe")
    close(found["city"], shifu_evidence(frame["city"].fillna("?"), positive))
    income = frame["income"].astype(float)
    edges = np.nanquantile(income[positive], np.arange(1, 10) / 10, method="averaged_inverted_cdf")
    bins = pd.Series(np.where(income.isna(), -1, np.searchsorted(edges, income, "right")))
    close(found["income"], shifu_evidence(bins, positive))
    standard = preprocessing.scale(found.astype(float)).clip(-6, 6)
    close(encoded(data, "woe_zscore", "woe_zscore"), standard)


def test_a_categorys_zscore_is_that_of_its_positive_rate(data, frame):
    rates = (frame["bought"] == "yes").groupby(frame["city"].fillna("?")).transform("mean")
    close(encoded(data, categories="zscore")["city"], preprocessing.scale(rates))


def test_rare_and_unseen_values_share_a_code_apart_from_missing():
    data = words("b", "a", "b", "c", None, "a", "b", "d", "new", None)

    def codes(**options):
        encoder = lf.Encoder(categories="codes", **options).fit(data[:8])
        return encoder.sizes, data.map(encoder).read()["categories"].ravel().tolist()

    assert codes() == ({"word": 6}, [3, 2, 3, 4, 0, 2, 3, 5, 1, 0])
    assert codes(min_count=2) == ({"word": 4}, [3, 2, 3, 1, 0, 2, 3, 1, 1, 0])
    assert codes(max_categories=3) == ({"word": 5}, [3, 2, 3, 4, 0, 2, 3, 1, 1, 0])


def test_onehot_of_many_values_needs_asking_for():
    data = words(*(f"w{number}" for number in range(1001)))
    with pytest.raises(lf.InputError, match=r"1,001 values(.|\n)*max_categories"):
        lf.Encoder().fit(data)
    assert len(lf.Encoder().fit(data[:1000]).names) == 1002
    assert len(lf.Encoder(columns={"word": "onehot"}).fit(data).names) == 1003


def test_hashing_agrees_with_packs(data, frame):
    packed = lf.pack(frame, label="bought", types={"city": "category"}, hash=50).read()
    encoder = lf.Encoder(categories=("hash", 50)).fit(data)
    assert encoder.sizes == {"city": 51}
    np.testing.assert_array_equal(data.map(encoder).read()["categories"], packed["categories"])
    marks = encoded(data, "drop", ("hash_onehot", 50))
    np.testing.assert_array_equal(marks, np.eye(51)[packed["categories"][:, 0]])


def test_flags_are_for_the_columns_with_gaps_or_those_named(data, frame):
    found = encoded(data, categories="drop", missing_flags=True)
    assert list(found) == [*NUMBERS, "income=<missing>"]
    np.testing.assert_array_equal(found["income=<missing>"], frame["income"].isna())
    assert list(encoded(data, categories="drop", missing_flags="age"))[-1] == "age=<missing>"


def test_parts_of_times_are_pandas(data, frame):
    found, when = encoded(data, "keep", times="parts"), frame["when"].dt
    for part in ("year", "month", "day", "weekday", "hour", "minute"):
        expected = getattr(when, part.replace("weekday", "day_of_week"))
        close(found[f"when.{part}"], expected.fillna(expected.mean()))
    days = encoded(data, columns={"when": "parts", "when.weekday": "onehot", "when.m*": "drop"})
    np.testing.assert_array_equal(days["when.weekday=6"], when.day_of_week == 6)
    assert "when.month" not in days and "when.day" in days

    waves, known = encoded(data, times="cyclic"), frame["when"].notna()
    day = (frame["when"] - when.normalize()) / pd.Timedelta("1D")
    year = (when.day_of_year - 1 + day) / (365 + when.is_leap_year)
    for name, phase in {"day": day, "week": (when.day_of_week + day) / 7, "year": year}.items():
        close(waves[f"when.{name}_sin"][known], np.sin(2 * np.pi * phase)[known])


def test_labels_become_onehot_and_weights_balance_them(data, frame):
    from sklearn.utils.class_weight import compute_class_weight

    encoder = lf.Encoder(label="onehot", balance=True).fit(data)
    y, batch = data.read()["y"], data.map(encoder).read()
    weights = compute_class_weight("balanced", classes=np.arange(2), y=y)
    assert encoder.class_weights == pytest.approx(dict(enumerate(weights)))
    np.testing.assert_array_equal(batch["y"], np.eye(2)[y])
    close(batch["weight"], weights[y])
    assert data.map(encoder).fields["y"].shape == (2,)


def test_labels_of_numbers_and_rows_of_no_known_class():
    y, weight = np.array([-1, 1, 1, 1, np.nan, 5]), np.full(6, 3.0)
    data = lf.pack({"x": np.eye(6), "y": y, "weight": weight})
    encoder = lf.Encoder(label="onehot", balance=True).fit(data[:5])
    batch = data.map(encoder).read()
    assert encoder.classes == [-1, 1] and encoder.class_weights == {-1: 2, 1: 2 / 3}
    assert batch["y"].tolist() == [[1, 0], [0, 1], [0, 1], [0, 1], [0, 0], [0, 0]]
    close(batch["weight"], [6, 2, 2, 2, 0, 0])


def test_it_learns_from_its_view_and_nothing_else(data, frame):
    view = data.where(lambda batch: (batch["age"] < 40) & (batch["city"] != "Rome"))
    alone = lf.pack(view.to_pandas(), label="bought", types={"city": "category"})
    for methods in [(), ("bins", "codes"), ("woe", "woe")]:
        ours, theirs = (data.map(lf.Encoder(*methods).fit(it)).read() for it in (view, alone))
        np.testing.assert_equal(ours, theirs)


def test_windows_and_rows_can_be_encoded_in_either_order(data):
    rows = data.select("x", "categories", "y")[:200]
    encoder = lf.Encoder().fit(rows)
    first, last = rows.map(encoder).windows(5, horizon=1), rows.windows(5, horizon=1).map(encoder)
    np.testing.assert_equal(first.read(), last.read())
    assert last.fields["x"].shape == (5, 9)
    assert lf.Encoder().fit(rows.windows(5, horizon=1)).names == encoder.names


def test_sparse_rows_are_encoded_also_from_a_sparse_feed():
    matrix = pytest.importorskip("scipy.sparse").random(40, 6, 0.3, "csr", random_state=0)
    data = lf.pack({"x": matrix})
    (batch,) = data.map(lf.Encoder().fit(data)).batches(40, shuffle=False, sparse=True)
    close(batch["x"], preprocessing.scale(matrix.toarray()).clip(-6, 6))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"numbers": "zscale"}, 'Did you mean "zscore"'),
        ({"numbers": ("log", 3)}, "takes no number"),
        ({"numbers": ("bins", 1)}, "at least 2"),
        ({"columns": {"agee": "log"}}, 'Did you mean "age"'),
        ({"columns": {"bought": "onehot"}}, "no input"),
        ({"columns": {"city": "log"}}, 'no method for the category column "city"'),
        ({"columns": ["age"]}, "maps names to methods"),
        ({"numbers": "drop", "categories": "drop"}, "no numbers or categories"),
        ({"missing_flags": ["city"]}, "no scaled number"),
        ({"min_count": 0}, "min_count"),
        ({"clip": 0}, "clip"),
    ],
)
def test_bad_options_say_what_to_do(data, options, message):
    with pytest.raises(lf.InputError, match=message):
        lf.Encoder(**options).fit(data)


def test_data_that_cannot_be_learned_from_is_refused(data, frame):
    three, amounts = (lf.pack({"x": np.eye(3), "y": np.arange(3) / n}) for n in (1, 2))
    for attempt, message in [
        (lambda: lf.Encoder().fit(data[:0]), "no rows"),
        (lambda: lf.Encoder().fit(frame), "takes a Dataset"),
        (lambda: data.map(lf.Encoder()), "isn't fitted"),
        (lambda: lf.Encoder("woe").fit(three), "two classes"),
        (lambda: lf.Encoder("woe").fit(three[:1]), "two classes"),
        (lambda: lf.Encoder(balance=True).fit(amounts), "label of classes"),
        (lambda: three.map(lf.Encoder().fit(data)), '"age", which this data lacks'),
    ]:
        with pytest.raises(lf.InputError, match=message):
            attempt()


@pytest.mark.slow
def test_fitting_takes_little_memory_and_no_table_library(tmp_path, data):
    x = np.random.default_rng(0).random((400_000, 100), np.float32)
    lf.pack({"x": x, "y": np.arange(len(x)) % 2}, tmp_path / "large")
    code = "lf.Encoder(columns={'c1*': 'bins', 'c2*': 'woe'}).fit(lf.open(sys.argv[1]))"
    assert memory_added(code, tmp_path / "large") < x.nbytes / 2
    code = """
        import sys, leanfeed as lf
        data = lf.open(sys.argv[1])
        data.map(lf.Encoder(times="parts", columns={"age": "onehot"}).fit(data)).read()
        repr(data), data.describe()
        print({"pandas", "pyarrow"} & sys.modules.keys())
    """
    assert run_python(code, data._view.rows.stores[0].folder.location).strip() == "set()"


@pytest.mark.slow
@given(st.integers(0, 2**32), st.integers(0, 40), st.sampled_from(["float32", "float64"]))
def test_the_kernels_agree_with_numpy(seed, rows, dtype):
    from leanfeed._kernels.encoding import Bins, Put, Scale

    random = np.random.default_rng(seed)
    values = random.integers(-9, 9, (rows, 30)).astype(dtype)
    odd = random.random(values.shape) < 0.1
    values[odd] = random.choice([np.nan, np.inf, -np.inf], odd.sum())
    sources, targets = (np.sort(random.choice(30, 25, replace=False)) for _ in range(2))
    shift, factor, fill = random.normal(size=(3, 25))
    limit = random.choice([2, np.inf], 25)

    out, expected = np.zeros((2, rows, 30), np.float32)
    Scale(sources, targets, shift, factor, limit, fill)(values, out)
    scaled = ((values[:, sources] - shift) * factor).clip(-limit, limit)
    expected[:, targets] = np.where(np.isfinite(scaled), scaled, fill)
    np.testing.assert_array_equal(out, expected)

    edges = [np.unique(random.integers(-9, 9, random.integers(12))) for _ in sources]
    codes = Bins(sources, edges)(values)
    for found, column, some in zip(codes.T, values.T[sources], edges, strict=True):
        bins = np.where(np.isnan(column), 0, 1 + np.searchsorted(some, column, "right"))
        np.testing.assert_array_equal(found, bins)

    tables = random.integers(0, 30, (25, 6, 2))
    out, expected = np.zeros((2, rows, 30), np.int32)
    assert Put(range(25), list(tables))(codes, out) == -1
    for column, table in zip(codes.T, tables, strict=True):
        places, bits = table[column.clip(max=5)].T
        expected[np.arange(rows), places] = bits
    np.testing.assert_array_equal(out, expected)
    with pytest.raises(ValueError, match="don't fit"):
        Put(range(25), list(tables))(codes, out[:, :3].copy())
