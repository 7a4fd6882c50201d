import threading
from functools import partial

from support import memory_added

from leanfeed._system.threads import Threads


def occupied(pool):
    """Keep a pool's one thread busy until the event that this returns is set."""
    begun, release = threading.Event(), threading.Event()
    pool.submit(lambda: (begun.set(), release.wait()))
    begun.wait()
    return release


def test_urgent_tasks_go_first_and_cancelled_ones_never_run():
    done = []
    with Threads("test", 1) as pool:
        release = occupied(pool)
        futures = [pool.submit(partial(done.append, n), urgent=n == 2) for n in range(3)]
        futures[0].cancel()
        release.set()
        futures[1].result()
    assert done == [2, 1]


def test_closing_cancels_what_has_not_begun():
    with Threads("test", 1) as pool:
        release = occupied(pool)
        waiting = pool.submit(int)
        pool.close(grace_seconds=0)
        release.set()
    assert waiting.cancelled() and pool.submit(int).cancelled()


def test_idle_threads_end_and_others_take_their_place():
    pool = Threads("test", 2, idle_seconds=0)
    for _ in range(200):
        pool.submit(threading.current_thread).result().join()
    assert pool.submit(int).result() == 0


def test_a_closed_pool_leaves_nothing_in_its_threads_heaps():
    setup = """
    from leanfeed._system.threads import Threads
    np.ones(16_000_000, np.uint8)  # once this is freed, glibc keeps smaller blocks for reuse
    """
    code = """
    with Threads("test", 1) as pool:
        pool.submit(lambda: len(np.ones(12_000_000, np.uint8))).result()
    np.ones(20_000_000, np.uint8)
    """
    assert memory_added(code, setup=setup) < 24e6
