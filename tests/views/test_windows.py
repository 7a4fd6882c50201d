import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stores import length_of, numbered

import leanfeed as lf

pytestmark = pytest.mark.filterwarnings("ignore:No .* are consecutive")
ROWS = 40_000  # more than one piece of a scan
NUMBERS = np.arange(ROWS)
MINUTES = NUMBERS + NUMBERS // 97 * 5
GROUPS = NUMBERS // 1234


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    times = np.datetime64("2024-01-01", "us") + MINUTES * np.timedelta64(1, "m")
    source = {"x": np.c_[NUMBERS, -NUMBERS].astype("f4"), "y": NUMBERS, "at": times, "id": GROUPS}
    return lf.pack(source, tmp_path_factory.mktemp("series") / "store")


def sliding(rows, span, stride, continues):
    """The first row of every window, found one row at a time."""
    starts, run = [], []
    for row in rows:
        run = [*run[:1], row] if run and run[-1] == row - 1 and continues(row) else [row]
        if (into := row - run[0] - span + 1) >= 0 and into % stride == 0:
            starts.append(row - span + 1)
    return np.array(starts, int)


@pytest.mark.slow
@given(
    st.integers(1, 40),
    st.integers(0, 3),
    st.integers(3, 50),
    st.booleans(),
    st.booleans(),
    st.booleans(),
)
def test_windows_equal_a_sliding_reference(series, length, horizon, stride, group, gaps, thin):
    data, rows = series[5:], NUMBERS[5:]
    if thin:
        data, rows = data.where(lambda batch: batch["y"] % 211 > 0), rows[rows % 211 > 0]
    options = {"group": "id"} if group else {}
    options |= {"time": "at", "max_gap": "5min"} if gaps else {}

    def continues(row):
        return not (group and row % 1234 == 0) and not (gaps and row % 97 == 0)

    starts = sliding(rows.tolist(), length + horizon, stride, continues)
    got = data.windows(length, horizon=horizon, stride=stride, **options).read()
    assert (got["x"][..., 0] == starts[:, None] + np.arange(length)).all()
    if horizon:
        assert (got["y"] == starts[:, None] + length + np.arange(horizon)).all()
    assert (got["y_past" if horizon else "y"] == got["x"][..., 0]).all()


@pytest.mark.parametrize(("rows", "length"), [(2500, 9), (17, 17), (101, 60)])
def test_none_is_lost_at_the_edge_of_a_part(rows, length):
    windows = numbered(rows, 3, True).map(lambda b: b | {"x": b["x"] * 2}).windows(length)
    starts = []
    for batch in windows.batches(32, shuffle=True, row_numbers=True):
        inside = batch["row"][:, None] + np.arange(length)
        assert (batch["x"] == 2 * inside[..., None]).all()
        assert (batch["s_mask"].sum(axis=2) == length_of(inside)).all()
        assert (batch["s"] == inside[..., None] * batch["s_mask"]).all()
        starts += batch["row"].tolist()
    assert sorted(starts) == list(range(rows - length + 1))


def test_a_target_column_keeps_its_past_among_the_inputs(tmp_path):
    (tmp_path / "a.csv").write_text("wind,load\n" + "".join(f"{i}.5,{i * 10}\n" for i in range(9)))
    windows = lf.pack(tmp_path / "a.csv", tmp_path / "s").windows(3, horizon=2, target="load")
    first = windows[:1].read()
    assert (first["x"][0, :, 1].tolist(), first["y"].tolist()) == ([0, 10, 20], [[30, 40]])
    assert {name: field.shape for name, field in windows.fields.items()} == {"x": (3, 2), "y": (2,)}


def test_a_random_split_of_overlapping_windows_is_refused(series):
    with pytest.raises(lf.InputError, match="shuffle=False"):
        series.windows(4).split(0.8, 0.2)
    assert sum(map(len, series.windows(4).split(0.8, 0.2, shuffle=False))) == ROWS - 3
    assert [len(side) for side in series.windows(4, stride=4).split(0.8, 0.2)] == [8000, 2000]
    train, valid = series.windows(4, group="id").split(0.8, 0.2, group="id")
    assert not set(train.read()["id"].ravel()) & set(valid.read()["id"].ravel())


def test_time_that_goes_back_is_reported(tmp_path):
    data = lf.pack({"t": np.array([1, 2, 3, 1, 2, 3])}, tmp_path / "store")
    with pytest.warns(lf.DataWarning, match="goes back"):
        assert len(data.windows(2, time="t")) == 4
