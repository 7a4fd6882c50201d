"""Web servers, the Hugging Face hub and WebHDFS, as stand-ins on loopback for the real clients."""

import hashlib
import http.server
import io
import json
import posixpath
import re
import sys
import threading
import time
import zipfile
from email.utils import formatdate
from urllib.parse import parse_qsl, unquote, urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import leanfeed as lf
from leanfeed._files import faults, folder_at, volume

pytestmark = pytest.mark.cluster
aiohttp = pytest.importorskip("aiohttp")

ROWS = b"a,y\n1,0\n2,1\n"
CHANGED = b"a,y\n1,1\n2,0\n"
LONG = b"a,y\n" + b"".join(b"%d,%d\n" % (n, n % 2) for n in range(30_000))


class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self):
        self.server.asked.append((self.command, self.path))
        status, body, headers = self.server.script(self) or self.server.serve(self)
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.server.sent += len(body := body[: self.server.cut_at])
            self.wfile.write(body)

    do_HEAD = do_GET = do_PUT = do_POST = do_DELETE = answer

    def log_message(self, *args):
        pass


class Server(http.server.ThreadingHTTPServer):
    """`script(request)` may answer in its place, with a status, a body and headers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.asked, self.sent, self.cut_at = {}, [], 0, None
        self.has_ranges = True
        self.script = lambda request: None
        self.headers = lambda body: {"ETag": hashlib.sha1(body).hexdigest()}

    def handle_error(self, *args):
        pass  # a client may hang up

    def serve(self, request, path=None):
        body = self.files.get(path or unquote(urlsplit(request.path).path))
        if body is None:
            return 404, b"", {}
        span = re.match(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))
        if span and self.has_ranges:
            return 206, body[int(span[1]) : int(span[2] or len(body)) + 1], self.headers(body)
        return 200, body, self.headers(body)


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("LEANFEED_CACHE", str(tmp_path / "cache"))
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def labels(url):
    return lf.pack(url, label="y").read()["y"].tolist()


def test_a_file_is_downloaded_once_and_then_let_go(site, tmp_path):
    site.files["/a.csv"] = LONG
    assert len(labels(f"{site.url}/a.csv")) == len(labels(f"{site.url}/a.csv")) == 30_000
    assert site.sent == len(LONG)
    assert not list(tmp_path.glob("cache/scratch/*/[!.]*"))


def test_a_download_has_no_time_limit_and_follows_a_proxy(site, monkeypatch):
    monkeypatch.setattr(aiohttp.client, "DEFAULT_TIMEOUT", aiohttp.ClientTimeout(total=0.01))
    site.script = lambda request: time.sleep(0.03)
    site.files["/a.csv"] = ROWS
    monkeypatch.setenv("http_proxy", site.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert labels(f"{site.url}/a.csv") == [0, 1]
    assert all(path.startswith(site.url) for _, path in site.asked)  # as a proxy is asked


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_cut_download_goes_on(site, monkeypatch, has_ranges):
    monkeypatch.setattr(volume, "_PATIENCE", 0)
    site.files["/a.csv"], site.has_ranges = LONG, has_ranges
    cuts = iter([50_000] * 4)

    def cut(request):
        site.cut_at = next(cuts, None) if request.command == "GET" else None
        if not has_ranges and "Range" in request.headers:
            site.cut_at = None

    site.script = cut
    assert lf.pack(f"{site.url}/a.csv", label="y").read()["x"].ravel().tolist() == [*range(30_000)]
    assert not has_ranges or site.sent < 2 * len(LONG)


@pytest.mark.parametrize("told", ["etag", "date", "date just now", "length", "nothing"])
def test_a_changed_file_never_gives_the_old_store(site, told):
    changed_at = time.time() if told == "date just now" else 1e9
    if told != "etag":
        site.headers = lambda body: {
            "Last-Modified": formatdate(changed_at, usegmt=True) if "date" in told else None,
            **({"Content-Length": None} if told == "nothing" else {}),
        }
    site.files["/a.csv"] = ROWS
    assert labels(f"{site.url}/a.csv") == [0, 1]
    site.files["/a.csv"], changed_at = CHANGED, time.time() if changed_at > 1e9 else 1.1e9
    assert labels(f"{site.url}/a.csv") == [1, 0]


@pytest.mark.parametrize("status", [401, 403, 400])
def test_a_refusal_is_not_asked_again(site, status):
    site.script = lambda request: (status, b"", {})
    with pytest.raises(lf.StoreError, match=f"a.csv: .*{status}"):
        lf.pack(f"{site.url}/a.csv")
    assert [method for method, _ in site.asked] == ["HEAD", "GET"]


def test_a_server_that_asks_for_a_pause_gets_it(site, monkeypatch):
    pauses = []
    monkeypatch.setattr(volume.time, "sleep", pauses.append)
    site.files["/a.csv"] = ROWS
    site.script = lambda request: None if pauses else (429, b"", {"Retry-After": 200})
    assert labels(f"{site.url}/a.csv") == [0, 1] and pauses == [200]
    error = aiohttp.ClientResponseError(None, (), status=429, headers={"RateLimit": "a;r=0;t=55"})
    assert faults.wait_asked_by(error) == 55


def test_a_query_is_no_path(site):
    site.files["/a.csv"] = ROWS
    data = lf.pack(f"{site.url}/a.csv?token=ab/_cd/", label="y")
    assert data.read()["x"].tolist() == [[1], [2]] and list(data.fields) == ["x", "y"]
    assert {path for _, path in site.asked} == {"/a.csv?token=ab/_cd/"}


@pytest.mark.parametrize("pattern", ["", "/", "/*.csv"])
def test_an_index_page_gives_its_files(site, pattern):
    links = "".join(f'<a href="{it}">' for it in ["?C=N", "../", "/elsewhere", "a.csv", "b.csv"])
    pages = {
        "/in": (301, b"", {"Location": "/in/"}),
        "/in/": (200, f"<html>{links}".encode(), {"Content-Type": "text/html"}),
    }
    site.script = lambda request: pages.get(request.path)
    site.files = {"/in/a.csv": ROWS, "/in/b.csv": ROWS}
    assert labels(f"{site.url}/in{pattern}") == [0, 1, 0, 1]
    site.files["/in/b.csv"] = CHANGED
    assert labels(f"{site.url}/in{pattern}") == [0, 1, 1, 0]


def test_files_in_a_remote_archive_are_named_by_a_chain(site):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in {"in/a.csv": ROWS, "in/b.csv": CHANGED, "c.txt": b"no"}.items():
            archive.writestr(name, content)
    site.files["/_all.zip"] = buffer.getvalue()
    for inner in ("in/*.csv", "in", "**/*.csv"):
        assert labels(f"zip://{inner}::{site.url}/_all.zip") == [0, 1, 1, 0]


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_store_on_a_web_server_is_read_and_split(site, tmp_path, has_ranges):
    lf.pack({"x": np.arange(9000.0)[:, None], "y": np.arange(9000) % 2}, tmp_path / "a.lf")
    files = filter(lambda it: it.is_file(), (tmp_path / "a.lf").rglob("*"))
    site.files = {f"/{it.relative_to(tmp_path)}": it.read_bytes() for it in files}
    site.has_ranges = has_ranges
    data = lf.open(f"{site.url}/a.lf")
    assert data.read()["x"].ravel().tolist() == list(range(9000))
    assert [len(it) for it in data.split(0.5, 0.5, stratify="y")] == [4500, 4500]
    assert {method for method, _ in site.asked} == {"GET", "HEAD"}


@pytest.mark.parametrize(("module", "url"), [("aiohttp", "http"), ("huggingface_hub", "hf")])
def test_a_missing_driver_is_named(site, monkeypatch, module, url):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install \"leanfeed\[(http|hub)\]"):
        lf.pack(site.url.replace("http", url) + "/a.csv")


@pytest.fixture
def hub(site, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "ENDPOINT", site.url)
    template = site.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    assert sys.modules["huggingface_hub"].hf_hub_url("o/d", "a").startswith(site.url)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)

    def answer(request):
        if "/resolve/" in request.path:
            return site.serve(request, request.path.rpartition("/")[2])
        tree = [
            {"type": "file", "path": name, "size": len(it), "oid": hashlib.sha1(it).hexdigest()}
            for name, it in site.files.items()
        ]
        return 200, json.dumps(tree if "/tree/" in request.path else {"id": "o/d"}).encode(), {}

    site.script = answer
    return site


def test_the_hub_is_asked_little(hub):
    columns = np.random.default_rng(0).random((2, 400_000))
    pq.write_table(pa.table(list(columns), ["a", "b"]), buffer := io.BytesIO())
    hub.files = {"big.parquet": buffer.getvalue()} | {f"{n}.csv": ROWS for n in range(40)}
    for source, files in [
        ("hf://datasets/o/d/big.parquet", 1),
        ("hf://datasets/o/d/*.csv", 40),
        ([f"hf://datasets/o/d/{n}.csv" for n in range(39)], 39),
    ]:
        hub.asked.clear()
        assert len(lf.pack(source)) == (2 * files if files > 1 else 400_000)
        downloads = sum("/resolve/" in path for _, path in hub.asked)
        assert downloads == files and len(hub.asked) - downloads <= 4
    assert labels("hf://datasets/o/d/0.csv") == [0, 1]
    hub.files["0.csv"] = CHANGED
    assert labels("hf://datasets/o/d/0.csv") == [1, 0]


@pytest.fixture
def hdfs(site):
    """Its RENAME answers false if the target exists. `site.renames` is how many it will do."""
    pytest.importorskip("requests")
    files, site.renames = site.files, 10**9

    def status(path):
        kind = "FILE" if path in files else "DIRECTORY"
        length = len(files.get(path, b""))
        return {"pathSuffix": posixpath.basename(path), "type": kind, "length": length}

    def answer(request):
        url = urlsplit(request.path)
        path, asked = unquote(url.path).removeprefix("/webhdfs/v1"), dict(parse_qsl(url.query))
        data, op = request.rfile.read(int(request.headers.get("Content-Length", 0))), asked["op"]
        inside = {it[0] for name in files if (it := re.match(f"{re.escape(path)}/[^/]+", name))}
        if op in ("CREATE", "APPEND", "OPEN") and "datanode" not in asked:
            return 307, b"", {"Location": f"{site.url}{request.path}&datanode=1"}
        if op in ("CREATE", "APPEND"):
            files[path] = (files[path] if op == "APPEND" else b"") + data
        elif op == "DELETE":
            files.pop(path, None)
        elif op == "RENAME" and asked["destination"] not in files and site.renames:
            files[asked["destination"]] = files.pop(path)
            site.renames -= 1
        elif op not in ("MKDIRS", "RENAME") and path not in files and not inside:
            fault = {"exception": "FileNotFoundException", "message": path}
            return 404, json.dumps({"RemoteException": fault}).encode(), {}
        elif op == "OPEN":
            return 200, files[path][int(asked["offset"]) :][: int(asked["length"])], {}
        told = {"FileStatus": status(path), "FileStatuses": {"FileStatus": [*map(status, inside)]}}
        return 200, json.dumps(told).encode(), {}

    site.script = answer
    return site.url.replace("http", "webhdfs") + "/data/a.lf"


@pytest.mark.slow
def test_hdfs_replaces_a_manifest_and_survives_a_stop_halfway(hdfs, site):
    def rows(count):
        return {"x": np.full((count, 1), count, np.float32)}

    lf.pack(rows(100), hdfs)
    assert len(lf.pack(rows(50), hdfs, append=True)) == 150
    site.renames = 2  # the part's, and the new manifest's first
    with pytest.raises(lf.StoreError, match="didn't rename"):
        lf.pack(rows(7), hdfs, append=True)
    assert "/data/a.lf/manifest.json" not in site.files
    assert len(lf.open(hdfs).read()["x"]) == 157
    site.renames = 10**9
    assert len(lf.pack(rows(3), hdfs, append=True).read()["x"]) == 160
    assert folder_at(hdfs).names() == ["manifest.json", "parts"]
