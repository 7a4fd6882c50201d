"""`predict` prepares new rows as the training rows were, through any view."""

import csv

import numpy as np
import pytest

import leanfeed as lf

pytestmark = pytest.mark.framework


def table(cities, first=0):
    rows = (f"{first + n},{n % 5},{city},{n % 2}\n" for n, city in enumerate(cities * 4))
    return "id,n,city,sold\n" + "".join(rows)


@pytest.fixture
def months(packed):
    options = {"label": "sold", "types": {"id": "int64"}}
    return [
        packed(table(["Oslo", "Rome"]), **options),
        packed(table(["Lima", "Oslo"], 8), **options),
    ]


def fitted(train):
    torch = pytest.importorskip("torch")
    return lf.fit(
        lambda: torch.nn.Linear(1, 1),
        train,
        loss=lambda model, batch: model.weight.sum() * 0 * batch["weight"],
        optimizer=lambda parameters: torch.optim.SGD(parameters, 0.1),
        epochs=1,
        batch_size=4,
        progress=False,
    )


def seen(result, data, field="x", **options):
    """What the model gets."""
    return lf.predict(result, data, forward=lambda model, batch: batch[field], **options)


def test_new_rows_go_through_what_every_training_row_did(months):
    both = lf.concat(months).assign(big=lambda c: c["n"] > 2).drop("id")
    encoder = lf.Encoder().fit(both)
    sides = [month.assign(big=lambda c: c["n"] > 2).drop("id").map(encoder) for month in months]
    expected = both.map(encoder).read()["x"][8:]
    for train in (lf.concat(sides), lf.mix(sides, [1, 1]).sort("y")):
        result = fitted(train.map(lambda b, random: b | {"x": b["x"] + 9}, random=True))
        np.testing.assert_array_equal(seen(result, months[1]), expected)
        np.testing.assert_array_equal(seen(result, sides[1]), expected)
        np.testing.assert_array_equal(seen(result, months[1].drop("sold")), expected)


def test_new_rows_get_the_codes_of_training(months):
    codes = seen(fitted(lf.concat(months)), months[1][:2], "categories")
    assert codes.tolist() == [[3], [1]]


def test_windows_are_prepared_row_by_row_and_never_made_in_silence(months):
    encoder = lf.Encoder().fit(months[0])
    result = fitted(months[0].map(encoder).windows(3, horizon=1))
    expected = months[1].map(encoder).windows(3, horizon=1).read()["x"]
    np.testing.assert_array_equal(seen(result, months[1].windows(3, horizon=1)), expected)
    with pytest.raises(lf.InputError, match=r"Predict on data\.windows\(3, horizon=1\)"):
        seen(result, months[1])


def test_what_cannot_be_repeated_is_refused(months, packed):
    doubled = months[0].map(lambda b: b | {"x": b["x"] * 2})
    with pytest.raises(lf.InputError, match="prepared in different ways"):
        seen(fitted(lf.concat([doubled, months[1]])), months[1])
    result = fitted(packed(doubled))
    with pytest.raises(lf.InputError, match="saved after map"):
        seen(result, months[1])
    np.testing.assert_array_equal(seen(result, doubled), doubled.read()["x"])
    with pytest.raises(lf.InputError, match='"score"'):
        seen(fitted(months[0].assign(score=np.arange(8))), months[1])


def test_ids_are_the_rows_own(months, tmp_path):
    encoder = lf.Encoder().fit(months[0].drop("id"))
    new = lf.concat([month.drop("id").map(encoder) for month in months[::-1]])[::7]
    result = fitted(months[0].drop("id").map(encoder))
    seen(result, new, "y", path=tmp_path / "out.csv", ids=["id", "city"])
    with open(tmp_path / "out.csv") as file:
        rows = [(row["id"], row["city"]) for row in csv.DictReader(file)]
    assert rows == [("8", "Lima"), ("15", "Oslo"), ("6", "Oslo")]
