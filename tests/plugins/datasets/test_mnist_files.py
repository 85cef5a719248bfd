import gzip
import hashlib
import struct
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import numpy as np
import pytest

from covary_plugins.datasets import mnist_files

NAME = "t10k-images-idx3-ubyte"
PIXELS = np.arange(300 * 2 * 3).astype(np.uint8).reshape(300, 2, 3)
CONTENTS = struct.pack(">4B3I", 0, 0, 8, 3, *PIXELS.shape) + PIXELS.tobytes()
COMPRESSED = gzip.compress(CONTENTS)


@pytest.fixture(autouse=True)
def small_mnist(monkeypatch, tmp_path):
    """Register a small fake file, with an empty data directory and cache, and no mirror."""
    checksums = mnist_files.Checksums(
        *(hashlib.md5(data).hexdigest() for data in (CONTENTS, COMPRESSED))
    )
    monkeypatch.setattr(mnist_files, "MD5", {NAME: checksums})
    monkeypatch.setattr(mnist_files, "MIRRORS", ())
    monkeypatch.setattr(mnist_files.pooch, "os_cache", lambda name: tmp_path / "cache" / name)
    monkeypatch.setenv("COVARY_DATA", str(tmp_path / "data"))
    (tmp_path / "data" / "mnist").mkdir(parents=True)


@pytest.fixture
def mirrors(monkeypatch, tmp_path):
    """Yield the paths of the file on two loopback mirrors, which start empty."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        names = ("first", "second")
        urls = [f"http://127.0.0.1:{server.server_port}/{name}/" for name in names]
        monkeypatch.setattr(mnist_files, "MIRRORS", urls)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name in names:
            (tmp_path / name).mkdir()
        yield [tmp_path / name / f"{NAME}.gz" for name in names]
        server.shutdown()


@pytest.mark.parametrize(
    ("relative_path", "stored"),
    [
        (f"mnist/{NAME}.gz", gzip.compress(CONTENTS, 1)),
        (f"mnist/{NAME}", CONTENTS),
        (NAME, CONTENTS),
    ],
    ids=["compressed again", "uncompressed", "in the data directory itself"],
)
def test_a_local_file_is_verified_by_its_decompressed_contents(tmp_path, relative_path, stored):
    (tmp_path / "data" / relative_path).write_bytes(stored)
    np.testing.assert_array_equal(mnist_files.read_idx(NAME), PIXELS)


@pytest.mark.parametrize(
    "stored",
    [gzip.compress(CONTENTS[:-1] + b"x"), COMPRESSED[:-20], b"<html>"],
    ids=["one pixel changed", "truncated", "not gzip"],
)
def test_a_corrupt_local_file_is_rejected(tmp_path, stored):
    (tmp_path / "data" / "mnist" / f"{NAME}.gz").write_bytes(stored)
    with pytest.raises(ValueError, match=f"{NAME}.gz is corrupt"):
        mnist_files.read_idx(NAME)


def test_a_file_is_downloaded_once(mirrors, monkeypatch):
    monkeypatch.delenv("COVARY_DATA")
    mirrors[0].write_bytes(COMPRESSED)
    np.testing.assert_array_equal(mnist_files.read_idx(NAME), PIXELS)
    mirrors[0].unlink()
    np.testing.assert_array_equal(mnist_files.read_idx(NAME), PIXELS)


def test_a_checksum_mismatch_falls_back_to_the_next_mirror(mirrors):
    mirrors[0].write_bytes(gzip.compress(b"something else"))
    mirrors[1].write_bytes(COMPRESSED)
    np.testing.assert_array_equal(mnist_files.read_idx(NAME), PIXELS)


def test_failure_of_every_mirror_caches_nothing_and_suggests_covary_data(mirrors, tmp_path):
    mirrors[1].write_bytes(gzip.compress(b"something else"))
    with pytest.raises(OSError, match=r"(?s)COVARY_DATA.*first/: 404.*second/: MD5"):
        mnist_files.read_idx(NAME)
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
