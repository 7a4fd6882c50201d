"""`pack` of a view."""

import numpy as np
import pytest
from stores import flat, numbered
from support import memory_added

import leanfeed as lf


def assert_alike(saved, view):
    assert saved.fields == view.fields and saved.classes == view.classes
    np.testing.assert_equal(saved.read(), view.read())


@pytest.mark.parametrize(
    "view_of",
    [
        lambda data: data[1:],
        lambda data: data[:0],
        lambda data: data.select("city", "y"),
        lambda data: data.assign(weight=0.5, big=lambda c: c["floor"] > 2).drop("other"),
        lambda data: data.map(lf.Encoder().fit(data)),
        lambda data: data.map(lambda b: b | {"word": np.array(["é"] * len(b["y"]), object)}),
        lambda data: data.windows(2, horizon=1),
        lambda data: lf.concat([data.sort("city"), data]),
    ],
)
def test_a_saved_view_gives_the_same_batches(flats, packed, view_of):
    view = view_of(flats)
    saved = packed(view)
    assert_alike(saved, view)
    assert saved.to_pandas().equals(view.to_pandas())
    assert saved.describe().to_dict() == view.describe().to_dict()


def test_tokens_keep_their_vocabulary_also_after_a_map(packed):
    data = packed({"text": ["a dog runs", "a cat"], "y": ["no", "yes"]}, tokenize={"text": "words"})
    cut = data.map(lambda b: b | {"text": b["text"][:, 1:], "text_mask": b["text_mask"][:, 1:]})
    saved = packed(cut)
    assert_alike(saved, cut)
    assert [saved.vocabulary("text").decode(row["text"]) for row in saved] == ["dog runs", "cat"]


def test_more_of_the_source_is_packed_like_a_saved_view_or_added_to_it(flats, packed, tmp_path):
    lf.pack(flats.drop("other", "built")[:2], tmp_path / "saved")
    (tmp_path / "more.csv").write_text(
        "id,floor,city,other,rent,built,sold\n106,1,Rome,Oslo,5,2000-01-01,yes\n"
    )
    like = lf.pack(tmp_path / "more.csv", like=tmp_path / "saved")
    grown = lf.pack(tmp_path / "more.csv", tmp_path / "saved", append=True)
    assert grown.to_pandas()["city"].tolist() == ["Oslo", "Rome", "Rome"]
    np.testing.assert_equal(like[0], grown[2])


def test_a_view_is_appended_in_the_stores_codes(flats, packed, tmp_path):
    other = packed("n,city,sold\n1,Rome,yes\n2,Pisa,soon\n", label="sold")
    first = packed("n,city,sold\n0,Oslo,no\n", label="sold")
    grown = lf.pack(other.assign(n=lambda c: -c["n"]), tmp_path / "store2", append=True)
    assert grown.to_pandas().values.tolist() == [
        [0, "Oslo", "no"],
        [-1, "Rome", "yes"],
        [-2, "Pisa", "soon"],
    ]
    assert grown.classes[0] == "no" and len(first.read()["y"]) == 1


def test_the_same_recipe_is_saved_once_and_another_is_refused(flats, tmp_path):
    def view(factor):
        return flats.assign(big=lambda c: c["rent"] * factor)[1:]

    lf.pack(view(2), tmp_path / "saved")
    written = (tmp_path / "saved/manifest.json").stat().st_mtime_ns
    assert_alike(lf.pack(view(2), tmp_path / "saved"), view(2))
    assert (tmp_path / "saved/manifest.json").stat().st_mtime_ns == written
    with pytest.raises(lf.StoreError, match="overwrite=True"):
        lf.pack(view(3), tmp_path / "saved")
    assert_alike(lf.pack(view(3), tmp_path / "saved", overwrite=True), view(3))


def test_a_view_can_replace_its_own_store(flats, tmp_path):
    expected = flats.sort("rent").read()
    saved = lf.pack(flats.sort("rent"), tmp_path / "store0", overwrite=True)
    np.testing.assert_equal(saved.read(), expected)


def test_with_options_a_view_keeps_its_label(flats, packed):
    saved = packed(flats.drop("id"), exclude=["other"], types={"floor": "number"})
    assert saved.fields["x"].columns == ("floor", "rent")
    assert saved.fields["y"].columns == ("sold",) and saved.classes == ["no", "yes"]


def test_a_feed_gives_its_rows_or_is_refused():
    data = numbered(101, 3, True)
    assert flat(lf.pack(data.batches(10, shuffle=False)).batches(50, shuffle=False)) == [
        *range(101)
    ]
    for options in ({"shuffle": True}, {"drop_last": True}, {"rank": 0, "world_size": 2}):
        with pytest.raises(lf.InputError, match="gives batches"):
            lf.pack(data.batches(10, **{"shuffle": False} | options))
    with pytest.raises(lf.InputError, match="gives batches"):
        lf.pack(iter(data.batches(10, shuffle=False)))


@pytest.mark.slow
def test_saving_keeps_the_least_budget_that_it_accepts(packed, tmp_path):
    data = packed({"x": np.ones((400_000, 128), np.float32), "y": np.arange(400_000)})
    view = "lf.open(sys.argv[1])[::-1].assign(n=lambda c: c['y'] * 2.0)"
    with pytest.raises(lf.BudgetError) as refusal:
        lf.pack(data[::-1].assign(n=lambda c: c["y"] * 2.0), tmp_path / "saved", memory="1MB")
    least = refusal.value.needed
    assert least < 400_000 * 512 / 10
    code = f"lf.pack(view, sys.argv[2], memory={least})"
    added = memory_added(code, tmp_path / "store0", tmp_path / "saved", setup=f"view = {view}")
    assert 0 < added <= least
    assert lf.open(tmp_path / "saved")[0]["x"][-1] == 2 * 399_999
