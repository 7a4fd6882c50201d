"""The saved results, as the figures that the tables and the chart show."""

from lineup import LOADERS, ROWS, Case, cases

DEDICATED = [key for key, loader in LOADERS.items() if loader.dedicated]
PEERS = ["ram", "memmap", *DEDICATED]


def best(step, key, workload):
    """The result of a loader's fastest setting, with its `rate`. `None` if it has none."""
    results = [
        result | {"rate": ROWS[workload] / result["seconds"]}
        for case in cases(step, key)
        if case.workload == workload and (result := case.result())
    ]
    return max(results, key=lambda result: result["rate"], default=None)


def single(step, key, workload):
    """A conversion's or a shuffle's result."""
    return Case(step, key, workload).result()


def fastest(step, keys, workload):
    """Which of these loaders is fastest. `None` until all have results."""
    results = {key: best(step, key, workload) for key in keys}
    return max(results, key=lambda key: results[key]["rate"]) if all(results.values()) else None


def number(value):
    """Two or three significant digits, without an exponent."""
    places = 0 if value >= 10 else 1 if value >= 1 else 2 if value >= 0.1 else 3
    return f"{value:,.{places}f}"
