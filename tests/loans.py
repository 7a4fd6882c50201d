"""A table with all that trees must cope with: gaps, accents, weights, groups and times."""

import numpy as np
import pytest

import leanfeed as lf

pd = pytest.importorskip("pandas")

RISKS = {"Åre": 1.5, "Oslo": -1.0, "北京": 0.5, "Lima": -0.5, "São Paulo": 0.0}
INPUTS = ["income", "age [years]", "town", "floor"]


def loans(rows=2000, seed=0):
    random = np.random.default_rng(seed)
    income = random.normal(size=rows).astype("f4")
    town = random.choice(list(RISKS), rows)
    floor = random.choice([1, 2, 10], rows)
    risk = -1.5 * income + [RISKS[it] for it in town] + (floor == 2)
    amount = (100 * risk + random.normal(size=rows)).astype("f4")
    return pd.DataFrame(
        {
            "income": np.where(random.random(rows) < 0.1, np.nan, income),
            "age [years]": random.integers(18, 80, rows),
            "town": np.where(random.random(rows) < 0.05, None, town),
            "floor": floor,
            "customer": random.integers(0, rows // 5, rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 120, rows), "D"),
            "share": random.uniform(0.5, 2, rows).astype("f4"),
            "amount": amount,
            "grade": np.array(["A", "B", "C"])[np.digitize(amount, [-50, 80])],
            "late": np.where(risk + random.logistic(size=rows) > 0, "yes", "no"),
        }
    )


def packed(frame, label="late", extra=(), **options):
    types = {"floor": "category"} | options.pop("types", {})
    return lf.pack(frame, label=label, columns=[*INPUTS, *extra], types=types, **options)


def as_matrix(data):
    """Numbers, then codes from 0, with NaN for a gap."""
    rows = data.read()
    codes = np.where(rows["categories"] > 0, rows["categories"] - 1, np.nan)
    return np.hstack([rows["x"], codes], dtype=np.float32), rows["y"]
