"""Random trees of views, over stores whose codes differ, held against plain lists."""

import functools
import pickle
import tempfile
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest
from stores import numbered

import leanfeed as lf
from leanfeed._views.replaying import prepared_like

pytestmark = pytest.mark.filterwarnings("ignore::leanfeed.DataWarning")

CITIES = ["Oslo", "Rome", "Lima", "Bern", "Åre", None]
FLOORS = ["10", "2", "3", "-1", None]
LABELS = ["no", "yes", "maybe"]
_folder = tempfile.TemporaryDirectory()


class Twin(NamedTuple):
    """A dataset, and its first epoch as dicts of plain values, with None for what is missing."""

    data: lf.Dataset
    rows: list
    rotates: bool = False  # whether later epochs may have other rows

    @property
    def names(self):
        return pa.RecordBatchReader.from_stream(self.data).schema.names


@functools.cache
def stored(number):
    random = Random(number)
    cities = random.sample(CITIES, 4)
    labels = random.sample(LABELS, 2)
    rows = [
        {
            "id": 2**60 + 100 * number + row,
            "a": float(random.randrange(5)),
            "b": random.choice([None, -1.5, 0.0, 8.0]),
            "city": random.choice(cities),
            "floor": random.choice(FLOORS),
            "steps": [row] * (1 + row % 3),
            "sold": random.choice(labels),
        }
        for row in range(23 + number)
    ]
    types = {"id": "int64", "floor": "category", "city": "category"}
    path = Path(_folder.name, str(number))
    return Twin(lf.pack(pa.Table.from_pylist(rows), path, label="sold", types=types), rows)


def sliced(random, twin):
    some = slice(random.choice([None, 1, 3]), random.choice([None, -2]), random.choice([1, 1, 2]))
    some = slice(None, None, -1) if random.random() < 0.2 else some
    return twin._replace(data=twin.data[some], rows=twin.rows[some])


def listed(random, twin):
    places = [random.randrange(-len(twin.rows), len(twin.rows)) for _ in twin.rows]
    return Twin(twin.data[places], [twin.rows[place] for place in places])


def split(random, twin):
    options = {"seed": random.randrange(9), "shuffle": random.choice([True, False, "full"])}
    side = random.randrange(2)
    places = numbered(len(twin.rows)).split(0.6, 0.4, **options)[side].read()["y"]
    data = twin.data.split(0.6, 0.4, **options)[side]
    return twin._replace(data=data, rows=[twin.rows[place] for place in places])


def filtered(random, twin):
    conditions = {
        "city": (lambda c: c["city"] != "Oslo", lambda row: row["city"] != "Oslo"),
        "floor": (lambda c: c["floor"] > 2, lambda row: int(row["floor"] or 0) > 2),
        "sold": (lambda c: c["sold"] != "no", lambda row: row["sold"] != "no"),
        "a": (lambda c: c["a"] >= 1, lambda row: row["a"] >= 1),
    }
    ours, plain = conditions[random.choice([it for it in conditions if it in twin.names])]
    return twin._replace(data=twin.data.where(ours), rows=list(filter(plain, twin.rows)))


def in_order(random, twin):
    names = random.sample([name for name in twin.names if name != "steps"], 2)

    def key(row):
        values = (int(row[n]) if n == "floor" and row[n] else row[n] for n in names)
        return [(1,) if value is None else (0, value) for value in values]

    return Twin(twin.data.sort(*names), sorted(twin.rows, key=key))


def doubled(batch):
    return batch | {"x": batch["x"] * 2}


def mapped(random, twin):
    numbers = twin.data.fields["x"].columns
    rows = [row | {n: row[n] and row[n] * 2 for n in numbers} for row in twin.rows]
    return twin._replace(data=twin.data.map(doubled), rows=rows)


def computed(random, twin):
    name = random.choice(["a", "c"])
    rows = [row | {name: row["a"] + 1} for row in twin.rows]
    return twin._replace(data=twin.data.assign(**{name: lambda c: c["a"] + 1}), rows=rows)


def worded(random, twin):
    rows = [row | {"size": "big" if row["a"] > 2 else "small"} for row in twin.rows]
    data = twin.data.assign(size=lambda c: np.where(c["a"] > 2, "big", "small"))
    return twin._replace(data=data, rows=rows)


def attached(random, twin):
    if twin.rotates:
        return twin
    name, kind = random.choice([("d", float), ("tag", "t{}".format)])
    rows = [row | {name: kind(row["id"] % 7)} for row in twin.rows]
    return Twin(twin.data.assign(**{name: [row[name] for row in rows]}), rows)


def without(twin, names):
    rows = [{name: row[name] for name in row if name not in names} for row in twin.rows]
    return twin._replace(data=twin.data.drop(*names) if names else twin.data, rows=rows)


def dropped(random, twin):
    return without(twin, {random.choice(["b", "city", "steps", "c"])} & {*twin.names})


def saved(random, twin):
    return Twin(lf.pack(twin.data, tempfile.mkdtemp(dir=_folder.name)), twin.rows)


def pickled(random, twin):
    return twin._replace(data=pickle.loads(pickle.dumps(twin.data)))


def joined(random, twins):
    shared = set.intersection(*({*twin.names} for twin in twins))
    twins = [without(twin, {*twin.names} - shared) for twin in twins]
    datasets = [twin.data for twin in twins]
    if random.random() < 0.6:
        rows = [row for twin in twins for row in twin.rows]
        return Twin(lf.concat(datasets), rows, any(twin.rotates for twin in twins))
    marked = [
        numbered(len(twin.rows)).map(lambda b, n=n: b | {"side": np.full(len(b["y"]), n)})
        for n, twin in enumerate(twins)
    ]
    drawn = lf.mix(marked, [1, 3], seed=4).read()
    rows = [twins[side].rows[row] for side, row in zip(drawn["side"], drawn["y"], strict=True)]
    return Twin(lf.mix(datasets, [1, 3], seed=4), rows, rotates=True)


CHOOSING = [sliced, listed, split, filtered, in_order, pickled]
PREPARING = [mapped, computed, worded, dropped]


def tree(random, depth):
    if depth == 0:
        return stored(random.randrange(3))
    if random.random() < 0.25:
        return joined(random, [tree(random, depth - 1), tree(random, random.randrange(depth))])
    below = tree(random, depth - 1)
    twin = random.choice([*CHOOSING, *PREPARING, attached, saved])(random, below)
    return twin if twin.rows else below


def table(data):
    return pa.RecordBatchReader.from_stream(data).read_all().to_pylist()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(120))
def test_a_tree_of_views_gives_the_rows_that_lists_give(seed):
    random = Random(seed)
    data, rows, _ = tree(random, random.randint(2, 6))
    assert table(data) == rows

    # Codes mean the same in every row, whichever store it lies in.
    whole = data.read()
    assert [data.classes[code] for code in whole["y"]] == [row["sold"] for row in rows]
    for index, name in enumerate(data.fields["categories"].columns):
        words = [row[name] for row in rows]
        pairs = {*zip(whole["categories"][:, index], words, strict=True)}
        assert len(pairs) == len({*words}) == len({code for code, _ in pairs})
    numbers = [[row[name] for name in data.fields["x"].columns] for row in rows]
    np.testing.assert_array_equal(whole["x"], np.array(numbers, float))

    for place, row in enumerate(data):
        np.testing.assert_equal(data[place], row)
        np.testing.assert_equal(row["x"], whole["x"][place])
        assert list(row.get("steps", ())) == rows[place].get("steps", [])

    fed = []
    for rank in range(2):
        for batch in data.batches(6, shuffle=True, seed=seed, rank=rank, world_size=2):
            real = batch["weight"] > 0
            fed += zip(batch["id"][real], batch["y"][real], batch["x"][real, 0], strict=True)
    expected = zip(whole["id"], whole["y"], whole["x"][:, 0], strict=True)
    assert sorted(map(str, fed)) == sorted(map(str, expected))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_new_rows_are_prepared_as_a_tree_prepared_its_own(seed):
    random = Random(seed)
    sides = [stored(0), stored(1)]
    for _ in range(random.randint(1, 5)):
        change = random.choice(CHOOSING + PREPARING)
        state = random.random()
        changed = [change(Random(state), side) for side in sides]
        sides = changed if all(side.rows for side in changed) else sides
        if len(sides) == 2 and random.random() < 0.4:
            sides = [joined(random, sides)]
    train = sides[0] if len(sides) == 1 else joined(random, sides)

    trained = {row["id"]: row for row in train.data}
    new = lf.Dataset(prepared_like(stored(1).data._view, train.data._view))
    for row in new:
        np.testing.assert_equal(row, trained.get(row["id"], row))
    assert new.fields == train.data.fields


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_windows_of_a_tree_are_runs_of_its_rows(seed):
    random = Random(seed)
    data, rows, _ = in_order(random, without(twin := tree(random, 3), {"steps"} & {*twin.names}))
    windows = data.windows(2, horizon=1)
    assert len(windows) == max(len(rows) - 2, 0)
    for start, window in enumerate(windows):
        assert window["id"].tolist() == [row["id"] for row in rows[start : start + 2]]
        assert windows.classes[window["y"][0]] == rows[start + 2]["sold"]
