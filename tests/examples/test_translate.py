import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

SCRIPT = Path(__file__).parents[2] / "examples/translate.py"


def losses(output):
    return {int(step): float(loss) for step, loss in re.findall(r"step (\d+): \D+([\d.]+)", output)}


def test_a_killed_run_ends_as_an_unbroken_one_does(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    random = np.random.default_rng(0)
    sentences = [random.integers(0, 12, random.integers(2, 6)) for _ in range(400)]
    for side in "ab":
        lines = (" ".join(f"{side}{n}" for n in sentence) for sentence in sentences)
        (tmp_path / side).write_text("\n".join(lines))

    def start(folder):
        options = ["--folder", folder, "--tokens", "128", "--epochs", "2", "--every", "7"]
        command = [sys.executable, SCRIPT, "a", "b", *options]
        return subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True)

    with start("whole") as whole, start("broken") as broken:
        assert "step 7:" in broken.stdout.readline()
        broken.kill()
        broken.wait()
        with start("broken") as resumed:
            rest = resumed.stdout.read()
        expected = losses(whole.stdout.read())
    assert (whole.returncode, resumed.returncode) == (0, 0)
    assert rest.startswith("Resuming after step") and "-> b" in rest
    assert len(losses(rest)) > 1 and losses(rest).items() < expected.items()
    assert expected[max(expected)] < expected[7]
