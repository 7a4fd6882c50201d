"""Types that lose nothing in silence."""

from collections import Counter

import numpy as np
import pytest
from packed import pack, pack_text

import leanfeed as lf

MANY = 20_000  # rows; more than any sample


def test_a_table_becomes_four_fields_with_statistics(tmp_path):
    text = "a,city,w,b,tag\n1,Rome,2,,no\n3,,1,4,yes\n5,Oslo,,8,maybe\n"
    packed = pack_text(tmp_path, text, label="tag", weight=2)
    assert np.array_equal(packed.field("x"), [[1, np.nan], [3, 4], [5, 8]], equal_nan=True)
    assert packed.field("categories").tolist() == [[1], [0], [2]]
    assert packed.field("y").tolist() == [1, 2, 0] and packed.values("tag") == [
        "maybe",
        "no",
        "yes",
    ]
    assert (
        packed.field("weight").tolist() == [2, 1, 1] and "1 rows have no weight" in packed.reports
    )
    assert [field["dtype"] for field in packed.fields.values()] == ["<f4", "<i4", "<i8", "<f4"]
    assert packed.statistics["b"] == {
        "count": 2,
        "missing": 1,
        "min": 4,
        "max": 8,
        "mean": 6,
        "std": 2,
    }


def test_integers_that_turn_fractional_late_are_numbers(tmp_path):
    packed = pack_text(tmp_path, "a,y\n" + "1,2\n" * MANY + "1.5,2.5\n3,4\n", label="y")
    assert packed["a"][-3:] == [1, 1.5, 3] and packed["y"][-3:] == [2, 2.5, 4]
    assert packed.field("y").dtype == np.float32


def test_a_late_class_is_sorted_in(tmp_path):
    packed = pack_text(tmp_path, "a,y\n" + "1,m\n" * MANY + "1,a\n1,\n", label="y")
    assert packed.values("y") == ["a", "m"] and packed.field("y")[-3:].tolist() == [1, 0, -1]


@pytest.mark.parametrize("memory", ["20MB", None])
def test_ids_with_leading_zeros_stay_distinct_however_late(tmp_path, memory):
    packed = pack_text(tmp_path, "id,n\n" + "7,1\n" * MANY + "007,1\n07,1\n", memory=memory)
    assert packed["id"][-3:] == ["7", "007", "07"]


def test_columns_that_start_empty_take_the_type_that_comes(tmp_path):
    late = "".join(f"1,{',' * n}w{',' * (5 - n)}\n" + "1,,,,,,\n" * 3000 for n in range(6))
    packed = pack_text(tmp_path, "n,a,b,c,d,e,f\n" + "1,,,,,,\n" * MANY + late, memory="20MB")
    assert [Counter(packed[name])["w"] for name in "abcdef"] == [1] * 6


@pytest.mark.slow
def test_a_stream_that_misleads_names_the_type(tmp_path):
    def rows():
        return ({"v": np.zeros(2 + (n == MANY))} for n in range(MANY + 1))

    with pytest.raises(lf.InputError, match=r'(?s)row 20,001.*types=\{"v": "ragged"\}'):
        pack(rows(), tmp_path / "store")
    assert len(pack(rows(), tmp_path / "store", types={"v": "ragged"})["v"][-1]) == 3


def test_whole_numbers_that_float32_changes_are_reported(tmp_path):
    ids = [2**24, 2**24 + 1, None, 9_000_000_000_000_000_001]
    text = "id,fine\n" + "".join(f"{'' if n is None else n},16777218\n" for n in ids)
    reports = pack_text(tmp_path, text).reports
    assert 'types={"id": "int64"}' in reports and "fine" not in reports
    exact = pack_text(tmp_path, text, types={"id": "int64"})
    assert exact["id"] == ids and not exact.reports
    source = {"id": np.array(ids[:2]), "y": [0, 1]}
    assert "16777217" in pack(source, tmp_path / "store", label="y").reports


@pytest.mark.parametrize(("dtype", "reported"), [("float64", False), (np.float16, True)])
def test_dtype(tmp_path, dtype, reported):
    packed = pack_text(tmp_path, "a,b\n0.1,2049\n", dtype=dtype)
    assert packed.field("x").tobytes() == np.array([0.1, 2049], dtype).tobytes()
    assert ("2049" in packed.reports) == reported


def test_a_likely_marker_is_reported_with_its_remedy(tmp_path):
    text = "a,b\n1,-200\n2,-150\n-999,-100\n-999.0,-50\n3,0\n"
    assert pack_text(tmp_path, text).reports.endswith('pass missing={"a": [-999]}.')
    packed = pack_text(tmp_path, text, missing={"a": [-999]})
    assert packed["a"] == [1, 2, None, None, 3] and not packed.reports


def test_columns_by_name_position_and_pattern(tmp_path):
    text = "id,p1,p2,q,y\n1,2,3,4,5\n"
    packed = pack_text(tmp_path, text, label=-1, columns=["p*", 0], exclude="p2", types={0: "text"})
    assert packed.table == {"id": ["1"], "p1": [2], "y": [5]}


@pytest.mark.slow
def test_many_values_are_cut_or_hashed_only_when_asked(tmp_path):
    users = [f"u{n}" for n in np.random.default_rng(0).zipf(1.05, 400_000)]
    source, store = {"user": users, "y": np.zeros(len(users))}, tmp_path / "store"
    assert pack(source, store, label="y")["user"] == users
    with pytest.raises(lf.BudgetError, match=r'(?s)"user".*hash=.*max_categories='):
        pack(source, store, label="y", memory="22MB")
    cut = pack(source, store, label="y", min_count={"user": 50}, memory="22MB")
    counts = Counter(users)
    assert cut["user"] == [user if counts[user] >= 50 else "<other>" for user in users]
    top = pack(source, store, label="y", max_categories=3)
    assert top.values("user") == ["<other>", "u1", "u2", "u3"] and "<other>" in top.reports
    hashed = pack(source, store, label="y", hash={"user": 120}, memory="22MB")
    assert hashed.values("user") == [f"#{n:03}" for n in range(120)] == sorted({*hashed["user"]})
    assert len({*zip(users, hashed["user"], strict=True)}) == len(counts)


def test_a_dict_names_its_fields(tmp_path):
    source = {
        "x": np.ones((3, 2, 2), np.uint8),
        "y": ["b", "a", "b"],
        "tokens": [np.arange(n, dtype=np.int16) for n in (2, 0, 1)],
        "text": ["a", "é", ""],
        "score": [1, 2, 2.5],
    }
    packed = pack(source, tmp_path / "store")
    assert {name: (field["dtype"], field["shape"]) for name, field in packed.fields.items()} == {
        "x": ("|u1", [2, 2]),
        "y": ("<i8", []),
        "tokens": ("<i2", [None]),
        "text": ("|u1", [None]),
        "score": ("<f8", []),
    }
    assert packed["tokens"] == [[0, 1], [], [0]] and packed["y"] == source["y"]


def test_a_generator_may_reuse_its_array_and_turn_fractional(tmp_path):
    def rows(buffer):
        for n in range(MANY):
            buffer[:] = n
            yield {"x": buffer, "n": n if n < MANY - 1 else 0.5}

    packed = pack(rows(np.empty(2)), tmp_path / "store")
    assert packed.field("x")[:, 0].tolist() == list(range(MANY))
    assert packed["n"][-2:] == [MANY - 2, 0.5]


def test_a_late_gap_among_large_whole_numbers_is_reported(tmp_path):
    rows = ({"id": 2**62 + 1 if n < MANY else None} for n in range(MANY + 1))
    assert 'types={"id": "int64"}' in pack(rows, tmp_path / "store").reports


def test_column_names_are_only_names(tmp_path):
    packed = pack_text(tmp_path, "../../a,x,n\nsome long free text,more long free text,1\n")
    assert list(packed.fields) == ["x", "../../a", "x_"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.csv", "store"]
