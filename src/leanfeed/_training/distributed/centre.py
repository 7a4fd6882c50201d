"""The parameter server of the asynchronous methods: a thread of rank 0."""

import threading

import numpy as np

from leanfeed._training.distributed.group import WorkerGroup
from leanfeed._training.distributed.rules import Rule

_DONE = 0
_OFFER = 1


class Centre:
    """One round of commits. Every worker makes one, uses `exchange` at its own pace, and closes."""

    def __init__(self, rule: Rule, weights: np.ndarray, group: WorkerGroup) -> None:
        self._rule = rule
        self._weights = weights.copy()
        self._group = group
        self._commits = 0
        self._pulled_at = [0] * group.world_size
        self._lock = threading.Lock()
        self._error: Exception | None = None
        self._server = threading.Thread(target=self._serve, name="leanfeed-centre", daemon=True)
        if group.rank == 0:
            self._server.start()

    def exchange(self, offer: np.ndarray) -> np.ndarray:
        """Commit an offer, and return the weights to go on from."""
        if self._group.rank == 0:
            self._raise_servers_error()
            return self._commit(0, offer)
        self._group.send(np.array([_OFFER]), 0)
        self._group.send(offer, 0)
        answer = np.empty_like(offer)
        self._group.receive(answer, 0)
        return answer

    def close(self) -> np.ndarray:
        """Wait until every worker's last commit is in, and return the centre's weights."""
        if self._group.rank:
            self._group.send(np.array([_DONE]), 0)
        self._raise_servers_error()
        self._group.share(None)
        if self._group.rank == 0:
            self._server.join()
        return self._group.broadcast(self._weights)

    def _commit(self, rank: int, offer: np.ndarray) -> np.ndarray:
        with self._lock:
            missed = self._commits - self._pulled_at[rank]
            self._commits += 1
            self._pulled_at[rank] = self._commits
            return self._rule.commit(self._weights, offer, missed)

    def _serve(self) -> None:
        working = self._group.world_size - 1
        header = np.array([_DONE])
        offer = np.empty_like(self._weights)
        try:
            while working:
                rank = self._group.receive(header)
                if header[0] == _OFFER:
                    self._group.receive(offer, rank)
                    self._group.send(self._commit(rank, offer), rank)
                else:
                    working -= 1
        except Exception as error:
            self._error = error

    def _raise_servers_error(self) -> None:
        if self._error:
            raise self._error
