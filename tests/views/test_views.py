import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stores import check, flat, numbered, steps, views

import leanfeed as lf

pytestmark = pytest.mark.filterwarnings("ignore:This feed repeats")


def people_file(path, cities=("Oslo", "Rome", "Lima"), answers=("no", "yes"), rows=3000):
    lines = [
        f"{row},{row // 30},{cities[row % len(cities)]},{answers[row % 10 == 0]}"
        for row in range(rows)
    ]
    path.write_text("\n".join(["number,user,city,bought", *lines]))
    return lf.pack(path, path.with_suffix(".lf"), label="bought")


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    return people_file(tmp_path_factory.mktemp("people") / "people.csv")


def numbers(data):
    return data.select("number").read()["number"].astype(int)


@pytest.mark.slow
@given(views())
def test_views_compose_and_pickle_as_a_short_recipe(view):
    data, rows = view
    assert len(pickle.dumps(data)) < 6000
    assert (len(data), check(pickle.loads(pickle.dumps(data)).read()).tolist()) == (len(rows), rows)


@pytest.mark.slow
@given(
    st.sampled_from([(0.8, 0.2), (0.5, 0.3, 0.2), (0.01, 0.99), (1.0, 0.0), (1 / 3, 1 / 3, 1 / 3)]),
    st.sampled_from([{}, {"shuffle": False}, {"stratify": "y"}, {"group": "user"}]),
    st.integers(0, 99),
)
def test_a_split_is_a_partition_in_the_shares_asked_for(people, fractions, how, seed):
    sides = list(map(numbers, people.split(*fractions, seed=seed, **how)))
    assert sorted(np.concatenate(sides)) == list(range(3000))
    for side, again, share in zip(
        sides, people.split(*fractions, seed=seed, **how), fractions, strict=True
    ):
        assert (side == numbers(again)).all()
        assert abs(len(side) - 3000 * share) <= (60 if "group" in how else 4)
        if "stratify" in how:
            assert abs((side % 10 == 0).sum() - 300 * share) <= 2
        if "group" in how:
            assert len(side) == 30 * len(set(side // 30))
    if "shuffle" in how:
        assert np.concatenate(sides).tolist() == list(range(3000))


def test_a_random_split_follows_its_seed_and_no_period(people):
    one, other = (numbers(people.split(0.8, 0.2, seed=seed)[1]) for seed in (0, 1))
    assert len(one) == 600 and 80 < len(np.intersect1d(one, other)) < 160
    assert np.bincount(one % 5).min() > 90


@pytest.mark.parametrize(
    ("view", "message"),
    [
        (lambda data: data.split(0.8), "add up to 0.8"),
        (lambda data: data.split(80, 20), "between 0 and 1"),
        (lambda data: data.split(0.5, 0.5, stratify="x"), "several values"),
        (lambda data: data.select("cty"), 'Did you mean "city"'),
        (lambda data: data.where(lambda batch: batch["y"]), "one boolean a row"),
        (lambda data: data.map(lambda batch: batch["x"]).read(), "dict of arrays"),
        (lambda data: data.map(lambda batch: {"x": batch["x"][1:]}).read(), "keeps the rows"),
        (lambda data: lf.concat([data, data.select("x")]), "missing in dataset 1"),
        (lambda data: lf.concat([]), "one or more"),
        (lambda data: lf.mix([data, data], [1]), "1 weights"),
        (lambda data: lf.mix([data, data[:0]], [1, 1]), "no rows"),
    ],
)
def test_mistakes_are_explained(people, view, message):
    with pytest.raises(lf.InputError, match=message):
        view(people)


def test_where_takes_columns_by_name_and_categories_by_value(people):
    rome = people.where(lambda b: (b["city"] == "Rome") & (b["number"] < 9), ["city", "number"])
    assert numbers(rome).tolist() == [1, 4, 7]
    with pytest.warns(lf.DataWarning, match='No row has "Bern"'):
        assert len(people.where(lambda b: np.isin(b["city"], ["Oslo", "Lima", "Bern"]))) == 2000
    assert (
        len(people.where(lambda b: b["y"] != "no"))
        == len(people.where(lambda b: b["y"] == 1))
        == 300
    )
    with pytest.warns(lf.DataWarning, match='No row has "Bern"'):
        assert len(people.where(lambda b: b["city"] == "Bern")) == 0


def test_a_view_of_a_store_that_cannot_be_written_to_goes_in_the_cache(tmp_path, own_cache):
    data = people_file(tmp_path / "people.csv")
    (tmp_path / "people.lf" / "views").touch()  # in the way, even for root
    assert len(numbers(data.where(lambda batch: batch["number"] < 77))) == 77
    assert list(own_cache.glob("views/parts/*.npy"))


def test_fields_follow_select_and_map(people):
    assert people.fields["x"] == (np.float32, (2,), ("number", "user"))
    assert list(people.select("city", "y").fields.items()) == [
        ("city", (np.int32, (), ("city",))),
        ("y", (np.int64, (), ("bought",))),
    ]
    mapped = people.map(lambda batch: batch | {"twice": np.tile(batch["x"], 2)})
    assert (mapped.fields["twice"], mapped.classes) == ((np.float32, (4,), ()), ["no", "yes"])
    assert numbers(mapped[5:8]).tolist() == [5, 6, 7]


def test_random_maps_are_fixed_by_seed_epoch_step_and_rank():
    def noise(batch, random):
        return {"y": batch["y"] + 0 * random.random(len(batch["y"]))} | {
            f"n{len(batch)}": random.random(len(batch["y"]))
        }

    def draws(**options):
        feed = numbered(17).map(noise, random=True).batches(8, shuffle=False, **options)
        return [batch["n2"][0] for batch in feed]

    assert draws(threads=1) == draws(threads=3)
    others = draws() + draws(seed=1) + draws(epoch=1) + draws(rank=1, world_size=2)
    assert len(set(others)) == 12


def test_concat_unites_the_codes_of_stores_packed_apart(people, tmp_path):
    other = people_file(tmp_path / "other.csv", ("Bern", "Rome"), ("yes", "maybe"), rows=40)
    both = lf.concat([people[:30], other])
    assert both.classes == ["no", "yes", "maybe"]
    assert [len(both.where(lambda b, c=c: b["city"] == c)) for c in ("Rome", "Bern")] == [30, 20]
    assert np.bincount(both.read()["y"]).tolist() == [27, 39, 4]


def test_filtering_one_file_hard_keeps_the_ranks_even():
    data = numbered(2500)
    thinned = lf.concat([data[:2000].where(lambda b: b["y"] % 10 == 0), data[2000:]])
    feeds = [thinned.batches(64, shuffle=True, rank=rank, world_size=3) for rank in range(3)]
    ranks = list(map(steps, feeds))
    assert [len(it) for it in ranks + feeds] == [11] * 6
    assert sum(len(step) for rank in ranks for step in rank) == len(thinned) == 700


def test_a_mix_repeats_the_rare_evenly_and_goes_through_the_common():
    data = numbered(2500)
    feed = lf.mix([data[:30], data[30:]], [1, 3], rows=1000).batches(50, shuffle=True)
    epochs = [np.bincount(flat(feed), minlength=2500) for _ in range(4)]
    for counts in epochs:
        assert (counts[:30].sum(), set(counts[:30]), counts[30:].max()) == (250, {8, 9}, 1)
    assert sum(epochs).min() > 0
    in_order = lf.mix([data[:30], data[30:]], [1, 3])[:100].read()["y"]
    assert (in_order < 30).sum() == 25


@pytest.mark.parametrize("step", [0, 11, 25])
def test_a_mix_resumes_exactly(step):
    data = lf.mix([numbered(17), numbered(2500).map(dict)], [0.3, 0.7], rows=2500)
    whole, stopped, resumed = (data.batches(100, shuffle=True) for _ in range(3))
    expected, batches = steps(whole) + steps(whole), iter(stopped)
    for _ in range(step):
        next(batches)
    resumed.load_state_dict(stopped.state_dict())
    assert steps(resumed) == expected[step : 25 if step < 25 else 50]
