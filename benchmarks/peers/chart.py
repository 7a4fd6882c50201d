"""The chart: rows a second for each loader, warm and cold."""

from figures import PEERS, best, number
from lineup import LOADERS, ROWS
from matplotlib.figure import Figure

TITLES = {"wide": "Wide rows", "narrow": "Narrow rows", "pairs": "Sentence pairs"}
COLOURS = {"leanfeed": "#0b6bcb", "ram": "#c9ccd1"}
PEER_COLOUR = "#7d838c"


def draw(path):
    keys = ["leanfeed", *PEERS]
    figure = Figure(figsize=(11, 8), layout="constrained")
    figure.suptitle("A shuffled epoch, in thousands of rows a second", fontweight="bold")
    for step, row in zip(("warm", "cold"), figure.subplots(2, 3, sharey=True), strict=True):
        for workload, axes in zip(ROWS, row, strict=True):
            _panel(axes, keys, [best(step, key, workload) for key in keys])
            axes.set_title(f"{TITLES[workload]}, {step} cache", loc="left", fontsize=11)
    figure.axes[0].invert_yaxis()
    figure.savefig(path, dpi=110)


def _panel(axes, keys, results):
    rates = [result["rate"] / 1000 if result else 0 for result in results]
    colours = [COLOURS.get(key, PEER_COLOUR) for key in keys]
    bars = axes.barh([LOADERS[key].title for key in keys], rates, color=colours)
    axes.bar_label(bars, [number(rate) if rate else "does not fit" for rate in rates], padding=3)
    axes.set(xlim=(0, max(rates) * 1.25), xticks=[])
    axes.tick_params(left=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
