"""`leanfeed plan`, against what reading and packing the whole file really gives."""

import csv
import gzip
import json
import sys

import numpy as np
import pytest
from support import run_command

import leanfeed as lf
from leanfeed._packing.estimate import counting, estimate, trial
from leanfeed._packing.options import Request

pd = pytest.importorskip("pandas")
ROWS = 120_000


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    numbers = {f"n{i}": random.normal(size=ROWS).round(4).astype("float32") for i in range(8)}
    words = np.array(["red", "green", "ultramarine", "a somewhat longer remark"])
    return pd.DataFrame(
        {
            "id": np.arange(ROWS),
            **numbers,
            "colour": random.choice(words, ROWS),
            "note": [f"{n} " + "word " * (n % 23) for n in random.integers(0, 10**9, ROWS)],
            "label": random.integers(0, 2, ROWS),
        }
    )


@pytest.fixture(scope="module")
def files(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    text = table.to_csv(index=False).encode()
    (folder / "t.csv").write_bytes(text)
    (folder / "t.csv.gz").write_bytes(gzip.compress(text, 1))
    table.to_parquet(folder / "t.parquet", row_group_size=10_000)
    (folder / "parts").mkdir()
    header, *lines = text.splitlines(keepends=True)
    for part in range(30):
        content = header + b"".join(lines[part * 4000 : (part + 1) * 4000])
        (folder / "parts" / f"part-{part}.gz").write_bytes(gzip.compress(content, 1))
    return folder


@pytest.fixture
def hurried(monkeypatch):
    """No time to read on, which makes a small file stand for a huge one."""
    monkeypatch.setattr(trial, "SECONDS", 0)
    monkeypatch.setattr(counting, "SECONDS", 0)


@pytest.fixture(scope="module")
def bytes_as_lists(files):
    with open(files / "t.csv") as file:
        lines = list(csv.reader(file))[1::10]
    rows = [[*map(float, line[:9]), *line[9:11], float(line[11])][:] for line in lines]
    return 10 * sum(8 + sys.getsizeof(row) + sum(map(sys.getsizeof, row)) for row in rows)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "parts", "t.parquet"])
def test_a_sample_gives_rows_and_sizes_within_15_percent(name, files, bytes_as_lists, hurried):
    found = estimate(Request(str(files / name), label="label"))
    whole = pd.read_parquet(files / name) if "parquet" in name else pd.read_csv(files / "t.csv")
    store = files / f"{name}.lf"
    lf.pack(files / name, store, label="label")
    assert found.rows_are_exact == ("parquet" in name)
    assert found.rows == pytest.approx(ROWS, rel=0.05)
    assert found.list_bytes == pytest.approx(bytes_as_lists, rel=0.15)
    assert found.pandas_bytes == pytest.approx(whole.memory_usage(deep=True).sum(), rel=0.15)
    stored = sum(file.stat().st_size for file in store.glob("parts/*"))
    assert found.store_bytes == pytest.approx(stored, rel=0.15)


@pytest.mark.slow
def test_plain_text_whose_rows_get_longer_is_sampled_all_along(tmp_path, hurried):
    lines = (f"{row},{row} {'word ' * (4 + row // 4000)}\n" for row in range(200_000))
    (tmp_path / "t.csv").write_text("id,text\n" + "".join(lines))
    found = estimate(Request(str(tmp_path / "t.csv")))
    assert found.rows == pytest.approx(200_000, rel=0.05)
    whole = pd.read_csv(tmp_path / "t.csv")
    assert found.pandas_bytes == pytest.approx(whole.memory_usage(deep=True).sum(), rel=0.15)


@pytest.mark.parametrize("kind", ["npy", "npz", "h5"])
def test_arrays_state_their_rows(kind, tmp_path, hurried):
    x = np.random.default_rng(0).standard_normal((90_000, 32), np.float32)
    path = tmp_path / f"t.{kind}"
    if kind == "h5":
        with pytest.importorskip("h5py").File(path, "w") as file:
            file["x"] = x
    else:
        np.save(path, x) if kind == "npy" else np.savez(path, x=x)
    found = estimate(Request(str(path)))
    assert (found.rows, found.rows_are_exact) == (90_000, True)
    assert found.store_bytes == pytest.approx(x.nbytes, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["housing.csv", "titanic.csv", "bank.csv"])
def test_real_tables(name, real_data):
    path = real_data / "tabular" / name
    whole, found = pd.read_csv(path, sep=None, engine="python"), estimate(Request(str(path)))
    assert found.rows == len(whole)
    assert found.pandas_bytes == pytest.approx(whole.memory_usage(deep=True).sum(), rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["t.csv.gz", "t.parquet"])
def test_the_least_budgets_really_do(name, files, tmp_path):
    found = json.loads(run_command("plan", files / name, "--json").stdout)
    done = run_command("pack", files / name, tmp_path / "t.lf", "--memory", found["pack"]["least"])
    assert done.returncode == 0, done.stderr
    data, least = lf.open(tmp_path / "t.lf"), found["feed"]["least"]
    assert sum(len(b["x"]) for b in data.batches(256, shuffle=True, memory=least)) == ROWS
    with pytest.raises(lf.BudgetError):
        data.batches(256, shuffle=True, memory=least // 2)


@pytest.mark.slow
def test_it_says_whether_the_job_fits(files):
    roomy = run_command("plan", files / "t.csv", "--workers", 4, "--memory", "2GB").stdout
    tight = run_command("plan", files / "t.csv", "--workers", 64, "--memory", "2GB").stdout
    for line in ("Rows", "Python lists", "pandas DataFrame", "As a store", "Time to pack", "least"):
        assert line in roomy
    assert "The job fits in 2 GB with 4 workers" in roomy
    assert "does not fit" in tight


def test_a_store_can_be_planned_too(tmp_path):
    lf.pack({"x": np.ones((1000, 4), np.float32)}, tmp_path / "t.lf")
    found = estimate(Request(str(tmp_path / "t.lf")))
    (rows,) = (tmp_path / "t.lf/parts").iterdir()
    assert (found.rows, found.store_bytes, found.pack) == (1000, rows.stat().st_size, None)


@pytest.mark.parametrize(
    ("source", "packing", "options", "says"),
    [
        ("absent.csv", {}, {}, "no file"),
        ("t.csv", {"label": "lable"}, {}, "Did you mean"),
        ("t.csv", {}, {"memory": "lots"}, "not a size"),
        ("t.csv", {}, {"workers": 0}, "workers"),
    ],
)
def test_bad_input_is_refused(files, source, packing, options, says):
    with pytest.raises(lf.InputError, match=says):
        estimate(Request(str(files / source), **packing), **options)
