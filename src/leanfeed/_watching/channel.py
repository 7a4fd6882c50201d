"""The Unix socket on which probes report. It lies in a folder that only this user can enter."""

import contextlib
import json
import os
import selectors
import shutil
import socket
import tempfile
from collections.abc import Callable
from pathlib import Path

from leanfeed._watching.job import Report
from leanfeed._watching.probe import ADDRESS

_LONGEST_FOLDER = 70  # a socket's whole path must fit in about 100 bytes


def probe_environment(address: str) -> dict[str, str]:
    """The variables that start a probe in every new Python process."""
    startup = str(Path(__file__).with_name("startup"))
    path = os.pathsep.join(filter(None, [startup, os.environ.get("PYTHONPATH")]))
    return {ADDRESS: address, "PYTHONPATH": path}


class ProbeSocket:
    """Each connection brings one report, a line of JSON, and takes the watcher's requests back."""

    def __init__(self) -> None:
        parent = None if len(tempfile.gettempdir()) <= _LONGEST_FOLDER else "/tmp"
        self._folder = tempfile.mkdtemp(prefix="leanfeed-", dir=parent)
        self.address = os.path.join(self._folder, "watch")
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(self.address)
        self._listener.listen(1024)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)

    def serve(self, timeout: float, answer: Callable[[Report], dict[str, object]]) -> bool:
        """Deal with what arrives within `timeout`, if anything. No probe can block this."""
        ready = self._selector.select(timeout)
        for key, _ in ready:
            if key.fileobj is self._listener:
                link = self._listener.accept()[0]
                link.setblocking(False)
                self._selector.register(link, selectors.EVENT_READ, (link, bytearray()))
            else:
                self._receive(key.data[0], key.data[1], answer)
        return bool(ready)

    def close(self) -> None:
        """Stop listening. The probes notice, and stop."""
        for key in list(self._selector.get_map().values()):
            (key.data[0] if key.data else self._listener).close()
        self._selector.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _receive(
        self, link: socket.socket, text: bytearray, answer: Callable[[Report], dict[str, object]]
    ) -> None:
        more = b""
        with contextlib.suppress(OSError):
            text += (more := link.recv(1 << 16))
        if more and not text.endswith(b"\n"):
            return
        self._selector.unregister(link)
        with link, contextlib.suppress(OSError):
            if more:
                link.send(json.dumps(answer(json.loads(text))).encode())
