"""Downloads, against a server on loopback."""

import gzip
import hashlib
import http.server
import io
import pickle
import tarfile
import threading

import numpy as np
import pytest
from helpers import encoded, pictures

from fewshot_uq import InputError
from fewshot_uq.config.source import Source
from fewshot_uq.data import named
from fewshot_uq.data.opening import open_source
from fewshot_uq.data.splits import MINI_IMAGENET_TEST

CUB, MINI = "CUB_200_2011.tgz", "mini-imagenet-cache-test.pkl"
BIRDS = ["002.Laysan_Albatross", "004.Groove_billed_Ani", "008.Rhinoceros_Auklet"]


def tar_of(members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


ARCHIVE = tar_of({
    f"CUB_200_2011/images/{name}/{i}.jpg": encoded(image)
    for name, images in pictures(BIRDS, 15, 64).items()
    for i, image in enumerate(images)
})  # fmt: skip


def mini_pickle(size):
    rows = {
        name: list(range(n * size, (n + 1) * size))
        for n, name in enumerate(sorted(MINI_IMAGENET_TEST))
    }
    images = np.random.default_rng(0).integers(0, 256, (20 * size, 84, 84, 3), np.uint8)
    return pickle.dumps({"image_data": images, "class_dict": rows})


class Handler(http.server.BaseHTTPRequestHandler):
    """The path's first part says how to misbehave."""

    def do_GET(self):
        _, manner, name = self.path.split("/")
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if manner != "no-range" else 0
        self.server.requests.append((manner, start))
        self.server.agent = self.headers["User-Agent"]
        if manner == "very-busy" or (manner == "busy" and len(self.server.requests) == 1):
            self.send_response(429)
            self.send_header("Retry-After", "7" if manner == "busy" else "3600")
            return self.end_headers()
        if manner.startswith("wait=") and len(self.server.requests) == 1:
            self.send_response(503)
            self.send_header("Retry-After", manner.removeprefix("wait="))
            return self.end_headers()
        content = self.server.files[name]
        if manner == "compresses":
            content = gzip.compress(content)
        if manner == "missing" or start >= len(content) or (manner == "dies" and start):
            return self.send_error(416 if start >= len(content) else 404)
        body = {"page": b"<html>Sign in</html>", "wrong": content[::-1]}.get(manner, content)[
            start:
        ]
        self.send_response(206 if start else 200)
        self.send_header("Content-Type", "text/html" if manner == "page" else "application/gzip")
        if manner in ("compresses", "says-gzip"):
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:200_000] if manner in ("cut", "dies") else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(cache, monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.files = [], {CUB: ARCHIVE, MINI: mini_pickle(3)}
        address = f"http://127.0.0.1:{server.server_port}"
        server.use = lambda *ways: monkeypatch.setenv(
            "FEWSHOT_UQ_MIRRORS", " ".join(f"{address}/{way}" for way in ways)
        )
        monkeypatch.setattr(named, "CUB_MD5", hashlib.md5(ARCHIVE).hexdigest())
        monkeypatch.setattr(named, "MINI_IMAGENET_CLASS_SIZE", 3)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def cub_classes(root=None):
    return list(open_source(Source(source="cub"), root).classes)


def test_the_paper_config_downloads_once_and_runs(server, cli, images, tmp_path):
    server.use("good")
    small = {"backbone": images["backbone"], "ways": 2, "shots": 1, "queries": 2, "episodes": 10}
    for name in ("first", "second"):
        outcome = cli("run", "paper", **small, out=tmp_path / name)
        assert outcome.status == 0
        assert "all 20 test classes" in outcome.out
        assert "2 of the 50 test classes" in outcome.out
    assert len(server.requests) == 2


def test_a_cut_transfer_resumes(server):
    server.use("cut")
    assert cub_classes() == BIRDS[1:]
    starts = [start for _, start in server.requests]
    assert len(starts) > 1
    assert starts == sorted(set(starts))


def test_a_busy_server_is_waited_for_within_reason(server, monkeypatch):
    monkeypatch.setattr("time.sleep", (waits := []).append)
    server.use("very-busy")
    with pytest.raises(InputError, match="3600 s"):
        cub_classes()
    server.requests.clear()
    server.use("busy")
    assert cub_classes() == BIRDS[1:]
    assert waits == [7]
    assert server.agent.startswith("fewshot-uq/")


@pytest.mark.parametrize(("asked", "waited"), [("1.5", [1.5]), ("soon", [])])
def test_a_wait_that_is_no_whole_number(server, monkeypatch, asked, waited):
    monkeypatch.setattr("time.sleep", (waits := []).append)
    server.use(f"wait={asked}")
    assert cub_classes() == BIRDS[1:]
    assert waits == waited


@pytest.mark.parametrize("manner", ["says-gzip", "compresses"])
def test_a_file_that_is_said_to_be_encoded_arrives_as_published(server, cache, manner):
    server.use(manner)
    assert cub_classes() == BIRDS[1:]
    assert (cache / "downloads" / CUB).read_bytes() == ARCHIVE


def test_a_failure_of_tls_is_named(server, monkeypatch):
    """The server answers a handshake in plain text."""
    monkeypatch.setattr(
        Handler,
        "handle",
        lambda self: self.rfile.read1() and self.wfile.write(b"HTTP/1.0 400 No\r\n\r\n"),
    )
    monkeypatch.setenv("FEWSHOT_UQ_MIRRORS", f"https://127.0.0.1:{server.server_port}/good")
    with pytest.raises(InputError, match="TLS failed"):
        cub_classes()


@pytest.mark.parametrize("later", ["good", "no-range"])
def test_a_later_command_finishes_the_transfer(server, later):
    server.use("dies")
    with pytest.raises(InputError):
        cub_classes()
    server.use(later)
    assert cub_classes() == BIRDS[1:]
    assert (server.requests[-1][1] > 0) == (later == "good")


@pytest.mark.parametrize("stale", [b"junk", bytes(len(ARCHIVE))], ids=["short", "whole"])
def test_a_bad_earlier_part_is_dropped(server, cache, stale):
    (cache / "downloads").mkdir(parents=True)
    (cache / "downloads" / f"{CUB}.part").write_bytes(stale)
    server.use("good")
    assert cub_classes() == BIRDS[1:]


@pytest.mark.parametrize(
    ("manner", "why"), [("page", "web page"), ("wrong", "md5"), ("missing", "404")]
)
def test_a_bad_answer_is_never_kept_and_a_mirror_is_tried(server, cache, manner, why):
    server.use(manner)
    with pytest.raises(InputError, match=why):
        cub_classes()
    assert [path.name for path in (cache / "downloads").glob("*") if path.suffix != ".lock"] == []
    server.use(manner, "good")
    assert cub_classes() == BIRDS[1:]


def test_mini_imagenet_is_checked_by_its_content(server):
    server.files[MINI] = mini_pickle(2)
    server.use("good")
    with pytest.raises(InputError, match="20 classes of 3"):
        open_source(Source(source="mini-imagenet"))


def test_a_downloaded_archive_cannot_write_outside_its_folder(server, monkeypatch, tmp_path):
    server.files[CUB] = tar_of({"../../escaped": b"x"})
    monkeypatch.setattr(named, "CUB_MD5", hashlib.md5(server.files[CUB]).hexdigest())
    server.use("good")
    with pytest.raises(InputError, match="points outside"):
        cub_classes()
    assert not list(tmp_path.rglob("escaped"))


def test_offline_it_says_what_to_fetch_and_where_to_put_it(cli, cache, tmp_path):
    cli("run", "paper", out=tmp_path / "out").refused("no connection", cache / "downloads" / MINI)


def test_a_copy_placed_by_hand_is_used_after_a_check(server, tmp_path):
    server.use("good")
    (tmp_path / CUB).write_bytes(ARCHIVE)
    assert cub_classes(tmp_path) == BIRDS[1:]
    (tmp_path / CUB).write_bytes(b"<html>")
    with pytest.raises(InputError, match="not sound"):
        cub_classes(tmp_path)
    assert not server.requests
