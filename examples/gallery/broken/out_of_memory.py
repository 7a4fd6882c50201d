"""killed: a cache grows to 600 MB. Run it where it may have less, such as in

systemd-run --user --scope -p MemoryMax=200M -p MemorySwapMax=0 python out_of_memory.py
"""

import time

cache = []
for _ in range(120):
    cache.append(b"x" * 5_000_000)
    time.sleep(0.05)
