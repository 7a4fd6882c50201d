"""leak, in native memory: a C library's buffer is never freed."""

import ctypes
import time

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
history = []
for step in range(250):
    ctypes.memset(libc.malloc(500_000), 1, 500_000)
    history.append(step)  # grows too, but is not to blame
    time.sleep(0.03)
