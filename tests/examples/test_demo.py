import subprocess
import sys
from pathlib import Path

import pytest

DEMO = Path(__file__).parents[2] / "examples/demo.py"


@pytest.mark.framework
def test_the_demo_trains_and_keeps_its_budget():
    command = [sys.executable, DEMO, "100000"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "accuracy" in done.stdout
    for step in ("Packed", "Ten trees", "A network's shuffled epoch"):
        assert f"{step} in" in done.stdout
