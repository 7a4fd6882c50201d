"""An S3-compatible server on loopback, which counts what it serves and fails on request."""

import itertools
import logging
import os
import threading
from typing import NamedTuple

import pytest

_buckets = itertools.count()


class Request(NamedTuple):
    method: str
    path: str
    sent: int


class Server:
    """`fault(method, path)` may return an HTTP status to answer with, or "cut" for half a body."""

    def __init__(self, app):
        self._app = app
        self._one_at_a_time = threading.Lock()  # moto isn't safe for threads
        self.requests = []
        self.fault = None
        self.environment = {}

    def __call__(self, environ, start_response):
        from werkzeug.wrappers import Response

        method, path = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        fault = self.fault and self.fault(method, path)
        if isinstance(fault, int):
            return Response(status=fault)(environ, start_response)
        with self._one_at_a_time:
            response = Response.from_app(self._app, environ, buffered=True)
        body = response.get_data()
        self.requests.append(Request(method, path, len(body)))
        start_response(response.status, response.headers.to_wsgi_list())
        return [body[: len(body) // 2] if fault == "cut" else body]

    def downloads(self):
        """The sizes of all downloads of a store's parts since the last call."""
        requests, self.requests = self.requests, []
        return [it.sent for it in requests if it.method == "GET" and "/parts/" in it.path]


@pytest.fixture(scope="session")
def s3_server():
    pytest.importorskip("s3fs")
    moto = pytest.importorskip("moto.moto_server.werkzeug_app")
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = Server(moto.create_backend_app("s3"))
    listener = make_server("127.0.0.1", 0, server, threaded=True)
    threading.Thread(target=listener.serve_forever, daemon=True).start()
    server.environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{listener.port}",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_MAX_ATTEMPTS": "1",  # so that it is leanfeed's retries that are tested
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        yield server
    listener.shutdown()


@pytest.fixture
def bucket(s3_server, tmp_path, monkeypatch):
    """The URL of an empty bucket. The cache is empty too."""
    import fsspec

    monkeypatch.setenv("LEANFEED_CACHE", str(tmp_path / "cache"))
    url = f"s3://bucket-{next(_buckets)}"
    fsspec.filesystem("s3").mkdir(url)
    s3_server.requests.clear()
    yield url
    s3_server.fault = None
    fsspec.filesystem("s3").invalidate_cache()
    fsspec.filesystem("s3").rm(url, recursive=True)
