"""A cache fills steadily for the first half of the run, and then stays as it is."""

import time

cache = {}
for step in range(480):
    if step % 200 not in cache:
        cache[step % 200] = b"x" * 600_000
    time.sleep(0.025)
