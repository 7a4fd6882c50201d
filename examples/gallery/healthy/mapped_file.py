"""Reading a mapped file raises the resident size, but the system can take those pages back."""

import mmap
import tempfile
import time

SIZE, STEPS = 400_000_000, 200

with tempfile.TemporaryFile() as file:
    file.truncate(SIZE)
    with mmap.mmap(file.fileno(), SIZE, access=mmap.ACCESS_READ) as data:
        for start in range(0, SIZE, SIZE // STEPS):
            sum(data[start : start + SIZE // STEPS : 4096])
            time.sleep(0.035)
