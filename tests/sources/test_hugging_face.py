"""Hugging Face's datasets give the rows that their features and formats describe."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import yaml
from packed import pack
from PIL import Image
from support import memory_added

import leanfeed as lf

pytestmark = pytest.mark.framework

NAMES = ["terrible", "fine", "unused", "great"]
CODES = [3, 0, -1, 1, 0, 3]
WORDS = ["great", "terrible", None, "fine", "terrible", "great"]


@pytest.fixture
def hf(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "hf-cache")
    return datasets


@pytest.fixture
def reviews(hf):
    features = hf.Features({"n": hf.Value("int64"), "label": hf.ClassLabel(names=NAMES)})
    return hf.Dataset.from_dict({"n": list(range(6)), "label": CODES}, features)


def as_parquet(dataset, folder):
    dataset.to_parquet(folder / "rows.parquet")
    return folder / "rows.parquet"


def saved(dataset, folder):
    dataset.save_to_disk(folder / "saved", num_shards=2)
    return folder / "saved"


FORMS = {
    "dataset": lambda dataset, folder: dataset,
    "torch": lambda dataset, folder: pytest.importorskip("torch") and dataset.with_format("torch"),
    "iterable": lambda dataset, folder: dataset.to_iterable_dataset(),
    "table": lambda dataset, folder: dataset.data.table,
    "parquet": as_parquet,
    "saved": saved,
}


@pytest.fixture(params=FORMS)
def form(request, tmp_path):
    return lambda dataset: FORMS[request.param](dataset, tmp_path)


def test_classes_keep_their_names_and_their_codes(reviews, form, tmp_path):
    packed = pack(form(reviews), tmp_path / "store", label="label")
    assert packed.field("y").tolist() == CODES
    assert packed.values("label") == NAMES
    assert "Kept 1 rows without a label" in packed.reports


def test_unlabelled_rows_are_dropped_on_request(reviews, tmp_path):
    packed = pack(reviews, tmp_path / "store", label="label", unlabeled="drop")
    assert packed["n"] == [0, 1, 3, 4, 5]


def test_classes_that_are_no_label_are_a_category(reviews, tmp_path):
    assert pack(reviews, tmp_path / "store", label="n")["label"] == WORDS


@pytest.mark.parametrize("positive", ["great", 3])
def test_a_positive_class_by_name_or_by_code(reviews, tmp_path, positive):
    labelled = reviews.select([0, 1, 3])
    pack(labelled, tmp_path / "store", label="label", positive=positive)
    assert pack(labelled, tmp_path / "store", append=True).field("y").tolist() == [1, 0, 0] * 2


def test_a_store_of_codes_takes_more_codes(reviews, tmp_path):
    pack(reviews.select([0]), tmp_path / "store", label="label", types={"label": "int64"})
    packed = pack(reviews.select([1, 3]), tmp_path / "store", append=True)
    assert packed["label"] == [3, 0, 1]


def test_appending_goes_by_the_names(hf, reviews, tmp_path):
    pack(reviews, tmp_path / "store", label="label")
    features = hf.Features({"n": hf.Value("int64"), "label": hf.ClassLabel(names=["great", "odd"])})
    more = hf.Dataset.from_dict({"n": [6, 7], "label": [0, 1]}, features)
    packed = pack(more, tmp_path / "store", append=True)
    assert packed.field("y").tolist() == [*CODES, 3, 4] and packed["label"][-1] == "odd"


def test_a_code_without_a_name_is_a_bad_row(reviews, tmp_path):
    table = reviews.data.table.set_column(1, "label", pa.array([0, 4, 0, 0, 0, 0]))
    with pytest.raises(lf.InputError, match='row 2, column "label": expected one of its 4 classes'):
        pack(table, tmp_path / "store")


def test_indices_give_the_order(hf, reviews, tmp_path):
    for dataset in (reviews, hf.load_from_disk(saved(reviews, tmp_path))):
        some = dataset.shuffle(seed=1).filter(lambda row: row["n"] != 4)
        packed = pack(some, tmp_path / "store", label="label")
        assert packed["n"] == list(some["n"]) != [0, 1, 2, 3, 5]
        assert packed["label"] == [WORDS[n] for n in some["n"]]


def test_a_format_chooses_the_columns(reviews, tmp_path):
    assert [*pack(reviews.with_format("numpy", ["n"]), tmp_path / "store").columns] == ["n"]
    everything = reviews.with_format("numpy", ["n"], output_all_columns=True)
    assert [*pack(everything, tmp_path / "store").columns] == ["n", "label"]


def test_a_transform_is_applied_row_by_row(reviews, tmp_path):
    def halve(rows):
        return {"half": [n / 2 + len(rows["n"]) for n in rows["n"]], "label": rows["label"]}

    packed = pack(reviews.with_transform(halve), tmp_path / "store", label="label")
    assert packed.table == {"half": [1, 1.5, 2, 2.5, 3, 3.5], "label": WORDS}


def test_codes_that_a_transform_changes_lose_their_names(reviews, tmp_path):
    binary = reviews.with_transform(lambda rows: {"label": [int(c > 1) for c in rows["label"]]})
    assert pack(binary, tmp_path / "store", label="label")["label"] == [1, 0, 0, 0, 0, 1]


def test_arrays(hf, form, tmp_path):
    grids = np.arange(24, dtype="int16").reshape(4, 2, 3)
    steps = [np.full((n, 2, 2), n, "float32") for n in (1, 3, 2, 1)]
    features = {"grid": hf.Array2D((2, 3), "int16"), "steps": hf.Array3D((None, 2, 2), "float32")}
    dataset = hf.Dataset.from_dict({"grid": grids, "steps": steps}, hf.Features(features))
    packed = pack(form(dataset), tmp_path / "store")
    assert packed.field("grid").dtype == np.int16 and np.array_equal(packed.field("grid"), grids)
    assert packed["steps"] == [it.tolist() for it in steps]


def photos_in(folder, count=4):
    folder.mkdir(parents=True, exist_ok=True)
    for n in range(count):
        Image.new("RGB", (6, 4), (10 * n, 0, 0)).save(folder / f"{n}.png")
    return [str(folder / f"{n}.png") for n in range(count)]


def shades(path, field="image"):
    return lf.open(path).read()[field][:, 0, 0, 0].tolist()


@pytest.fixture
def photos(hf, tmp_path):
    paths = photos_in(tmp_path / "photos")
    paths[1] = {"bytes": (tmp_path / "photos/1.png").read_bytes(), "path": "gone.png"}
    return hf.Dataset.from_dict({"image": paths}, hf.Features({"image": hf.Image()}))


def test_images_by_path_or_embedded(photos, form, tmp_path):
    assert [*pack(form(photos), tmp_path / "store").columns] == ["image"]
    assert shades(tmp_path / "store") == [0, 10, 20, 30]


def test_images_under_the_names_of_their_members(photos, tmp_path):
    pack(photos, tmp_path / "store", exclude="image.path")
    assert shades(tmp_path / "store", "image.bytes") == [0, 10, 20, 30]


def test_images_that_a_transform_gives(photos, tmp_path):
    small = photos.with_transform(lambda rows: {"image": [it.reduce(2) for it in rows["image"]]})
    pack(small, tmp_path / "store")
    assert lf.open(tmp_path / "store").fields["image"].shape == (2, 3, 3)
    assert shades(tmp_path / "store") == [0, 10, 20, 30]


def test_a_missing_image_is_named(photos, tmp_path):
    (tmp_path / "photos/2.png").unlink()
    with pytest.raises(
        lf.InputError, match=r'row 3, column "image": the file .*2.png is not there'
    ):
        pack(photos, tmp_path / "store")
    pack(photos, tmp_path / "store", bad_rows="skip")
    assert shades(tmp_path / "store") == [0, 10, 30]


@pytest.mark.parametrize(
    ("path", "reason"), [("memory://a.png", "URLs are not fetched"), ("notes", "is not named as")]
)
def test_a_file_can_name_only_local_media(hf, tmp_path, path, reason):
    (tmp_path / "notes").write_text("private")
    schema = hf.Features({"image": hf.Image()}).arrow_schema
    with pa.ipc.new_stream(tmp_path / "rows.arrow", schema) as writer:
        writer.write_table(pa.table({"image": [{"path": path}]}, schema))
    with pytest.raises(lf.InputError, match=reason):
        pack(tmp_path / "rows.arrow", tmp_path / "store")


def test_lists_of_images_are_refused_unless_left_out(hf, tmp_path):
    features = hf.Features({"frames": hf.List(hf.Image()), "n": hf.Value("int8")})
    dataset = hf.Dataset.from_dict({"frames": [photos_in(tmp_path)], "n": [1]}, features)
    with pytest.raises(lf.InputError, match="a list of images"):
        pack(dataset, tmp_path / "store")
    assert pack(dataset, tmp_path / "store", exclude="frames").table == {"n": [1]}


@pytest.mark.parametrize("on_disk", [False, True])
def test_splits_are_never_joined_in_silence(hf, reviews, tmp_path, on_disk):
    splits = hf.DatasetDict(first=reviews.select([0, 1]), second=reviews.select([3]))
    if on_disk:
        splits.save_to_disk(splits := tmp_path / "splits")
    with pytest.raises(lf.InputError, match=r"(?s)first.*second.*table="):
        pack(splits, tmp_path / "store")
    with pytest.raises(lf.InputError, match='Did you mean "second"'):
        pack(splits, tmp_path / "store", table="secnd")
    assert pack(splits, tmp_path / "store", table="second")["n"] == [3]
    assert pack(splits, tmp_path / "store", table="*")["n"] == [0, 1, 3]


@pytest.mark.slow
def test_shuffled_rows_on_disk_keep_the_budget(hf, tmp_path):
    vectors = pa.FixedSizeListArray.from_arrays(np.ones(20_000 * 2500, np.float32), 2500)
    hf.Dataset(pa.table({"v": vectors}), fingerprint="ones").save_to_disk(tmp_path / "saved")
    setup = """
    import datasets
    shuffled = datasets.load_from_disk(sys.argv[1]).shuffle(seed=0)
    """
    code = 'assert len(lf.pack(shuffled, sys.argv[2], memory="64MB")) == 20_000'
    assert memory_added(code, tmp_path / "saved", tmp_path / "store", setup=setup) <= 64e6


def test_what_a_later_map_leaves_in_a_saved_folder_is_left_out(hf, reviews, tmp_path):
    folder = saved(reviews, tmp_path)
    hf.load_from_disk(folder).map(lambda row: {"n": row["n"] + 100})
    packed = pack(folder, tmp_path / "store")
    assert packed["n"] == list(range(6)) and "no part of the dataset: cache-" in packed.reports


def test_a_format_that_was_saved(reviews, tmp_path):
    folder = saved(reviews.with_format("numpy", ["n"]), tmp_path)
    packed = pack(folder, tmp_path / "store")
    assert [*packed.columns] == ["n"] and 'shows only "n"' in packed.reports
    assert pack(folder, tmp_path / "store", label="label")["label"] == WORDS


def test_a_repository_and_its_cache_give_the_rows_that_datasets_loads(hf, reviews, tmp_path):
    folder = tmp_path / "repository"
    (folder / "data").mkdir(parents=True)
    reviews.select([0, 1, 2]).to_csv(folder / "data/one.csv")
    reviews.select([3, 4]).to_csv(folder / "data/two.csv")
    files = [{"split": "train", "path": "data/one*"}, {"split": "later", "path": "data/two*"}]
    card = {"configs": [{"config_name": "default", "data_files": files}]}
    card["dataset_info"] = {"features": reviews.features._to_yaml_list()}
    (folder / "README.md").write_text(f"---\n{yaml.safe_dump(card)}---\n")
    loaded = hf.load_dataset(str(folder), split="later", cache_dir=tmp_path / "cache")
    expected = pack(loaded, tmp_path / "store", label="label").table
    assert expected == {"n": [3, 4], "label": WORDS[3:5]}
    for source in (folder, Path(loaded.cache_files[0]["filename"]).parent):
        assert pack(source, tmp_path / "store", table="later", label="label").table == expected
