"""A plot of a run's history."""

import io
from collections.abc import Mapping, Sequence


def curves_png(history: Sequence[Mapping[str, float]], best_epoch: int, step: str) -> bytes:
    """One panel for each score that was also validated. Each `step` counts from 1."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    scores = [name for name in history[0] if f"val_{name}" in history[0]]
    scores = [name for name in scores if name != "rows" and not name.endswith("seconds")]
    scores = [it for it in scores if it == "loss" or history[0][it] != history[0]["loss"]]
    marker = "." if len(history) <= 50 else ""
    figure = Figure(figsize=(4.8 * len(scores), 3.6), dpi=120, layout="constrained")
    epochs = [record["epoch"] + 1 for record in history]
    for name, panel in zip(scores, figure.subplots(1, len(scores), squeeze=False)[0], strict=True):
        for key, label in [(name, "training"), (f"val_{name}", "validation")]:
            panel.plot(epochs, [record[key] for record in history], marker=marker, label=label)
        panel.axvline(best_epoch + 1, color="grey", linestyle=":", label="the model that was kept")
        panel.set(xlabel=step, title=name)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        panel.spines[["top", "right"]].set_visible(False)
        panel.legend(frameon=False)
    figure.savefig(picture := io.BytesIO(), format="png")
    return picture.getvalue()
