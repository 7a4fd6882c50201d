import runpy
from pathlib import Path

import pytest

pytest.importorskip("keras")


def test_the_recommender_learns_from_a_spark_dataframe(spark, tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "two_towers.py"))
    history = example["train"](spark, tmp_path / "views.lf", rows=30_000).history
    assert [epoch["rows"] for epoch in history] == [27_000] * 2
    assert history[-1]["val_auc"] > 0.95  # without the timestamp, 0.84 is the most there can be
