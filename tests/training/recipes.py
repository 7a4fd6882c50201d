"""Runs the manual's recipes as they stand: to their end, and stopped and started again.

The tests call it in their own process, and run it as a script under torchrun.
"""

import contextlib
import os
import re
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from leanfeed._feeding.stream import Streamer

PAGE = Path(__file__).parents[2] / "docs" / "trainers.md"
SET_UP, *_BLOCKS = re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.DOTALL | re.MULTILINE)
RECIPES = dict(zip(["Trainer", "Lightning", "Accelerate"], _BLOCKS, strict=True))
STOPS = (7, 10)  # of 15 steps: within an epoch, and between two


class Stopped(Exception):
    pass


def everyone(value):
    if not torch.distributed.is_initialized():
        return [value]
    values = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value)
    return values


def run(recipe, folder, stop=None):
    """The recipe's variables, and its rows by epoch. It fails after `stop` steps."""
    folder.mkdir(exist_ok=True)
    names = {"__name__": "recipe"}
    seen = {}
    steps = []
    batches = Streamer.batches

    def spied(self, schedule, epoch, numbers, activity, *rest):
        is_training = self._options.shuffle and activity.kind == "feed"
        for step, batch in zip(
            numbers, batches(self, schedule, epoch, numbers, activity, *rest), strict=True
        ):
            if is_training:
                taken = schedule.take(range(step, step + 1))
                seen.setdefault(epoch, []).extend(taken.positions[: taken.real[0]].tolist())
            yield batch

    def count(*_):
        if len(steps) == stop:
            raise Stopped
        steps.append(None)

    from torch.optim.optimizer import register_optimizer_step_pre_hook

    with (
        contextlib.chdir(folder),
        register_optimizer_step_pre_hook(count),
        mock.patch.object(Streamer, "batches", spied),
        contextlib.suppress(Stopped),
    ):
        exec(SET_UP + RECIPES[recipe], names)
    everyone(None)
    return names, seen


def weights(names):
    return torch.cat([it.detach().cpu().ravel() for it in names["model"].parameters()]).numpy()


def check(recipe, folder):
    names, seen = run(recipe, folder / f"{recipe} whole")
    ranks = everyone(seen)
    for epoch in range(3):
        assert sorted(row for rank in ranks for row in rank[epoch]) == list(range(36))
    assert seen[0] != seen[1] != seen[2]
    if recipe == "Lightning":  # of 9 rows, so that two ranks need filler
        rows = {name: torch.from_numpy(it) for name, it in names["table"][36:].read().items()}
        expected = names["model"].cpu().losses(rows).mean().item()
        np.testing.assert_allclose(float(names["scores"]["val_loss"]), expected, rtol=1e-5)
    if recipe == "Trainer":
        predicted = names["trainer"].predict(names["valid"])
        assert (
            predicted.label_ids[:, 0].tolist() == names["texts"][36:].read()["text"][:, 0].tolist()
        )
        names["model"].eval()
        losses = [names["model"](**batch).loss.item() for batch in names["valid"]]
        np.testing.assert_allclose(
            names["scores"]["eval_loss"], np.average(losses, weights=[8, 1]), rtol=1e-5
        )
    for stop in STOPS:
        stopped, _ = run(recipe, folder / f"{recipe} {stop}", stop)
        assert not np.allclose(weights(stopped), weights(names), atol=1e-6, rtol=0)
        resumed, later = run(recipe, folder / f"{recipe} {stop}")
        assert 0 not in later
        np.testing.assert_allclose(weights(resumed), weights(names), atol=1e-7, rtol=0)


def check_refusal_of_prepared_ranks():
    import pytest
    from accelerate import Accelerator

    import leanfeed as lf

    accelerator = Accelerator(cpu=True)
    share = {"rank": accelerator.process_index, "world_size": 2}
    feed = lf.pack({"id": np.arange(32)}).batches(8, shuffle=True, **share).torch()
    with pytest.raises(lf.InputError, match="share them out among 2"):
        list(accelerator.prepare(torch.utils.data.DataLoader(feed, batch_size=None)))


if __name__ == "__main__":
    for name in RECIPES:
        check(name, Path(sys.argv[1]))
    check_refusal_of_prepared_ranks()
    Path(sys.argv[1], f"rank {os.environ['RANK']} of {len(everyone(None))} is done").touch()
