import threading
import time
from concurrent.futures import Future
from functools import partial

from leanfeed._feeding.ahead import Ahead


def test_while_one_thread_is_held_up_the_other_does_not_run_all_that_is_ahead():
    """Its heap would then stay that large."""
    ran = {}
    meanwhile = []

    def job(number):
        if number == 1:
            while len(ran) < 4:
                time.sleep(0.01)
            time.sleep(0.1)  # in which a fifth would be done
            meanwhile.extend(ran)
        ran[number] = threading.get_ident()
        return {"number": number}

    ahead = Ahead(2, 4, Future.result)  # room for four, and so one job to a task
    results = ahead.results((partial(job, number), 1) for number in range(20))
    assert [batch["number"] for batch, _ in results] == list(range(20))
    assert meanwhile == [0, 2, 3, 4]
    ahead.close(tidy=False)
    assert not {thread.ident for thread in threading.enumerate()} & set(ran.values())
