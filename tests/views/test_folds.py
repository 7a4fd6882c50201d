"""Folds, and encoders that learn from the label inside them."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from loans import loans, pd

import leanfeed as lf

FRAME = loans(1000)[["late", "customer", "day", "town", "income"]].assign(id=range(1000))


@pytest.fixture(scope="module")
def data():
    return lf.pack(FRAME, label="late", types={"id": "int64"})


def rows_of(view):
    return FRAME.loc[view.select("id").read()["id"]]


@pytest.mark.slow
@settings(max_examples=20)
@given(
    st.integers(2, 6),
    st.sampled_from([None, "y", "town"]),
    st.sampled_from([None, "customer"]),
    st.integers(0, 9),
    st.sampled_from([lambda it: it, lambda it: it.sort("late"), lambda it: it[::-2]]),
)
def test_each_row_is_validated_once_and_never_trained_on_then(data, k, stratify, group, seed, view):
    data = view(data)
    whole = rows_of(data)
    folds = pickle.loads(pickle.dumps(data.folds(k, stratify=stratify, group=group, seed=seed)))
    sides = [(rows_of(train), rows_of(valid)) for train, valid in folds]
    assert sorted(pd.concat([valid for _, valid in sides]).index) == sorted(whole.index)
    for train, valid in sides:
        assert sorted([*train.index, *valid.index]) == sorted(whole.index)
        assert len(valid) == pytest.approx(len(whole) / k, abs=12)
        assert not group or {*train[group]}.isdisjoint(valid[group])
        if stratify:
            name = "late" if stratify == "y" else stratify
            assert (valid[name].value_counts() - whole[name].value_counts() / k).abs().max() < 5


def test_folds_in_time_train_on_the_past_and_leave_a_gap(data):
    sides = [tuple(map(rows_of, it)) for it in data.folds(3, time="day", gap="7d")]
    for train, valid in sides:
        start = valid["day"].min()
        assert {*train.index} == {*FRAME.index[FRAME["day"] < start - pd.Timedelta(days=7)]}
        assert {*valid.index} == {*FRAME.index[FRAME["day"].between(start, valid["day"].max())]}
        assert len(valid) == pytest.approx(250, abs=20)
    assert sides[-1][1]["day"].max() == FRAME["day"].max()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 1}, "at least 2"),
        ({"k": 3, "gap": "1d"}, "needs time="),
        ({"k": 3, "group": "late"}, "too few different values"),
        ({"k": 3, "time": "town"}, "neither times nor numbers"),
        ({"k": 3, "time": "day", "gap": "200d"}, "shorter gap"),
    ],
)
def test_folds_that_cannot_be_are_refused(data, options, message):
    with pytest.raises(lf.InputError, match=message):
        data.folds(**options)


def test_predictions_out_of_fold_go_back_on_their_rows(data):
    def ids(batch):
        return batch["id"]

    folds = data.folds(4, stratify="y")
    scored = lf.concat([valid.assign(score=lf.predict(ids, valid) / 2) for _, valid in folds])
    assert (scored.sort("id").to_pandas()["score"] == FRAME["id"] / 2).all()


@pytest.fixture(scope="module")
def noise():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": random.integers(0, 2000, 6000), "y": random.integers(0, 2, 6000)})
    return lf.pack(frame, label="y", types={"shop": "category"})


def auc_of_x(view):
    return lf.evaluate(lambda batch: batch["x"][:, 0], view).auc


@pytest.mark.parametrize("method", ["woe", "zscore", "target"])
@pytest.mark.filterwarnings("ignore::leanfeed.DataWarning")
def test_an_encoder_that_saw_the_labels_is_fitted_again_in_each_fold(noise, method):
    encoded = noise.map(lf.Encoder(categories=method).fit(noise))
    assert np.mean([auc_of_x(valid) for _, valid in encoded.folds(3)]) == pytest.approx(
        0.5, abs=0.025
    )


def test_thin_evidence_and_a_split_after_encoding_are_told(noise, tmp_path):
    with pytest.warns(lf.DataWarning, match="min_count"):
        encoded = noise.map(lf.Encoder(categories="woe").fit(noise))
    with pytest.warns(lf.DataWarning, match="label"):
        encoded.split(0.8, 0.2)
    with pytest.raises(lf.InputError, match="was then saved"):
        lf.pack(encoded, tmp_path / "saved").folds(3)


def test_target_never_shows_a_fitted_row_its_own_label(noise, tmp_path):
    encode = lf.Encoder(categories="target").fit(noise)
    encode.save(tmp_path / "encoder.json")
    fitted = noise.map(encode).read()["x"]
    assert auc_of_x(noise.map(encode)) == pytest.approx(0.5, abs=0.025)
    again = noise[::-1].map(lf.Encoder.load(tmp_path / "encoder.json"))
    assert (again.read()["x"] == fitted[::-1]).all()


def test_target_gives_new_rows_a_mean_drawn_toward_that_of_all():
    frame = pd.DataFrame({"shop": ["big"] * 500 + ["small"] * 2 + ["rest"] * 1498})
    frame["y"] = [1] * 502 + [0] * 1498
    encode = lf.Encoder(categories="target").fit(lf.pack(frame, label="y"))
    new = pd.DataFrame({"shop": ["big", "small", "never seen"]})
    big, small, unseen = encode.transform(new)["x"][:, 0]
    assert 1 >= big > 0.95 and 0.6 > small > unseen == pytest.approx(0.251)


def test_a_log_in_time_order_gives_each_series_its_windows_once_sorted():
    log = pd.DataFrame({"hour": np.arange(60) // 3, "meter": list("abc") * 20, "load": range(60)})
    data = lf.pack(log, label="load")
    with pytest.warns(lf.DataWarning, match="sort"):
        assert not len(data.windows(4, horizon=1, group="meter"))
    windows = data.sort("meter", "hour").windows(4, horizon=1, group="meter").read()
    assert len(windows["y"]) == 3 * 16
    assert (windows["y"].ravel() == windows["y_past"][:, -1] + 3).all()
