import subprocess
import sys
from pathlib import Path

import pytest

DEMO = Path(__file__).parents[2] / "examples/demo.py"


@pytest.mark.framework
def test_the_demo_trains_and_keeps_its_budget():
    done = subprocess.run([sys.executable, DEMO], capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "accuracy" in done.stdout
    assert "three shuffled epochs" in done.stdout
