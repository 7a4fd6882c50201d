"""Format 2 gives back every bit, in any compression and beside format 1, and finds damage."""

import json
import shutil
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from fuzzing import COMPRESSIONS
from hypothesis import given, settings
from hypothesis import strategies as st
from packed import read_field

import leanfeed as lf
from leanfeed._kernels import bits, blocks
from leanfeed._store import open_store

FIXTURES = Path(__file__).parents[1] / "fixtures"
ODD = [np.nan, -0.0, np.inf, -np.inf, -np.nan, 1e-40, 3e38, 1 / 3]


@pytest.fixture(params=["vectors", "portable"])
def path_taken(request):
    for kernel in (bits, blocks):
        kernel.use_portable(request.param == "portable")
    yield
    for kernel in (bits, blocks):
        kernel.use_portable(False)


def column(random, dtype, rows):
    """Of a kind that tables have, with a few values that don't fit it."""
    span = 1 << int(random.integers(0, 8 * dtype.itemsize - 2))
    whole = random.integers(0, span, rows, endpoint=True) + int(random.choice([0, -span, 7]))
    if dtype.kind == "f":
        values = whole.astype(dtype) / dtype.type(random.choice([1, 1, 10, 255, 1000, 10**6, 7]))
        odd = np.array(ODD, dtype)
    else:
        plain = np.dtype(f"i{dtype.itemsize}")
        values = (whole * int(random.choice([1, 1, 3600]))).astype(plain).view(dtype)
        odd = np.array([np.iinfo(plain).min] * 3 + [np.iinfo(plain).max, -1], plain).view(dtype)
    count = random.choice([0, 0, 1, 2, 3])
    values[random.integers(0, rows, count)] = random.choice(odd, count)
    return values


def same_bits(found, expected):
    if expected.dtype == object:
        return found.tolist() == expected.tolist()
    return found.dtype == expected.dtype and found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", map(np.dtype, ["f4", "f8", "i4", "u4", "i8", "u8", "M8[us]"]))
def test_packed_rows_come_back_bit_for_bit(dtype, path_taken):
    for seed in range(150):
        random = np.random.default_rng(seed)
        rows, width = random.choice([1, 5, 300, 1500]), random.choice([1, 1, 3, 8, 9, 21])
        table = np.column_stack([column(random, dtype, rows) for _ in range(width)])
        survey = bits.Survey(dtype, width)
        for piece in np.array_split(table, min(3, rows)):
            survey.add(piece.view(np.uint8).ravel())
        plan = survey.plan()
        packed = bits.pack(plan, dtype, table.view(np.uint8).ravel())
        assert same_bits(bits.Unpacker([plan], dtype, (width,))(packed), table), seed


def test_columns_take_the_fewest_bits():
    table = np.array([[0, 1999, -1.25, 0.5], [1, 2014, 1.3, np.nan], [1, 2000, 0, -0.0]], "f4")
    survey = bits.Survey(table.dtype, 4)
    survey.add(table.view(np.uint8).ravel())
    assert survey.plan()["bits"].tolist() == [1, 4, 8, 2]


def test_a_checksum_is_the_one_that_the_format_page_describes(path_taken):
    def crc(data):
        value = 0xFFFFFFFF
        for byte in data:
            value ^= byte
            for _ in range(8):
                value = value >> 1 ^ (0x82F63B78 if value & 1 else 0)
        return (value ^ 0xFFFFFFFF).to_bytes(4, "little")

    assert crc(b"123456789") == (0xE3069283).to_bytes(4, "little")
    for size in (1, 23, 24, 100, 1024):
        data, third = np.random.default_rng(size).bytes(size), size // 24 * 8
        thirds = b"".join(crc(data[at * third :][:third]) for at in range(3))
        expected = crc((5).to_bytes(8, "little") + thirds + data[3 * third :])
        assert blocks.sealed(data, 1024, 5).tobytes() == data + expected


def source_of(seed, rows):
    random = np.random.default_rng(seed)
    x = np.column_stack([column(random, np.dtype("f4"), rows) for _ in range(1 + seed % 11)])
    x[rows // 2 :, 0] = random.random(rows - rows // 2)  # so that parts differ in their plans
    sizes = random.choice([0, 3, 20, 300], rows, p=[0.2, 0.5, 0.29, 0.01])
    return {
        "x": x,
        "y": column(random, np.dtype("i8"), rows) // 2,
        "wide": random.random((rows, 1 + seed % 3 * 300), np.float32),
        "s": [np.arange(size, dtype=np.int32) + row for row, size in enumerate(sizes)],
    }


def stored(source, path, compression, **options):
    small_parts = mock.patch("leanfeed._store.writer.PART_BYTES", 1 << 15)
    with small_parts, warnings.catch_warnings(action="ignore"):
        return lf.pack(source, path, compression=compression, **options)


def assert_same_batches(found, expected, **options):
    with warnings.catch_warnings(action="ignore"):
        pairs = zip(found.batches(**options), expected.batches(**options), strict=True)
        for ours, theirs in pairs:
            assert ours.keys() == theirs.keys()
            assert all(same_bits(ours[name], theirs[name]) for name in ours)


@pytest.mark.slow
@settings(max_examples=25)
@given(
    seed=st.integers(0, 999),
    rows=st.integers(40, 700),
    compressions=st.tuples(*[st.sampled_from(COMPRESSIONS)] * 2),
    shuffle=st.sampled_from([False, True, "full"]),
)
def test_rows_and_their_order_do_not_depend_on_how_they_are_stored(
    tmp_path_factory, seed, rows, compressions, shuffle
):
    folder = tmp_path_factory.mktemp("stores")
    source = source_of(seed, rows)
    halves = [
        {name: it[some] for name, it in source.items()} for some in np.s_[: rows // 2, rows // 2 :]
    ]
    stores = {}
    for name, (first, second) in {"plain": ("none", "none"), "mixed": compressions}.items():
        stored(halves[0], folder / name, first)
        stores[name] = stored(halves[1], folder / name, second, append=True)
    plain, mixed = stores.values()
    options = {"batch_size": 1 + (seed + 16) % 40, "shuffle": shuffle, "seed": seed}
    assert_same_batches(mixed, plain, **options)
    assert_same_batches(mixed[::-3], plain[::-3], **options, rank=1, world_size=3)
    assert_same_batches(lf.concat([mixed, plain]), lf.concat([plain, plain]), **options)
    assert_same_batches(*(it.select("x", "y").windows(5) for it in (mixed, plain)), **options)
    assert all(same_bits(mixed[-1][name], plain[-1][name]) for name in ("x", "wide", "s"))
    assert same_bits(np.array(read_field(folder / "mixed", "x")), source["x"])
    assert list(map(list, read_field(folder / "mixed", "s"))) == list(map(list, source["s"]))
    assert not list(open_store(folder / "mixed").damage())


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_no_flipped_bit_reaches_the_user(tmp_path, compression):
    source = source_of(5, 300)
    sound = lf.pack(source, tmp_path / "sound", compression=compression)
    random = np.random.default_rng(0)
    uses = [
        lambda data: assert_same_batches(data, sound, batch_size=7, shuffle=True),
        lambda data: assert_same_batches(data, sound, batch_size=7, shuffle=False, memory="40MB"),
        lambda data: [np.testing.assert_equal(data[row], sound[row]) for row in range(0, 300, 9)],
    ]
    refusals = 0
    for number, part in enumerate(sorted(tmp_path.glob("sound/parts/*")) * 3):
        copy = shutil.copytree(tmp_path / "sound", tmp_path / str(number))
        content = bytearray(part.read_bytes())
        content[random.integers(len(content))] ^= 1 << random.integers(8)
        (copy / "parts" / part.name).write_bytes(content)
        try:
            uses[number % 3](lf.open(copy))
        except lf.StoreError as error:
            assert part.name in str(error)
            refusals += 1
    assert refusals >= 10


def test_blocks_that_have_changed_places_are_found(tmp_path):
    data = lf.pack({"x": np.arange(4096).astype(np.uint16)}, tmp_path / "store")
    (part,) = tmp_path.glob("store/parts/*")
    content = part.read_bytes()
    part.write_bytes(content[1028:2056] + content[:1028] + content[2056:])
    with pytest.raises(lf.StoreError, match="damaged between bytes 0 and 1,028"):
        data.read()


def test_a_table_shrinks_and_a_url_adds_frames(tmp_path):
    random = np.random.default_rng(0)
    source = {"x": random.poisson(0.1, (20_000, 16)).astype("f4"), "noise": random.random(20_000)}
    places = {"bits": tmp_path / "a", "zstd": f"memory:/{tmp_path}/b"}
    sizes = {}
    for compression, place in places.items():
        lf.pack(source, place)
        store = open_store(place)
        assert store.manifest.compression == compression
        sizes[compression] = {name: store.arrays(name, 0)[0].file_bytes for name in source}
    assert sizes["zstd"]["x"] < sizes["bits"]["x"] / 2 < source["x"].nbytes / 20
    assert sizes["bits"]["noise"] < source["noise"].nbytes * 1.005


def test_format_1_stays_itself_when_appended_to_and_pack_converts_it(tmp_path):
    def version(path):
        return json.loads((path / "manifest.json").read_text())["version"]

    old = shutil.copytree(FIXTURES / "store-1", tmp_path / "old.lf")
    saved = json.loads((FIXTURES / "feed-state-1.json").read_text())
    for path, options in ((tmp_path / "new.lf", {}), (tmp_path / "own.lf", {"overwrite": True})):
        source = shutil.copytree(old, path) if options else old
        feed = lf.pack(source, path, **options).split(0.8, 0.2, seed=3)[0]
        feed = feed.batches(8, shuffle=True, seed=5)
        feed.load_state_dict(saved["state"])
        assert [batch["y"].tolist() for _ in range(2) for batch in feed] == saved["batches"]
        assert version(path) == 2 and list(path.glob("parts/*.bin"))
    row = {"n": 0.5, "kind": "new", "ids": [1, 2], "note": "more", "y": 60}
    for path, expected in ((old, 1), (tmp_path / "new.lf", 2)):
        assert lf.pack([row], path, append=True).read()["y"].tolist() == list(range(61))
        assert version(path) == expected
    assert not list(old.glob("parts/*.bin"))


@pytest.mark.parametrize("name", ["store-2-bits", "store-2-zstd"])
def test_stores_of_version_2_open_with_the_same_rows(name):
    assert_same_batches(
        lf.open(FIXTURES / name), lf.open(FIXTURES / "store-1"), batch_size=9, shuffle=True
    )
    assert not list(open_store(FIXTURES / name).damage())
