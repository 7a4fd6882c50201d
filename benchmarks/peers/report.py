"""Fill in the page's template with tables of the saved results."""

import os
import platform
import re
import string
from pathlib import Path

from figures import DEDICATED, PEERS, best, fastest, number, single
from lineup import LIBRARIES, LOADERS, ROWS

FEEDS = [key for key, loader in LOADERS.items() if loader.makes_batches]
# The cache, leanfeed's loader, its rivals, and the workloads.
COMPARED = [
    ("warm", "leanfeed", DEDICATED, ROWS),
    ("warm", "leanfeed", ["ram"], ROWS),
    ("warm", "leanfeed-full", DEDICATED, ["wide"]),
    ("cold", "leanfeed", ["memmap"], ["narrow"]),
    ("cold", "leanfeed-full", DEDICATED, ["wide"]),
    ("cold", "leanfeed", ["straight"], ROWS),
    ("cold", "leanfeed-512", ["straight"], ROWS),
]
HEADLINE = """On two cores, in 128 MB, a shuffled epoch runs at {wide} the speed of NumPy arrays in RAM on wide rows,
{narrow} on narrow ones, and {pairs} on padded sentence pairs.
"""  # noqa: E501
# What a peer may win on: a title, the step, the figure (less is better), its scale and its unit.
CONTESTS = [
    ("Epoch, warm", "warm", "seconds", 1, "s"),
    ("Epoch, cold", "cold", "seconds", 1, "s"),
    ("CPU time, warm", "warm", "cpu", 1, "s"),
    ("First batch, warm", "warm", "first", 1e3, "ms"),
    ("First batch, cold", "cold", "first", 1e3, "ms"),
    ("Private memory", "warm", "private", 1e-6, "MB"),
    ("Shuffle over 32 steps", "quality", "steps", 1, "times the variance"),
    ("Conversion", "convert", "cpu", 1, "CPU s"),
]


def _table(header, rows, words=1):
    """Markdown, with the first `words` columns to the left and the rest to the right."""
    rule = ["---"] * words + ["--:"] * (len(header) - words)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])


def _result(step, key, workload):
    return (best if step in ("warm", "cold") else single)(step, key, workload)


def _by_workload(step, keys, columns):
    """A row for each loader. `columns` maps a title to a function of the result."""
    header = ["Loader", *(f"{name}: {title}" for title in columns for name in ROWS)]
    rows = []
    for key in keys:
        results = [_result(step, key, name) for name in ROWS]
        cells = [cell(result) if result else "" for cell in columns.values() for result in results]
        if any(cells):
            rows.append([LOADERS[key].title, *cells])
    return _table(header, rows)


def _figure(name, scale=1):
    return lambda result: number(result[name] * scale)


def _speed(step):
    columns = {
        "k rows/s": lambda result: "≈" * result["cut"] + number(result["rate"] / 1000),
        "CPU s": _figure("cpu"),
        "first, ms": _figure("first", 1000),
    }
    return _by_workload(step, FEEDS if step == "warm" else LOADERS, columns)


def _ratio(step, ours, rival, workload):
    ratio = best(step, ours, workload)["rate"] / best(step, rival, workload)["rate"]
    return f"{ratio:.2f}x" if ratio < 100 else f"{ratio:,.0f}x"


def comparison():
    """Of the cases that have results."""
    rows = []
    for step, ours, rivals, workloads in COMPARED:
        for workload in workloads:
            rival = fastest(step, rivals, workload)
            if rival and best(step, ours, workload):
                against = LOADERS[rival].title
                if len(rivals) > 1:
                    against += " (the fastest loader)"
                ratio = _ratio(step, ours, rival, workload)
                rows.append([step, LOADERS[ours].title, against, workload, ratio])
    return _table(["Cache", "Feed", "Against", "Workload", "Speed"], rows, words=4)


def _write_headline(readme):
    """The sentence under the chart comes from the chart's own data."""
    ratios = {workload: _ratio("warm", "leanfeed", "ram", workload) for workload in ROWS}
    sentence = HEADLINE.format(**ratios)
    readme.write_text(re.sub(r"On two cores, in 128 MB.*\n.*\n", sentence, readme.read_text()))


def _wins():
    rows = []
    for title, step, name, scale, unit in CONTESTS:
        for workload in ROWS:
            own = _result(step, "leanfeed", workload)[name]
            results = {key: _result(step, key, workload) for key in PEERS}
            ahead = {key: r[name] for key, r in results.items() if r and r[name] < own}
            if ahead:
                winner = min(ahead, key=ahead.get)
                others = f", and {len(ahead) - 1} more" * (len(ahead) > 1)
                shown = [f"{number(value * scale)} {unit}" for value in (ahead[winner], own)]
                rows.append([title, workload, LOADERS[winner].title + others, *shown])
    return _table(["Measure", "Workload", "Ahead of leanfeed", "Best", "leanfeed"], rows, words=3)


def _settings():
    rows = []
    for key, loader in LOADERS.items():
        result = best("warm", key, "wide")
        counts = [str(setting["workers"]) for setting in loader.settings if "workers" in setting]
        release = f"{LIBRARIES[loader.module].package} {result['version']}"
        imports = number(result["imports"] / 1e6)
        rows.append([loader.title, release, loader.how, " or ".join(counts), imports])
    return _table(["Loader", "Release", "Setting", "Workers", "Imports, MB"], rows, words=3)


def _subsets():
    return "; ".join(
        f"`{library.package}` "
        + " and ".join(f"{rows:,} rows of {name}" for name, rows in library.subsets.items())
        for library in LIBRARIES.values()
        if library.subsets
    )


def _hardware():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = dict(map(str.strip, line.split(":", 1)) for line in lines if ":" in line)
    kind = "virtual machine" if "hypervisor" in facts.get("flags", "") else "machine"
    return f"{len(os.sched_getaffinity(0))} cores of an {facts.get('model name', 'unnamed')} {kind}"


def write(docs):
    import chart

    converters = {LOADERS[key].module: key for key in reversed(FEEDS)}
    memory = {"private": _figure("private", 1e-6), "file-backed": _figure("mapped", 1e-6)}
    shuffle = {"sorted": _figure("sorted"), "runs": _figure("runs"), "32 steps": _figure("steps")}
    conversion = {"CPU s": _figure("cpu"), "MB": _figure("bytes", 1e-6)}
    page = string.Template(Path(__file__).with_name("page.md").read_text()).substitute(
        hardware=_hardware(),
        python=platform.python_version(),
        comparison=comparison(),
        wins=_wins(),
        warm=_speed("warm"),
        cold=_speed("cold"),
        memory=_by_workload("warm", FEEDS, memory),
        shuffle=_by_workload("quality", FEEDS, shuffle),
        conversion=_by_workload(
            "convert", [k for k in FEEDS if k in converters.values()], conversion
        ),
        settings=_settings(),
        subsets=_subsets(),
    )
    (docs / "images").mkdir(exist_ok=True)
    (docs / "peers.md").write_text(page)
    chart.draw(docs / "images" / "peers.png")
    _write_headline(docs.parent / "README.md")
