import json
import os
import re

import numpy as np
import pytest
from support import run_command

import leanfeed as lf


@pytest.mark.slow
def test_info_shows_columns_and_classes_as_text(tmp_path):
    rows = [{"age": n if n % 4 else None, "\x1b[2Jlabel": "ab"[n < 5]} for n in range(20)]
    lf.pack(rows, tmp_path / "store", label=1)
    shown = run_command("info", tmp_path / "store").stdout
    assert "20 rows" in shown and "\x1b" not in shown and "\\x1b[2Jlabel" in shown
    assert re.search(r"age +float32 +25.0% +1 to 19 +10 +[▁-█]", shown)
    assert re.search(r"a +15 +75.0%\nb +5 +25.0%", shown)
    plain = run_command("info", tmp_path / "store", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert plain.returncode == 0 and "1 to 19" in plain.stdout


@pytest.mark.slow
def test_a_large_store_is_sampled_but_what_pack_counted_is_exact(tmp_path):
    rows = 1_500_000
    price = np.random.default_rng(0).normal(size=rows).astype(np.float32)
    price[[17_001, 17_002]] = 1234.5, np.nan
    lf.pack({"price": price, "y": np.arange(rows) // 1_000_000}, tmp_path / "store")
    quick, exact = (
        json.loads(run_command("info", tmp_path / "store", "--json", *more).stdout)
        for more in ([], ["--exact"])
    )
    assert quick["sampled"] < rows / 2 and exact["sampled"] is None
    assert quick["rows"] == rows and quick["fields"]["y"]["dtype"] == "int64"
    for found in (quick["columns"]["price"], exact["columns"]["price"]):
        assert (found["max"], found["missing"], found["estimated"]) == (1234.5, 1, [])
    assert exact["classes"] == {"0": 1_000_000, "1": 500_000}
    assert quick["classes"] == pytest.approx(exact["classes"], rel=0.05)


@pytest.mark.slow
def test_a_missing_store_is_a_short_error(tmp_path):
    done = run_command("info", tmp_path / "nothing")
    assert done.returncode == 1 and done.stderr.startswith("error: There is no store")
