"""`Dataset.xgboost` and `Dataset.lightgbm`, beside the same libraries on arrays."""

import gc

import numpy as np
import pytest
from loans import INPUTS, as_matrix, loans, packed
from support import memory_added

import leanfeed as lf
from leanfeed._files import scratch_folder

xgboost = pytest.importorskip("xgboost")
lightgbm = pytest.importorskip("lightgbm")

pytestmark = pytest.mark.framework
LIBRARIES = pytest.mark.parametrize("library", ["xgboost", "lightgbm"])


def boost(library, matrix, valid=None, rounds=8):
    """The booster, and its last loss on `valid`."""
    log = {}
    if library == "xgboost":
        evals = [(valid, "valid")] if valid else []
        params = {"objective": "binary:logistic", "nthread": 1}
        made = xgboost.train(params, matrix, rounds, evals=evals, evals_result=log, verbose_eval=0)
    else:
        params = {"objective": "binary", "verbose": -1, "num_threads": 1}
        sets = {"valid_sets": [valid], "valid_names": ["valid"]} if valid else {}
        made = lightgbm.train(
            params, matrix, rounds, callbacks=[lightgbm.record_evaluation(log)], **sets
        )
    return made, valid and next(iter(log["valid"].values()))[-1]


def least_for(make):
    with pytest.raises(lf.BudgetError) as refusal:
        make(memory=1)
    return refusal.value.needed


VIEWS = {
    "whole": lambda data: data,
    "split": lambda data: data.split(0.7, 0.3)[0],
    "sorted": lambda data: data.sort("town", "income"),
    "derived": lambda data: data.assign(twice=lambda c: 2 * c["income"]).drop("age*"),
    "joined": lambda data: lf.concat([packed(loans(300, 5)[::-1], weight="share"), data]),
    "mixed": lambda data: lf.mix([data[:500], data[500:]], [1, 1]),
}


@LIBRARIES
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.filterwarnings("ignore:.*mixture")
def test_any_view_gives_the_model_that_its_arrays_give(library, view):
    data = VIEWS[view](packed(loans(), weight="share"))
    X, y = as_matrix(data)
    weights = data.read()["weight"]
    ours = getattr(data, library)()
    if library == "xgboost":
        kinds = {"feature_types": ours.feature_types, "enable_categorical": True}
        theirs = xgboost.QuantileDMatrix(X, y, weight=weights, **kinds)
        expected = boost(library, theirs)[0].inplace_predict(X)
    else:
        theirs = lightgbm.Dataset(X, y, weight=weights, categorical_feature=[2, 3])
        expected = boost(library, theirs)[0].predict(X)
    assert (lf.predict(boost(library, ours)[0], data) == expected).all()


def test_columns_keep_their_names_and_categories_their_values():
    data = packed(loans())
    matrix = data.xgboost()
    assert matrix.feature_names == ["income", "age (years)", "town", "floor"]
    assert matrix.feature_types[2:] == ["c", "c"]
    booster, _ = boost("lightgbm", data.lightgbm())
    assert booster.feature_name() == ["income", "age__years_", "town", "floor"]
    assert booster.pandas_categorical[0] == list(data.vocabulary("town"))[1:]
    assert sorted(booster.pandas_categorical[1]) == [1, 2, 10]


@LIBRARIES
def test_a_saved_model_scores_other_codes_and_raw_rows_alike(library, tmp_path):
    data = packed(loans())
    boost(library, getattr(data, library)())[0].save_model(tmp_path / "model.json")
    kind = xgboost.Booster if library == "xgboost" else lightgbm.Booster
    booster = kind(model_file=str(tmp_path / "model.json"))
    new = loans(200, seed=3).sort_values("town", ascending=False)
    new.iloc[0, new.columns.get_loc("town")] = "Atlantis"
    expected = lf.predict(booster, lf.pack(new, like=data, columns=INPUTS))
    other = lf.pack(new[INPUTS[::-1]])  # where floors are numbers, and towns have other codes
    assert list(other.vocabulary("town")) != list(data.vocabulary("town"))
    assert (lf.predict(booster, other) == expected).all()
    assert (lf.predict(booster, new) == expected).all()
    assert (lf.predict(booster, new[INPUTS][:3].to_dict("records")) == expected[:3]).all()
    assert lf.predict(booster, new[:1].assign(town=None)) == expected[0]
    with pytest.raises(lf.InputError, match='"town"'):
        lf.predict(booster, other.drop("town"))


@LIBRARIES
def test_a_validation_matrix_takes_its_references_codes_and_classes(library):
    train = getattr(packed(loans()), library)()
    new = loans(500, seed=1).query("town != 'Åre'").sort_values("town")
    valid = packed(new)
    booster, loss = boost(library, train, getattr(valid, library)(reference=train))
    assert loss == pytest.approx(lf.evaluate(booster, valid).log_loss, rel=1e-5)
    late = packed(new.query("late == 'yes'"))  # whose only class has the code 0
    assert (getattr(late, library)(reference=train).get_label() == 1).all()


@LIBRARIES
def test_queries_are_groups_and_no_input(library):
    data = packed(loans(), extra=["customer"])
    with pytest.raises(lf.InputError, match=r'sort\("customer"\)'):
        getattr(data, library)(group="customer")
    matrix = getattr(data.sort("customer"), library)(group="customer")
    assert list(matrix.get_group()) == list(loans()["customer"].value_counts().sort_index())
    assert len(matrix.feature_names if library == "xgboost" else matrix.feature_name) == 4


@LIBRARIES
def test_missing_labels_and_unused_text_are_told(library):
    frame = loans(100).assign(note="free text")
    with pytest.warns(lf.DataWarning, match='doesn\'t get column "note"'):
        getattr(packed(frame, extra=["note"], types={"note": "text"}), library)()
    gaps = packed(frame, "amount").assign(y=np.where(np.arange(100) < 3, np.nan, 1.5))
    with pytest.raises(lf.InputError, match="3 labels are missing"):
        getattr(gaps, library)()


def test_pages_go_to_disk_when_they_must_and_are_removed():
    data = lf.concat([packed(loans(20_000))] * 10)
    before = set(scratch_folder().iterdir())
    paged = data.xgboost(memory=least_for(data.xgboost))
    assert isinstance(paged, xgboost.ExtMemQuantileDMatrix)
    on_disk = lf.predict(boost("xgboost", paged)[0], data[:500])
    assert set(scratch_folder().iterdir()) > before
    del paged
    gc.collect()
    assert set(scratch_folder().iterdir()) == before
    assert (on_disk == lf.predict(boost("xgboost", data.xgboost())[0], data[:500])).all()


@LIBRARIES
@pytest.mark.parametrize(("rows", "width"), [(1_500_000, 20), (200_000, 150)])
def test_building_and_boosting_stay_within_the_least_budget(library, rows, width, tmp_path):
    random = np.random.default_rng(0)
    x = random.random((rows // 10, width), "f4")
    lf.pack({"x": np.where(x < 0.05, np.nan, x), "y": x[:, 0] > x[:, 1]}, tmp_path / "data")
    setup = f"""
        import warnings, {library} as library
        warnings.simplefilter("ignore")
        data = lf.concat([lf.open(sys.argv[1])] * 10)
    """
    code = f"""
        try:
            data.{library}(memory=1)
        except lf.BudgetError as error:
            open(sys.argv[1] + ".least", "w").write(str(error.needed))
            library.train({{"verbosity": 0}}, data.{library}(memory=error.needed), 3)
    """
    added = memory_added(code, tmp_path / "data", setup=setup)
    least = int((tmp_path / "data.least").read_text())
    assert least / 4 < added <= least


def test_trees_that_keep_a_large_category_are_given_room_or_reported(tmp_path):
    random = np.random.default_rng(0)
    shops = random.integers(0, 4000, 100_000)
    columns = {f"n{n}": random.random(len(shops)) for n in range(4)}
    label = sum(columns.values()) + random.random(4000)[shops] / 4 > 2.1
    table = columns | {"shop": shops, "y": label}
    data = lf.pack(table, tmp_path / "data", label="y", types={"shop": "category"})
    least = least_for(data.xgboost)
    with pytest.warns(
        lf.DataWarning, match=r'4,000 values of "shop".* 100 rounds may take 8\d\.\d MB'
    ):
        data.xgboost(memory=least)
    enough = least + 90_000_000
    code = f"xgboost.train({{}}, lf.open(sys.argv[1]).xgboost(memory={enough}), 100)"
    setup = "import warnings, xgboost; warnings.simplefilter('error', lf.DataWarning)"
    assert memory_added(code, tmp_path / "data", setup=setup) <= enough
