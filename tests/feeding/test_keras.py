from importlib.util import find_spec
from pathlib import Path

import pytest
from support import run_python


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["torch", "jax", "tensorflow"])
def test_keras_fits_evaluates_and_predicts_without_step_counts(backend, tmp_path):
    if not (find_spec("keras") and find_spec(backend)):
        pytest.skip(f"Keras on {backend} is not installed")
    checks = Path(__file__).with_name("keras_checks.py").read_text()
    run_python(checks, tmp_path, env={"KERAS_BACKEND": backend})
