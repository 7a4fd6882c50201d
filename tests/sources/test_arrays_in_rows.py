"""Lists of numbers stay the numbers that they were, through gaps, empty shards and any depth."""

import json
from collections import deque

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from packed import pack, pack_text
from support import memory_added

import leanfeed as lf

pytestmark = pytest.mark.filterwarnings("ignore::leanfeed.DataWarning")

BIG = 2**60 + 1


def parquet(values, folder):
    pq.write_table(pa.table({"v": values}), folder / "rows.parquet")
    return folder / "rows.parquet"


def json_lines(values, folder):
    (folder / "rows.jsonl").write_text("".join(json.dumps({"v": it}) + "\n" for it in values))
    return folder / "rows.jsonl"


SOURCES = {
    "parquet": parquet,
    "jsonl": json_lines,
    "pandas": lambda values, folder: pd.DataFrame({"v": values}),
    "polars": lambda values, folder: pytest.importorskip("polars").DataFrame({"v": values}),
    "lists": lambda values, folder: {"v": values},
    "rows": lambda values, folder: ({"v": it} for it in values),
    "a slice": lambda values, folder: pa.table({"v": values[-1:] + values}).slice(1),
}


@pytest.fixture(params=SOURCES)
def source_of(request, tmp_path):
    return lambda values: SOURCES[request.param](values, tmp_path)


def exported(data):
    return pa.table(data)["v"].to_pylist()


def test_boxes(source_of):
    boxes = [[[0.5, 1, 2, 3]], [], [[4, 5, 6, 7], [8, 9, 10, 11]]]
    boxes = [[list(map(float, box)) for box in row] for row in boxes]
    data = lf.pack(source_of(boxes))
    assert data.fields["v"].shape == (None, 4)
    assert data.read()["v_mask"].tolist() == [[True, False], [False, False], [True, True]]
    assert exported(data) == boxes


def test_inner_lists_of_any_length(source_of):
    polygons = [[[BIG, 2], [3]], None, [[], [4, 5, 6], None], [], [[7, None]]]
    data = lf.pack(source_of(polygons))
    assert exported(data) == polygons
    batch = data[:3].read()
    assert batch["v"][0].tolist() == [[BIG, 2, 0], [3, 0, 0], [0, 0, 0]]
    assert batch["v_mask"].sum(axis=2).tolist() == [[2, 1, 0], [0, 0, 0], [0, 3, 0]]


def test_one_null_rounds_no_id(source_of, tmp_path):
    ids = [[BIG, BIG + 1], [7, None], [None], [8]]
    packed = pack(source_of(ids), tmp_path / "store")
    assert packed["v"] == [[BIG, BIG + 1], [7, -(2**63)], [-(2**63)], [8]]
    assert '2 missing values in the arrays of column "v"' in packed.reports
    assert exported(lf.open(tmp_path / "store")) == ids


def test_one_missing_box_changes_no_type(source_of):
    data = lf.pack(source_of([[[1, 2], None], [[3, 4]]]))
    assert (data.fields["v"].shape, data.fields["v"].dtype) == ((None, 2), np.int64)
    assert exported(data) == [[[1, 2], [None, None]], [[3, 4]]]


@pytest.mark.parametrize("dtype", ["int32", "uint8", "float32"])
def test_one_missing_row_of_fixed_shape_changes_no_type(dtype):
    rows = [np.array([1, 2], dtype), None, np.array([3, 4], dtype)]
    fixed = pa.array([[1, 2], None, [3, 4]], pa.list_(pa.from_numpy_dtype(dtype), 2))
    for source in ({"v": rows}, pa.table({"v": fixed})):
        with pytest.warns(lf.DataWarning) if dtype != "float32" else np.errstate():
            values = lf.pack(source).read()["v"]
        gap = {"int32": -(2**31), "uint8": 0, "float32": np.nan}[dtype]
        assert values.dtype == dtype
        np.testing.assert_array_equal(values, [[1, 2], [gap, gap], [3, 4]])


EMPTY_SHARDS = {
    "empty lists": pa.array([[]] * 6000),
    "empty lists of floats": pa.array([[]] * 6000, pa.list_(pa.float64())),
    "nulls": pa.nulls(6000),
    "no rows": pa.array([], pa.float64()),
}


@pytest.mark.parametrize("shard", EMPTY_SHARDS)
@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize("rows", [[[BIG], [1, 2]], [[[BIG, 1]], [[1, 2], [3, 4]]]])
def test_an_empty_shard_changes_no_type(tmp_path, shard, place, rows):
    pq.write_table(pa.table({"v": EMPTY_SHARDS[shard]}), tmp_path / f"{place}.parquet")
    pq.write_table(pa.table({"v": rows}), tmp_path / f"{1 - place}.parquet")
    data = lf.pack(tmp_path / "*.parquet", tmp_path / "store")
    assert data.fields["v"].dtype == np.int64
    assert [row for row in exported(data) if row] == rows
    assert len(data) == len(rows) + len(EMPTY_SHARDS[shard])


def test_ids_beside_a_shard_of_floats_are_not_rounded_in_silence(tmp_path):
    pq.write_table(pa.table({"v": [[BIG]]}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"v": [[0.5]]}), tmp_path / "1.parquet")
    packed = pack(tmp_path / "*.parquet", tmp_path / "store")
    assert 'changes large numbers of column "v"' in packed.reports


@pytest.mark.slow
def test_a_late_row_with_longer_inner_lists(tmp_path):
    rows = [[[1, 2]]] * 30_000 + [[[0.5, 2, 3]]]
    pack_text(tmp_path, "".join(json.dumps({"v": row}) + "\n" for row in rows))
    assert exported(lf.open(tmp_path / "store")[-2:]) == rows[-2:]


def test_lists_of_unlike_depth_are_json():
    assert exported(lf.pack({"v": [[1], [[2]]]})) == ["[1]", "[[2]]"]


def test_a_store_of_json_takes_more_of_it(tmp_path):
    lf.pack({"v": [[[1], [2, 3]]]}, tmp_path / "store", types={"v": "json"})
    data = lf.pack({"v": [[[4, None]]]}, tmp_path / "store", append=True)
    assert exported(data) == ["[[1], [2, 3]]", "[[4, null]]"]


def test_spectrograms_keep_their_axes():
    rng = np.random.default_rng(0)
    sounds = [rng.random((80, length), np.float32) for length in rng.integers(5, 50, 40)]
    data = lf.pack({"mel": sounds, "y": np.arange(40)})
    assert (data.fields["mel"].shape, data.fields["mel"].dtype) == ((None, None), np.float32)
    for batch in data.batches(16, shuffle=True):
        for mel, mask, row in zip(batch["mel"], batch["mel_mask"], batch["y"], strict=True):
            assert np.array_equal(mel[mask].reshape(80, -1), sounds[row])


@pytest.mark.slow
def test_spectrograms_of_ten_times_the_budget(tmp_path):
    pack = """
    rows = ({"mel": np.ones((80, 900 + n % 200), np.float32)} for n in range(1000))
    lf.pack(rows, sys.argv[1], memory="32MB")
    """
    feed = """
    feed = lf.open(sys.argv[1]).batches(8, shuffle=False, memory="32MB")
    assert sum(len(it["mel"]) for it in feed) == 1000
    """
    for code in (pack, feed):
        assert memory_added(code, tmp_path / "store") <= 32e6


@pytest.mark.parametrize("axes", [(0, 2, 1, 3), (0, 3, 2, 1), (0, 1, 2, 3)])
def test_tensors_with_a_permutation(tmp_path, axes):
    tensors = np.arange(48, dtype="float32").reshape(2, 2, 3, 4).transpose(axes)
    column = pa.FixedShapeTensorArray.from_numpy_ndarray(tensors)
    assert np.array_equal(lf.pack(parquet(column, tmp_path)).read()["v"], tensors)


def test_a_permutation_that_writers_disagree_on_is_refused():
    tensors = np.zeros((2, 2, 3, 4)).transpose(0, 2, 3, 1)
    columns = {"v": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors), "n": [1, 2]}
    for source in (columns, pa.table(columns)):
        with pytest.raises(lf.InputError, match="permutation"):
            lf.pack(source)
    assert len(lf.pack(pa.table(columns), exclude="v")) == 2


def test_lists_of_tensors_and_list_views():
    tensors = np.arange(12).reshape(3, 2, 2)
    column = pa.ListArray.from_arrays(
        [0, 1, 3], pa.FixedShapeTensorArray.from_numpy_ndarray(tensors)
    )
    assert exported(lf.pack(pa.table({"v": column}))) == [
        tensors[:1].tolist(),
        tensors[1:].tolist(),
    ]
    views = pa.ListViewArray.from_arrays([2, 0], [1, 2], [1, 2, 3])
    assert exported(lf.pack(pa.table({"v": views}))) == [[3], [1, 2]]


def test_tensors_of_variable_shape(tmp_path):
    members = {"data": pa.list_(pa.int32()), "shape": pa.list_(pa.int32(), 2)}
    rows = [{"data": [1, 2, 3, 4, 5, 6], "shape": [2, 3]}, {"data": [7], "shape": [1, 1]}]
    mark = {
        "ARROW:extension:name": "arrow.variable_shape_tensor",
        "ARROW:extension:metadata": '{"permutation":[1,0]}',
    }
    schema = pa.schema([pa.field("v", pa.struct(members.items()), metadata=mark)])
    with pa.ipc.new_stream(tmp_path / "rows", schema) as writer:
        writer.write_table(pa.table({"v": rows}, schema))
    assert exported(lf.pack(tmp_path / "rows")) == [[[1, 4], [2, 5], [3, 6]], [[7]]]


def test_a_generator_may_reuse_whatever_it_yields():
    def rows():
        frame = np.zeros(2)
        inner = [0]
        note = {"n": 0}
        window = deque(maxlen=1)
        blob = bytearray(1)
        for n in range(3):
            frame[:] = inner[0] = note["n"] = blob[0] = n
            window.append(n)
            yield {
                "listed": [frame],
                "paired": (frame, frame),
                "inner": [inner],
                "notes": [note],
                "window": window,
                "blob": memoryview(blob),
            }

    batch = lf.pack(rows()).read()
    for name in ("listed", "paired", "inner", "window"):
        assert batch[name].reshape(3, -1)[:, -1].tolist() == [0, 1, 2]
    assert batch["notes"].tolist() == [f'[{{"n": {n}}}]' for n in range(3)]
    assert batch["blob"].tolist() == [b"\0", b"\1", b"\2"]


@pytest.mark.framework
@pytest.mark.parametrize("library", ["torch", "ml_dtypes"])
@pytest.mark.parametrize("form", ["array", "list", "rows", "ragged"])
def test_bfloat16_is_kept_in_two_bytes(tmp_path, library, form):
    module = pytest.importorskip(library)
    wide = np.random.default_rng(0).normal(size=(50, 8)).astype(np.float32) * 1e30
    if library == "torch":
        halves = module.tensor(wide, requires_grad=True).bfloat16()
        expected = halves.detach().float().numpy()
    else:
        halves = wide.astype(module.bfloat16)
        expected = halves.astype(np.float32)
    sources = {
        "array": {"v": halves},
        "list": {"v": list(halves)},
        "rows": ({"v": row} for row in halves),
        "ragged": [{"v": halves[:20]}, {"v": halves[20:]}],
    }
    packed = pack(sources[form], tmp_path / "store")
    assert sum(row.nbytes for row in packed.field("v")) == 2 * wide.size and not packed.reports
    batch = lf.open(tmp_path / "store").read()
    assert np.array_equal(batch["v"][batch.get("v_mask", ...)], expected)


def test_rounding_to_bfloat16_is_that_of_the_frameworks(tmp_path):
    ml_dtypes = pytest.importorskip("ml_dtypes")
    bits = np.random.default_rng(0).integers(0, 2**32, (500, 8), np.uint32)
    bits[0] = [0x3F808000, 0x3F818000, 0x7F7FFFFF, 0x7F800000, 0x7F800001, 0xFFFFFFFF, 0, 1]
    values = bits.view(np.float32)
    packed = pack({"v": values}, tmp_path / "store", types={"v": "bfloat16"})
    with np.errstate(invalid="ignore"):
        expected = values.astype(ml_dtypes.bfloat16).astype(np.float32)
    np.testing.assert_array_equal(lf.open(tmp_path / "store").read()["v"], expected)
    assert "rounded to bfloat16" in packed.reports
