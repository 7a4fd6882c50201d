"""File systems that lack something, and processes that are short of descriptors or a home."""

import builtins
import errno
import fcntl
import io
import os
import resource
import stat
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import leanfeed as lf
from leanfeed._files import cache, folder_at, lease, mounts, owners, replacing, scratch_folder


def rows(count, start=0):
    numbers = np.arange(start, start + count)
    return {"x": numbers[:, None].astype(np.float32), "y": numbers % 2}


def refuse(number):
    raise OSError(number, os.strerror(number))


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("LEANFEED_CACHE", str(tmp_path / "cache"))
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK])
def no_locks(request, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda *args: refuse(request.param))


def test_without_locks_appends_at_once_are_all_kept(tmp_path, no_locks):
    with ThreadPoolExecutor(3) as threads:
        for _ in threads.map(
            lambda start: lf.pack(rows(10, start), tmp_path / "a.lf", append=True), [0, 10, 20]
        ):
            pass
    assert sorted(lf.open(tmp_path / "a.lf").read()["x"].ravel()) == list(range(30))
    assert sorted(os.listdir(tmp_path / "a.lf")) == ["manifest.json", "parts"]


def test_without_locks_a_store_at_a_url_is_read(tmp_path, no_locks):
    data = lf.pack(rows(1000), f"memory:/{tmp_path}/a.lf")
    assert data.read()["x"].ravel().tolist() == list(range(1000))


def test_without_locks_only_dead_processes_lose_their_files(tmp_path, no_locks):
    sleeper = subprocess.Popen(["sleep", "60"])
    name = "-".join([*owners._whereabouts(), str(sleeper.pid), owners._birth(sleeper.pid)])
    theirs = tmp_path / "cache/scratch" / f"{name}.0"
    theirs.mkdir(parents=True)
    (theirs / ".leanfeed-lock").touch()
    own = scratch_folder()
    assert theirs.exists()
    sleeper.kill()
    sleeper.wait()
    own.rename(tmp_path / "moved")  # so that the next call looks again
    scratch_folder()
    assert not theirs.exists()


def test_another_machines_files_and_turn_are_respected(tmp_path, monkeypatch):
    """Its locks can't be seen from here."""
    elsewhere = "host-kernel-namespace-1-1"
    theirs = tmp_path / "cache/scratch" / f"{elsewhere}.0"
    theirs.mkdir(parents=True)
    scratch_folder()
    assert theirs.exists()

    claim = tmp_path / f".a.lf{lease.CLAIM}{elsewhere}.0"
    claim.write_bytes(b"claimed")
    half = tmp_path / ".a.lf.leanfeed-unfinished/half"
    half.parent.mkdir()
    half.touch()
    with ThreadPoolExecutor(1) as threads:
        packing = threads.submit(lf.pack, rows(5), tmp_path / "a.lf")
        time.sleep(0.2)
        assert half.exists() and not packing.done()
        monkeypatch.setattr(lease, "_LAPSE_SECONDS", 0)
    assert len(packing.result()) == 5
    assert not claim.exists() and not half.exists()


def test_an_overtaken_writer_leaves_the_next_ones_files(tmp_path):
    with pytest.raises(lf.StoreError, match="took over"), folder_at(tmp_path / "a").editing() as it:
        next(tmp_path.glob(f".a{lease.CLAIM}*")).unlink()
        theirs = Path(it.location, "theirs")
        theirs.touch()
    assert theirs.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("kind", "is_own"), [("nfs4", True), ("lustre", True), ("ext4", False)])
def test_machines_that_share_a_home_cache_apart(tmp_path, monkeypatch, kind, is_own):
    table = f"root / ext4 rw 0 0\nserver:/home {tmp_path} {kind} rw 0 0\n".encode()
    monkeypatch.setattr(mounts, "read", lambda path: table)
    assert (cache.Cache().folder.name == owners.host_name()) == is_own


class InOrder(io.FileIO):
    def seek(self, offset, whence=0):
        if (offset, whence) not in ((0, 1), (self.tell(), 0)):
            refuse(errno.EOPNOTSUPP)
        return self.tell()


@pytest.fixture(params=["renames all", "renames files", "renames nothing"])
def mount(request, tmp_path, monkeypatch):
    """A folder whose files are written from start to end, as on Databricks and Mountpoint."""
    root = tmp_path / "mount"
    root.mkdir()
    real_open, real_rename = io.open, os.rename

    def opened(path, mode="r", *args, **options):
        if not str(path).startswith(str(root)) or mode in ("r", "rb"):
            return real_open(path, mode, *args, **options)
        if "a" in mode or "+" in mode:
            refuse(errno.EOPNOTSUPP)
        file = io.BufferedWriter(InOrder(path, "w"))
        return file if "b" in mode else io.TextIOWrapper(file, "utf-8", newline="")

    def rename(source, target):
        allowed = {"renames all": True, "renames files": os.path.isfile(source)}
        if str(source).startswith(str(root)) and not allowed.get(request.param):
            refuse(errno.ENOSYS)
        real_rename(source, target)

    for module, name, stand_in in [
        *((it, "open", opened) for it in (io, builtins)),
        *((os, it, rename) for it in ("rename", "replace")),
    ]:
        monkeypatch.setattr(module, name, stand_in)
    return root


def test_a_mount_that_writes_in_order_takes_stores_views_and_files(mount):
    lf.pack(rows(100), mount / "a.lf")
    data = lf.pack(rows(50, 100), mount / "a.lf", append=True)
    assert data.read()["x"].ravel().tolist() == list(range(150))
    assert [len(it) for it in data.split(0.8, 0.2, stratify="y")] == [120, 30]
    assert len(lf.pack(rows(7), mount / "a.lf", overwrite=True)) == 7
    with replacing(mount / "b.npz") as file:
        np.savez(file, a=np.arange(3))  # which seeks back
    assert np.load(mount / "b.npz")["a"].tolist() == [0, 1, 2]
    assert not list(mount.rglob("*leanfeed*"))


def test_such_a_mount_takes_bad_rows_and_the_cache(mount, tmp_path, monkeypatch):
    monkeypatch.setenv("LEANFEED_CACHE", str(mount / "cache"))
    for name in "ab":
        (tmp_path / name).write_text(f"a,y\n1,0\n2,1\n3,1,{name}\n")
        with pytest.warns(lf.DataWarning, match="1 bad row"):
            lf.pack(tmp_path / name, mount / "a.lf", label="y", bad_rows="skip", append=True)
    assert len((mount / "a.lf.bad_rows.csv").read_text().splitlines()) == 3
    assert len(lf.pack(rows(5)).read()["y"]) == 5
    assert len(lf.pack(rows(5), f"memory:/{tmp_path}/b.lf").read()["y"]) == 5


def test_without_a_home_the_temporary_folder_serves(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.delenv("LEANFEED_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "file/home"))
    assert len(lf.pack(rows(5))) == len(lf.pack(rows(5), f"memory:/{tmp_path}/a").read()["y"]) == 5
    (own,) = (tmp_path / "tmp").iterdir()
    assert stat.S_IMODE(own.stat().st_mode) == 0o700 and (own / "stores").is_dir()

    monkeypatch.setenv("LEANFEED_CACHE", str(tmp_path / "file/cache"))
    with pytest.raises(lf.StoreError, match="Set LEANFEED_CACHE"):
        lf.pack(rows(5))


def test_a_read_only_place_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "mkdir", lambda *args: refuse(errno.EROFS))
    with pytest.raises(lf.StoreError, match=r"a\.lf can't be written: .*Read-only"):
        lf.pack(rows(5), tmp_path / "a.lf")


@pytest.fixture
def few_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    highest = max(map(int, os.listdir("/dev/fd")))
    resource.setrlimit(resource.RLIMIT_NOFILE, (highest + 64, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.slow
def test_more_fields_and_feeds_than_descriptors(tmp_path, few_descriptors):
    fields = {f"c{n}": np.arange(5000.0) + n for n in range(100)}
    data = lf.pack(fields, tmp_path / "a.lf")
    np.testing.assert_equal(data.read(), fields)
    passes = [iter(data.select(name).batches(2500, shuffle=False)) for name in fields]
    for start in (0, 2500):
        assert [next(it)[f"c{n}"][0] - n for n, it in enumerate(passes)] == [start] * 100


@pytest.mark.slow
def test_more_counted_columns_than_descriptors(tmp_path, few_descriptors):
    table = [{f"c{n}": word for n in range(60)} for word in "aaabbc"]
    text = "\n".join([",".join(table[0]), *(",".join(it.values()) for it in table)])
    (tmp_path / "a.csv").write_text(text)
    with pytest.warns(lf.DataWarning):
        data = lf.pack(tmp_path / "a.csv", tmp_path / "a.lf", min_count=2)
    codes = data.read()["categories"]
    assert (codes == codes[:, :1]).all() and len(set(codes[:, 0])) == 3
