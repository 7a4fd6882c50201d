"""Crops, masks, deep and turned images, sounds, and the sources that bring them."""

import io
import json
import tarfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import leanfeed as lf
from leanfeed._kernels.resizing import resize

soundfile = pytest.importorskip("soundfile")
pytestmark = pytest.mark.filterwarnings("error::leanfeed.DataWarning", "ignore:This feed repeats")


def encoded(pixels, form="PNG", **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def sound(frames, rate=8000, channels=1, form="WAV"):
    samples = 0.5 * np.sin(np.arange(frames) * 2 * np.pi * 200 / rate)
    soundfile.write(file := io.BytesIO(), np.tile(samples[:, None], channels), rate, format=form)
    return file.getvalue()


def scene(number):
    """An image in which a pixel's shade tells its class, and the mask of those classes."""
    ids = np.zeros((40 + number, 60), np.uint8)
    ids[:, 20 + number :] = 7
    ids[:13] = 200
    mask = Image.fromarray(ids)
    mask.putpalette([(7 * n + 3) % 256 for n in range(768)])
    return {"image": encoded(np.dstack([ids] * 3)), "seg": encoded(mask)}


def test_masks_keep_their_ids_and_follow_their_images_crop():
    data = lf.pack([scene(n) for n in range(12)], types={"seg": "mask"})
    options = {"image_size": (24, 32), "crop": "random", "flip": True}
    feed = data.batches(12, shuffle=False, **options)
    first, second = [*feed, *feed]
    assert first["seg"].shape == (12, 24, 32) and {*np.unique(first["seg"])} == {0, 7, 200}
    assert (first["image"][..., 0] == first["seg"]).mean() > 0.93
    assert not (first["seg"] == second["seg"]).all()
    ranks = [
        data.batches(4, shuffle=True, rank=r, world_size=2, row_numbers=True, **options)
        for r in (0, 1)
    ]
    for batch in (batch for rank in ranks for batch in rank):
        np.testing.assert_array_equal(batch["image"], first["image"][batch["row"]])
    (padded,) = data[:2].batches(2, shuffle=False, pad_id={"seg": 255})
    assert (padded["seg"][0, 40] == 255).all() and not padded["image"][0, 40].any()


def test_a_column_named_as_masks_are_is_taken_for_them():
    rows = [{"image": it["image"], "mask": it["seg"]} for it in map(scene, range(2))]
    with pytest.warns(lf.DataWarning, match='Took the images of "mask" for masks'):
        masks = lf.pack(rows, image_size=16).read()["mask"]
    assert masks.shape == (2, 16, 16, 1) and {*np.unique(masks)} == {0, 7, 200}
    with pytest.warns(lf.DataWarning, match="have palettes"):
        lf.pack([{"image": it["image"], "other": it["mask"]} for it in rows])
    with pytest.raises(lf.InputError, match="must hold class ids"):
        lf.pack(rows, types={"image": "mask"})


@pytest.mark.parametrize("size", [(12, 12), (50, 30), (100, 200)])
def test_the_centre_is_cropped_and_resized_as_pillow_does(size):
    from PIL import ImageOps

    pixels = np.random.default_rng(0).integers(0, 256, (60, 90, 3), np.uint8)
    data = lf.pack({"image": [Image.fromarray(pixels)]})
    (batch,) = data.batches(1, shuffle=False, image_size=size, crop="center")
    expected = ImageOps.fit(Image.fromarray(pixels), size[::-1], Image.Resampling.BILINEAR)
    assert np.abs(batch["image"][0] - np.asarray(expected, int)).max() <= 1


def test_a_large_jpeg_is_cropped_at_the_same_place():
    ramp = np.dstack(
        [*np.meshgrid(np.linspace(0, 255, 803), np.linspace(0, 255, 605)), np.zeros((605, 803))]
    )
    rows = [
        {
            "a": encoded(ramp.astype(np.uint8), "JPEG", quality=95),
            "b": encoded(ramp.astype(np.uint8)),
        }
    ] * 6
    (batch,) = lf.pack(rows).batches(6, shuffle=False, image_size=20, crop="random", flip=True)
    assert np.abs(batch["a"] - batch["b"].astype(int)).max() <= 5


@given(st.tuples(*[st.integers(1, 70)] * 4), st.sampled_from([1, 3]), st.integers(0, 99))
def test_the_kernel_resizes_any_part_as_pillow_does(sizes, channels, seed):
    random = np.random.default_rng(seed)
    pixels = random.integers(0, 256, (*sizes[:2], channels), np.uint8)
    (top, left), (bottom, right) = np.sort(random.random((2, 2)), axis=0) * sizes[:2]
    out = np.empty((*sizes[2:], channels), np.uint8)
    resize(pixels, (left, top, right, bottom), out, True)
    image = Image.fromarray(pixels if channels == 3 else pixels[..., 0])
    expected = image.resize(sizes[:1:-1], Image.Resampling.BILINEAR, (left, top, right, bottom))
    assert np.abs(out[:, ::-1] - np.asarray(expected, int).reshape(out.shape)).max() <= 1


@pytest.mark.parametrize("options", [{}, {"image_size": 30, "crop": "random", "flip": True}])
def test_jpegs_have_the_same_pixels_with_either_decoder(options, monkeypatch):
    pytest.importorskip("simplejpeg")
    pixels = np.random.default_rng(0).integers(0, 256, (9, 41, 57, 3), np.uint8)
    files = [
        encoded(it[n:], "JPEG", subsampling=n % 3, progressive=n > 5) for n, it in enumerate(pixels)
    ]
    data = lf.pack({"image": files})
    (quick,) = data.batches(9, shuffle=False, **options)
    monkeypatch.setattr("leanfeed._columns.media.pixels.find_spec", lambda name: None)
    (plain,) = data.batches(9, shuffle=False, **options)
    np.testing.assert_array_equal(quick["image"], plain["image"])


def test_deep_images_keep_their_range():
    ramp = np.linspace(0, 65_535, 256).reshape(16, 16).astype(np.uint16)
    data = lf.pack({"image": [encoded(ramp)]})
    np.testing.assert_array_equal(data[0]["image"][..., 0], ramp, strict=True)
    (batch,) = data.batches(1, shuffle=False, image_size=8)
    assert batch["image"].dtype == np.uint16 and batch["image"].max() > 60_000
    with pytest.warns(lf.DataWarning, match="1 images .* are scaled to 8"):
        mixed = lf.pack({"image": [encoded(ramp), encoded(np.zeros((16, 16, 3), np.uint8))]})
    assert mixed[0]["image"][..., 0].ravel().tolist() == list(range(256))
    depths = np.linspace(-1, 9000, 6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_array_equal(lf.pack({"d": [encoded(depths, "TIFF")]})[0]["d"][..., 0], depths)


def test_turned_photos_are_reported_or_set_upright():
    upright = np.random.default_rng(0).integers(0, 256, (6, 4, 3), np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6
    source = {"image": [encoded(np.rot90(upright), exif=exif), encoded(upright)]}
    with pytest.warns(lf.DataWarning, match="1 images .* exif=True"):
        assert lf.pack(source)[0]["image"].shape == (4, 6, 3)
    assert lf.pack(source, exif=False)[0]["image"].shape == (4, 6, 3)
    np.testing.assert_array_equal(lf.pack(source, exif=True).read()["image"], [upright] * 2)


def test_the_plan_counts_a_batch_of_the_largest_image_also_after_appending(tmp_path):
    small = [encoded(np.zeros((20, 20 + n), np.uint8)) for n in range(64)]
    assert lf.pack({"image": small}, tmp_path / "s").batches(64, shuffle=False, memory="40MB")
    data = lf.pack(
        {"image": [encoded(np.zeros((700, 900), np.uint8))]}, tmp_path / "s", append=True
    )
    with pytest.raises(lf.BudgetError, match=r"row 64.*\n.*image_size") as caught:
        data.batches(64, shuffle=True, memory="40MB")
    assert len(list(data.batches(64, shuffle=True, memory=caught.value.needed))) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"crop": "random"}, "needs image_size"),
        ({"crop": "middle"}, "crop must"),
        ({"image_size": 0}, "image_size"),
    ],
)
def test_wrong_options_for_images_are_refused(options, message):
    with pytest.raises(lf.InputError, match=message):
        lf.pack([scene(0), scene(1)], columns="image").batches(1, shuffle=False, **options)
    with pytest.raises(lf.InputError, match="need a field of images"):
        lf.pack({"n": [1]}).batches(1, shuffle=False, flip=True)


def test_a_folder_of_sounds_is_decoded_at_one_rate_and_bucketed(tmp_path):
    lengths = [400 + 37 * (n * 7 % 24) for n in range(24)]
    for number, frames in enumerate(lengths):
        form = ["WAV", "FLAC"][number % 2]
        (tmp_path / form).mkdir(exist_ok=True)
        file = sound(2 * frames, 16_000, 2) if number == 0 else sound(frames, form=form)
        (tmp_path / form / f"{number}.{form.lower()}").write_bytes(file)
    with pytest.warns(lf.DataWarning) as told:
        data = lf.pack(tmp_path)
    assert "another rate than 8,000 Hz" in str(told[0].message) and "mixed down" in str(
        told[1].message
    )
    assert data.classes == ["FLAC", "WAV"] and sorted(len(row["audio"]) for row in data) == sorted(
        lengths
    )
    for row in data:
        wave = 0.5 * np.sin(np.arange(300) * 2 * np.pi / 40)
        np.testing.assert_allclose(row["audio"][50:300], wave[50:], atol=2e-3)
    widths = sorted(batch["audio"].shape[1] for batch in data.batches(4, shuffle=True, bucket=True))
    assert widths == sorted(lengths)[3::4]


def test_options_for_tokens_leave_sounds_alone():
    rows = [
        {"clip": sound(100 + n), "pcm": np.ones(9 + n, np.int16), "text": "a dog"} for n in range(2)
    ]
    data = lf.pack(rows, types={"clip": "audio"}, tokenize={"text": "words"})
    (batch,) = data.batches(2, shuffle=False, add_end=True, pad_id={"text": 9}, pad_to={"text": 4})
    assert (batch["clip"].shape, batch["pcm"].shape) == ((2, 101), (2, 10))
    assert batch["text"].tolist() == [[*data[0]["text"], 3, 9]] * 2
    saved = lf.pack(data.map_rows(lambda row: {"clip": row["clip"][::2]}), workers=0)
    np.testing.assert_array_equal(saved[1]["clip"], data[1]["clip"][::2])
    with pytest.raises(lf.InputError, match='row 2, column "clip": not a readable sound'):
        lf.pack({"clip": [sound(9), b"RIFF"]}, types={"clip": "audio"})


def write_shards(folder, ending="tar"):
    webdataset = pytest.importorskip("webdataset")
    for shard in range(3):
        with webdataset.TarWriter(str(folder / f"train-{shard:03}.{ending}")) as writer:
            for number in range(4 * shard, 4 * shard + 4):
                pixels = np.random.default_rng(number).integers(0, 256, (330, 330, 3), np.uint8)
                pixels[0, 0] = number
                facts = {"json": {"score": number / 2}, "npy": np.arange(3) + number}
                writer.write(
                    {
                        "__key__": f"a/{number}",
                        "png": pixels,
                        "cls": number % 3,
                        "txt": f"n° {number}",
                    }
                    | facts
                )


@pytest.mark.framework
@pytest.mark.parametrize("place", ["tar", "tar.gz", "memory"])
def test_webdatasets_shards_are_rows(tmp_path, place):
    ending = "tar.gz" if place == "tar.gz" else "tar"
    write_shards(tmp_path, ending)
    folder = str(tmp_path)
    if place == "memory":
        import fsspec

        fsspec.filesystem("memory").put(folder, folder, recursive=True)
        folder = f"memory://{folder}"
    batch = lf.pack(f"{folder}/train-{{001..002}}.{ending}").read()
    numbers = np.arange(4, 12)
    assert batch["image"][:, 0, 0, 0].tolist() == numbers.tolist() == batch["npy"][:, 0].tolist()
    assert (batch["y"] == numbers % 3).all() and (batch["json.score"] == numbers / 2).all()
    assert (batch["txt"][0], batch["__key__"][0]) == ("n° 4", "a/4")


@pytest.mark.framework
def test_a_missing_or_cut_shard_is_named(tmp_path):
    write_shards(tmp_path)
    with pytest.raises(lf.InputError, match=r"no file or folder .*train-003\.tar"):
        lf.pack(f"{tmp_path}/train-{{000..003}}.tar")
    shard = tmp_path / "train-001.tar"
    with tarfile.open(shard) as tar:
        end = tar.getmembers()[10].offset
    shard.write_bytes(shard.read_bytes()[:end])
    with pytest.raises(lf.InputError, match=r"train-001\.tar is cut off"):
        lf.pack(tmp_path)


def test_a_table_of_paths_brings_its_files(tmp_path):
    (tmp_path / "files").mkdir()
    for number in range(3):
        (tmp_path / f"files/{number}.png").write_bytes(encoded(np.full((2, 2), number, np.uint8)))
    table = tmp_path / "table.csv"
    table.write_text("path,kind\n" + "".join(f"files/{n}.png,{'ab'[n % 2]}\n" for n in (2, 0, 1)))
    data = lf.pack(table, types={"path": "image"}, label="kind")
    assert data.read()["path"][:, 0, 0, 0].tolist() == [2, 0, 1]
    assert lf.pack({"path": [tmp_path / "files/1.png"]}, like=data)[0]["path"].max() == 1
    table.write_text("path,kind\nfiles/0.png,a\nfiles/9.png,b\n")
    with pytest.raises(
        lf.InputError, match=r'line 3, column "path": the file files/9\.png is not there'
    ):
        lf.pack(table, types={"path": "image"}, label="kind")


def test_a_folder_of_sounds_with_their_metadata(tmp_path):
    for number in range(2):
        (tmp_path / f"{number}.wav").write_bytes(sound(50 + number))
    rows = [{"file_name": f"{number}.wav", "said": f"it is {number}"} for number in (1, 0)]
    (tmp_path / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert [len(row["audio"]) for row in lf.pack(tmp_path)] == [51, 50]
