import numpy as np
import pytest
from support import run_command

import leanfeed as lf


@pytest.mark.slow
def test_verify_names_each_damaged_part_and_no_other(tmp_path):
    store = tmp_path / "store"
    lf.pack({name: np.full((1000, 2), n) for n, name in enumerate("abcd")}, store)
    done = run_command("verify", store)
    assert done.returncode == 0 and "is sound: 1,000 rows" in done.stdout

    flipped, cut, missing, sound = store.glob("parts/*")
    content = bytearray(flipped.read_bytes())
    content[len(content) // 2] ^= 1
    flipped.write_bytes(content)
    cut.write_bytes(cut.read_bytes()[:-1])
    missing.unlink()
    done = run_command("verify", store)
    assert done.returncode == 1 and "damaged in 3 of its 4 files" in done.stderr
    named = [part.name in done.stdout for part in (flipped, cut, missing, sound)]
    assert named == [True, True, True, False]

    manifest = store / "manifest.json"
    manifest.write_text(manifest.read_text().replace("1000", "1001"))
    done = run_command("verify", store)
    assert done.returncode == 1 and "manifest.json is damaged" in done.stderr
    assert "Traceback" not in done.stderr
