"""What failed on releases just below the declared bounds. `make release-check` runs it at them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import run_command

import leanfeed as lf


@pytest.mark.parametrize("page_bytes", [None, 1024])
@pytest.mark.parametrize("rows", [3_000, 100_000])
def test_parquet_is_read_through_a_buffer(tmp_path, rows, page_bytes):
    table = pa.table({"a": np.arange(float(rows)), "y": np.arange(rows) % 2})
    pq.write_table(table, tmp_path / "a.parquet", data_page_size=page_bytes)
    data = lf.pack(tmp_path / "a.parquet", tmp_path / "a.lf", label="y")
    np.testing.assert_array_equal(data.read()["x"].ravel(), np.arange(rows))


@pytest.mark.slow
def test_the_command_names_a_missing_argument():
    done = run_command("info")
    assert done.returncode == 2 and "Missing argument" in done.stderr


@pytest.mark.framework
def test_workers_form_a_group_in_which_each_has_a_gpu_to_name(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")

    def place(rank, world_size):
        import os

        from torch import distributed

        return distributed.get_rank(), os.environ["CUDA_VISIBLE_DEVICES"], os.environ["LOCAL_RANK"]

    assert lf.launch(place, workers=2) == [(0, "0", "0"), (1, "1", "0")]
