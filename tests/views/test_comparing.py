"""In `where`, `assign` and `map`, a column is its values."""

import datetime

import numpy as np
import pytest

import leanfeed as lf


def ids(data):
    return (data.read()["id"] - 100).tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keep", "rows"),
    [
        (lambda c: c["floor"] == 3, [2, 4]),
        (lambda c: c["floor"] == "3", [2, 4]),
        (lambda c: 3.0 == c["floor"], [2, 4]),  # noqa: SIM300
        (lambda c: c["floor"] != 3, [1, 3, 5]),
        (lambda c: c["floor"] > 2, [1, 2, 4]),
        (lambda c: c["floor"] * 2 >= 20, [1]),
        (lambda c: np.isin(c["floor"], [2, 10]), [1, 3]),
        (lambda c: np.isin(c["city"], {"Oslo", "Lima"}), [1, 3, 5]),
        (lambda c: c["city"] == c["other"], [2, 5]),
        (lambda c: c["city"] < "P", [1, 3, 5]),
        (lambda c: c["city"] == None, [4]),  # noqa: E711
        (lambda c: np.strings.startswith(c["city"], "O"), [1, 5]),
        (lambda c: c["sold"] == "yes", [1, 4]),
        (lambda c: c["y"] == "yes", [1, 4]),
        (lambda c: c["y"] == 1, [1, 4]),
        (lambda c: c["rent"] == 0.1, [2]),
        (lambda c: np.isin(c["rent"], [0.1, 700]), [2, 4]),
        (lambda c: c["built"] == "1999-01-31", [2, 5]),
        (lambda c: c["built"] >= "2001-01-01", [1, 3]),
        (lambda c: c["built"] < datetime.date(2000, 1, 1), [2, 5]),
        (lambda c: c["built"] < np.datetime64("2000"), [2, 5]),
        (lambda c: c["id"] == "103", [3]),
    ],
)
def test_columns_compare_as_their_values(flats, packed, keep, rows):
    assert ids(flats.where(keep)) == rows
    other_codes = packed(flats[::-1], types={"id": "int64", "floor": "category"})
    assert ids(lf.concat([other_codes[:0], flats]).where(keep)) == rows


@pytest.mark.parametrize(
    ("keep", "reason"),
    [
        (lambda c: c["city"] == 1, "holds words"),
        (lambda c: c["city"] > 1, "can't be used as numbers"),
        (lambda c: c["built"] > 5, "can't be compared"),
        (lambda c: c["rent"] == "high", "high"),
    ],
)
def test_a_comparison_that_means_nothing_is_refused(flats, keep, reason):
    with pytest.raises(lf.InputError, match=reason):
        flats.where(keep)


@pytest.mark.parametrize(
    ("name", "value"), [("city", "oslo"), ("floor", 7), ("built", "1990-01-01")]
)
def test_a_value_that_no_row_has_is_reported(flats, name, value):
    with pytest.warns(lf.DataWarning, match=f'No row has "{value}" in the column "{name}"'):
        assert not len(flats.where(lambda c: c[name] == value))


def test_a_hashed_column_is_tested_for_words_and_has_no_order(packed):
    data = packed("user,id\nann,101\nbob,102\nann,103\n", hash=1000, types={"id": "int64"})
    assert ids(data.where(lambda c: c["user"] == "ann")) == [1, 3]
    assert ids(data.where(lambda c: np.isin(c["user"], ["bob"]))) == [2]
    with pytest.raises(lf.InputError, match="only the hashes"):
        data.where(lambda c: c["user"] < "b")
    with pytest.raises(lf.InputError, match="no order"):
        data.sort("user")


def test_a_value_is_read_as_the_file_spelt_it(packed):
    data = packed("id;rent;day\n101;1,5;31.01.2020\n102;2,5;01.02.2020\n", types={"id": "int64"})
    assert ids(data.where(lambda c: c["rent"] == "2,5")) == [2]
    assert ids(data.where(lambda c: c["day"] == "01.02.2020")) == [2]
    assert ids(data.where(lambda c: c["day"] == "2020-01-31")) == [1]


def test_in_a_map_codes_stay_codes_but_equal_their_words(flats):
    marked = flats.select("city").map(lambda b: b | {"is": b["city"] == "Oslo"}).read()
    assert marked["is"].tolist() == [True, False, False, False, True]
    assert type(marked["city"]) is np.ndarray and marked["city"].tolist() == [1, 2, 3, 0, 1]
    inside = flats.map(lambda b: {"is": b["categories"][:, 1] == "Rome"})
    assert inside.read()["is"].tolist() == [False, True, False, False, False]
    with pytest.raises(lf.InputError, match="can't be compared with words"):
        flats.map(lambda b: {"is": b["categories"] == "Rome"}).read()


def test_a_feature_called_y_is_never_taken_for_the_label_in_silence(packed):
    data = packed("x,y,z,price\n1,5,0,30\n2,6,0,40\n", label="price")
    for call in (lambda: data.where(lambda c: c["y"] > 5), lambda: data.sort("y")):
        with pytest.raises(lf.InputError, match=r'"x\.y" for the column, and "price"'):
            call()
    with pytest.warns(lf.DataWarning, match="unclear"):
        assert data.select("y").read()["y"].tolist() == [30, 40]
    assert data.where(lambda c: c["x.y"] > 5).read()["y"].tolist() == [40]
    assert data.drop("x.y").fields["x"].columns == ("x", "z")
