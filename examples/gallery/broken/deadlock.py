"""stall: as validation starts, two threads take two locks in opposite order. End it with Ctrl-C."""

import threading
import time

model_lock, log_lock = threading.Lock(), threading.Lock()
both_hold_one = threading.Barrier(2)


def write_log():
    with log_lock:
        both_hold_one.wait()
        model_lock.acquire()


def validate():
    with model_lock:
        both_hold_one.wait()
        log_lock.acquire()


for _ in range(10):
    time.sleep(0.05)
threading.Thread(target=write_log, name="logger", daemon=True).start()
validate()
