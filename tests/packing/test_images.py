"""Images in folders and in binary columns, and Petastorm's encoded arrays."""

import io
import struct
import threading
import time
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from packed import pack
from support import memory_added

import leanfeed as lf
from leanfeed._columns.forms import Unreadable

Image = pytest.importorskip("PIL.Image")


def noise(*shape, seed=0, dtype=np.uint8):
    return np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype)


def encoded(pixels, format="PNG"):
    Image.fromarray(pixels).save(file := io.BytesIO(), format)
    return file.getvalue()


def folder_of(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else encoded(content))
    return root


def parquet_of(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, row_group_size=40)
    return path


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def npz(array):
    np.savez_compressed(file := io.BytesIO(), arr=array)
    return file.getvalue()


def deep_png(pixels):
    """16 bits for each colour, which Pillow can't write."""
    header = struct.pack(">IIBBBBB", pixels.shape[1], len(pixels), 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    chunks = (b"IHDR" + header, b"IDAT" + rows, b"IEND")
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def test_a_subfolder_is_a_class(tmp_path):
    pixels = noise(4, 6, 5, 3)
    names = ["NA/1.png", "cat/2.PNG", "cat/young/1.png", "dog/1.png"]
    others = {"cat/notes.txt": b"text", "dog/.DS_Store": b""}
    root = folder_of(tmp_path / "pets", dict(zip(names, pixels, strict=True)) | others)
    assert "Left out 1 files" in pack(root, tmp_path / "s").reports
    data = lf.open(tmp_path / "s")
    assert data.classes == ["NA", "cat", "dog"] and data.fields["image"].shape == (6, 5, 3)
    (batch,) = data.batches(4, shuffle=False)
    assert batch.keys() == {"image", "y"} and batch["y"].tolist() == [0, 1, 1, 2]
    assert np.array_equal(batch["image"], pixels)
    assert lf.pack(f"{root}/*/1.png").classes == ["NA", "dog"]
    assert [*lf.pack(root / "dog", like=data).fields] == ["image"]


def test_appended_images_keep_the_classes_and_the_size(tmp_path):
    root = folder_of(tmp_path / "in", {"b/1.png": noise(4, 4), "c/1.png": noise(4, 4)})
    pack(root, tmp_path / "s")
    reports = pack(folder_of(root, {"a/1.png": noise(8, 8)}), tmp_path / "s", append=True).reports
    assert '1 images of "image" have another size' in reports
    data = lf.open(tmp_path / "s")
    assert data.classes == ["b", "c", "a"] and data.read()["image"].shape == (3, 4, 4, 1)


def test_images_of_several_sizes_are_padded_or_resized(tmp_path):
    small, large = noise(2, 3), noise(5, 4, 3)
    root = folder_of(tmp_path / "in", {"a/1.png": small, "b/1.png": large})
    (batch,) = lf.pack(root).batches(2, shuffle=False)
    assert batch["image_mask"].sum(axis=(1, 2)).tolist() == [6, 20]
    assert np.array_equal(batch["image"][0, :2, :3, 1], small)
    resized = lf.pack(root, image_size=(8, 6), image_mode="L").read()["image"]
    expected = Image.fromarray(large).convert("L").resize((6, 8), Image.Resampling.BILINEAR)
    assert np.array_equal(resized[1, ..., 0], expected)


def test_lost_transparency_is_reported(tmp_path):
    root = folder_of(tmp_path / "in", {"1.png": noise(2, 2, 4), "2.png": noise(2, 2, 3)})
    assert "partly transparent" in pack(root, tmp_path / "s").reports
    assert lf.pack(root / "1.png").fields["image"].shape == (2, 2, 4)


@pytest.mark.parametrize(
    "content",
    [b"", b"<html>", encoded(noise(64, 64, 3))[:-200], encoded(noise(64, 64, 3), "JPEG")[:-200]],
    ids=["empty", "no image", "half a PNG", "half a JPEG"],
)
def test_an_unreadable_image_is_named(tmp_path, content):
    files = {f"{n % 2}/{n}.png": encoded(noise(2, 2)) for n in range(60)} | {"1/bad.jpg": content}
    root = folder_of(tmp_path / "in", files)
    with pytest.raises(lf.InputError, match=r"1/bad\.jpg.*not a readable image"):
        lf.pack(root, tmp_path / "s")
    assert pack(root, tmp_path / "s", bad_rows="skip", bad_rows_file=tmp_path / "bad").rows == 60
    assert "1/bad.jpg" in (tmp_path / "bad").read_text()
    with pytest.raises(lf.InputError, match=r'a\.parquet, row 61, column "photo"'):
        lf.pack(parquet_of(tmp_path / "a.parquet", photo=[*files.values()]))


def test_an_image_too_big_for_the_budget_is_named(tmp_path):
    files = {"a/1.png": noise(2, 2), "a/huge.png": np.zeros((4000, 4000), np.uint8)}
    root = folder_of(tmp_path / "in", files)
    with pytest.raises(lf.BudgetError, match=r"huge\.png"):
        lf.pack(root, memory="64MB")
    with pytest.raises(lf.BudgetError, match=r"[Rr]ow 1\b"):
        list(lf.pack(root, image_size=8).batches(1, shuffle=False, memory="64MB"))


def test_a_binary_column_of_images(tmp_path):
    pixels = noise(100, 4, 4, 3)
    cells = [*map(encoded, pixels)]
    path = parquet_of(tmp_path / "a.parquet", photo=cells, blob=[b"\1"] * 100, kind=[0, 1] * 50)
    data = lf.pack(path, label="kind")
    assert np.array_equal(data.read()["photo"], pixels) and data.read()["blob"][0] == b"\1"
    assert np.array_equal(lf.pack(path, like=data).read()["photo"], pixels)
    assert lf.pack(path, types={"photo": "bytes"}).read()["photo"].tolist() == cells


@pytest.mark.slow
@pytest.mark.parametrize("size", [None, 16])
def test_read_ahead_is_bounded_when_some_images_are_a_thousand_times_the_median(tmp_path, size):
    usual, large = encoded(noise(24, 24, 3)), encoded(np.ones((760, 760, 3), np.uint8))
    cells = [large if n % 4 == 0 else usual for n in range(400)]  # 173 MB, once decoded
    path = parquet_of(tmp_path / "a.parquet", image=cells)
    packing = f"lf.pack(sys.argv[1], sys.argv[2], memory='128MB', image_size={size})"
    assert memory_added(packing, path, tmp_path / "s") <= 128e6
    feeding = """
        import time
        rows = 0
        for batch in lf.open(sys.argv[1]).batches(2, shuffle=True, memory="64MB"):
            time.sleep(0.5 if rows == 2 else 0)  # lets the feed run as far ahead as it will
            rows += len(batch["image"])
        assert rows == 400
    """
    assert memory_added(feeding, tmp_path / "s") <= 64e6


@pytest.mark.slow
def test_a_petastorm_dataset(tmp_path):
    arrays = {
        "image": (encoded, noise(100, 8, 4, 3)),
        "depth": (encoded, noise(100, 8, 4, dtype=np.uint16)),
        "deep": (deep_png, noise(100, 8, 4, 3, dtype=np.uint16)),
        "matrix": (npy, noise(100, 3, 2, 2).astype(np.float32)),
        "zipped": (npz, noise(100, 5, dtype=np.int64)),
        "points": (npy, [noise(1 + n // 60, 3, seed=n) for n in range(100)]),
    }
    root, trace = tmp_path / "in", tmp_path / "ran"
    for part, rows in enumerate((slice(50), slice(50, 100))):
        columns = {name: [*map(codec, values[rows])] for name, (codec, values) in arrays.items()}
        parquet_of(root / f"key=p_{part}/part-0.parquet", id=[*range(100)][rows], **columns)
    schema = {"dataset-toolkit.unischema.v1": b"cos\nmkdir\n(V%b\ntR." % bytes(trace)}
    pq.write_metadata(pa.schema([("id", pa.int64())], schema), root / "_common_metadata")
    data = lf.pack(root, label="id")
    for batch in (data.read(), lf.pack(root, like=data).read()):
        assert batch["y"].tolist() == [*range(100)] and not trace.exists()
        batch["points"] = [*map(np.compress, batch["points_mask"], batch["points"], [0] * 100)]
        for name, (_, values) in arrays.items():
            assert all(map(np.array_equal, batch[name], values)), name
            assert batch[name][0].dtype == values[0].dtype


@pytest.mark.parametrize(
    "cell",
    [npy(np.array([{}, {}])), npy(np.zeros((2, 2)))[:-1], npy(np.zeros((2, 3))), b"?"],
    ids=["pickled", "cut off", "another shape", "no array"],
)
def test_an_unreadable_array_is_named(tmp_path, cell):
    path = parquet_of(tmp_path / "a.parquet", m=[npy(np.zeros((2, 2)))] * 70 + [cell])
    with pytest.raises(lf.InputError, match=r'a\.parquet, row 71, column "m"'):
        lf.pack(path)
    raw = lf.pack(path, types={"m": "bytes"})
    assert raw.read()["m"][-1] == lf.pack(path, like=raw).read()["m"][-1] == cell


@pytest.mark.slow
def test_compressed_arrays_are_decoded_within_the_budget(tmp_path):
    path = parquet_of(tmp_path / "a.parquet", m=[npz(np.zeros((1000, 1000), np.float32))] * 40)
    code = "assert len(lf.pack(sys.argv[1], sys.argv[2], memory='128MB')) == 40"
    assert memory_added(code, path, tmp_path / "s") <= 128e6


def test_threads_that_share_a_batch_give_the_same_pixels_and_name_the_first_bad_row(
    tmp_path, monkeypatch
):
    files = {f"{n:02}.jpg": encoded(noise(30 + n % 5, 40, 3, seed=n), "JPEG") for n in range(48)}
    data = lf.pack(folder_of(tmp_path / "photos", files), tmp_path / "store")
    for options in ({}, {"image_size": 64, "crop": "random", "flip": True}):
        feeds = (data.batches(16, shuffle=True, threads=n, **options) for n in (1, 4))
        np.testing.assert_equal(*map(list, feeds))

    together = threading.Barrier(4)

    def unreadable(self, rows, arrangement, place):
        together.wait(30)
        time.sleep(0.01 * (4 - place))
        raise Unreadable("image", place, "it is broken")

    monkeypatch.setattr("leanfeed._columns.media.pixels.Pixels._decoded", unreadable)
    with pytest.raises(lf.InputError, match=r"row 0, .* broken"):
        list(data[:16].batches(16, shuffle=False, threads=4))


@pytest.mark.slow
def test_many_threads_decode_within_a_budget_of_few_batches(tmp_path):
    files = {f"{n}.jpg": encoded(noise(380, 500, 3, seed=n) // 8, "JPEG") for n in range(32)}
    lf.pack(folder_of(tmp_path / "photos", files), tmp_path / "store")
    code = """
        data = lf.concat([lf.open(sys.argv[1])] * 16)
        for batch in data.batches(64, shuffle=True, image_size=224, threads=8, memory="90MB"):
            assert sum(it.name == "leanfeed-help" for it in threading.enumerate()) == 7
    """
    assert memory_added(code, tmp_path / "store", setup="import threading") <= 90_000_000
