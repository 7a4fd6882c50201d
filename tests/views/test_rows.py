"""Rows by their numbers, and views by the thousand."""

import pickle

import numpy as np
import pytest
from stores import flat, length_of, numbered
from support import run_python

import leanfeed as lf


def test_a_row_has_no_padding_and_belongs_to_the_caller():
    data = numbered(101, 3, True)
    for place in (0, 7, -1, np.int64(50), np.array(9)):
        row = data[place]
        number = int(place) % 101
        assert list(row) == ["x", "y", "s"] and row["y"] == number
        assert row["s"].tolist() == [number] * length_of(number)
        row["x"][:] = -1
        assert data[place]["x"].tolist() == [number] * 3
    assert [len(row["s"]) for row in data] == [length_of(number) for number in range(101)]


@pytest.mark.parametrize(
    "rows", [[3, 5, 3], (9, -1), range(5, 0, -2), np.uint8([4, 2]), np.arange(17) % 2 == 0, []]
)
def test_a_list_or_a_mask_gives_a_view(rows):
    expected = np.arange(17)[np.array(rows, None if len(rows) else int)].tolist()
    assert flat(numbered(17)[rows].batches(2, shuffle=False)) == expected


def test_a_long_list_is_not_pickled():
    rows = np.random.default_rng(0).integers(2500, size=100_000)
    pickled = pickle.dumps(numbered(2500)[rows])
    assert len(pickled) < 5000
    assert (pickle.loads(pickled).read()["y"] == rows).all()


@pytest.mark.parametrize("rows", [17, -18, [0, 17], [-18], [True, False]])
def test_a_row_that_is_not_there_is_an_index_error(rows):
    with pytest.raises(IndexError, match="17"):
        numbered(17)[rows]


@pytest.mark.parametrize("rows", ["x", ["x"], 1.0, [[1]], None, (slice(2), 1)])
def test_anything_else_is_a_type_error(rows):
    with pytest.raises(TypeError, match="select"):
        numbered(17)[rows]


@pytest.mark.framework
@pytest.mark.parametrize("workers", [0, 2])
def test_a_data_loader_takes_a_dataset_as_it_is(flats, workers):
    torch = pytest.importorskip("torch")
    data = flats.assign(n=lambda c: c["id"] - 100).drop("built").sort("city")
    loader = torch.utils.data.DataLoader(data, 2, sampler=[4, 0, 0], num_workers=workers)
    assert [batch["id"].tolist() for batch in loader] == [[104, 103], [103]]
    assert next(iter(loader))["x"][:, 1].tolist() == [4, 3]


@pytest.mark.parametrize(
    "deeper",
    [
        lambda data, n: lf.concat([data, numbered(2500)[n : n + 1]]),
        lambda data, n: lf.concat([data, numbered(2500)[n : n + 1]])[::-1][::-1].select("x", "y"),
    ],
)
@pytest.mark.slow
def test_a_thousand_concats_in_a_loop_leave_the_stack_alone(deeper):
    data = numbered(2500)[:1]
    for number in range(1, 1100):
        data = deeper(data, number)
    data = pickle.loads(pickle.dumps(data))
    feed = pickle.loads(pickle.dumps(data.batches(64, shuffle=True)))
    feed.load_state_dict(feed.state_dict())
    assert sorted(flat(feed)) == list(range(1100))
    assert data[1099]["y"] == 1099 and "1,100 rows" in repr(data)
    assert len(lf.pack(data)) == 1100


@pytest.mark.slow
def test_a_thousand_views_hold_few_descriptors(packed, tmp_path):
    packed({"y": np.arange(300)})
    code = """
    import numpy, resource, sys, leanfeed as lf
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
    data = lf.open(sys.argv[1])
    pairs = [[n // 4, 296 + n % 4] for n in range(1000)]
    views = [data.where(lambda b: numpy.isin(b["y"], pair)) for pair in pairs]
    views += [lf.open(sys.argv[1])[n:] for n in range(250)]
    print(sum(view[0]["y"] + view.read()["y"][0] for view in views))
    print(len(lf.concat(views).read()["y"]))
    """
    total, rows = map(int, run_python(code, tmp_path / "store0").split())
    assert total == 2 * 5 * sum(range(250))
    assert rows == 2000 + sum(range(51, 301))
