"""`berth image pull`, against a server of the test's own."""

import contextlib
import hashlib
import http.server
import json
import mmap
import os
import random
import re
import shutil
import signal
import ssl
import subprocess
import threading
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from harness import BIN, Berth, eventually

DISK = random.Random(1).randbytes(3 << 20)
SHA256, SHA512 = hashlib.sha256(DISK).hexdigest(), hashlib.sha512(DISK).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        site.requests.append((self.path, self.headers["Range"]))
        body = site.files.get(urlsplit(self.path).path)
        if body is None or site.cuts[:1] == ["down"]:
            self.send_error(404 if body is None else 503)
            return
        if isinstance(body, str):
            self.send_response(302)
            self.send_header("Location", body)
            self.end_headers()
            return
        tag = f'"{hashlib.sha256(body).hexdigest()}"'
        start = 0
        if site.has_ranges and self.headers["Range"] and self.headers["If-Range"] == tag:
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        self.send_header("ETag", tag)
        self.send_header("Content-Length", len(body) - start)
        self.end_headers()
        self.wfile.write(body[start : site.cuts.pop(0) if site.cuts else None])

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving(tls=None):
    """`cuts` lists where the next replies break off; a file that is text is a redirect."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.cuts = {"/disk.img": DISK}, [], []
        server.has_ranges = True
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def site():
    with serving() as server:
        yield server


@pytest.fixture
def secure_site(berth, tmp_path):
    """The daemon trusts it, in a mount namespace of its own."""
    certificate, key = tmp_path / "ca-certificates.crt", tmp_path / "key"
    make = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=t -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*make.split(), "-out", certificate, "-keyout", key], check=True)
    trust = 'mount --bind "$0" /etc/ssl/certs && exec "$@"'
    berth.wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", trust, tmp_path]
    berth.restart_daemon()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with serving(tls) as server:
        yield server


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def stored(berth, name):
    return (berth.state / "images" / name / "disk").read_bytes()


def leftovers(berth):
    return list((berth.state / "downloads").glob("*"))


def test_a_compressed_image_behind_a_redirect_is_stored_under_its_name(berth, site, tmp_path):
    (tmp_path / "raw").write_bytes(DISK)
    subprocess.run(
        ["qemu-img", "convert", "-c", "-O", "qcow2", "raw", "packed"], cwd=tmp_path, check=True
    )
    site.files = {"/my-os_1.2.qcow2": "/mirror", "/mirror": (tmp_path / "packed").read_bytes()}
    berth("image", "pull", f"{site.url}/my-os_1.2.qcow2?token=1")
    assert stored(berth, "my-os_1.2") == DISK
    assert not leftovers(berth)


@pytest.mark.parametrize(
    "sums",
    [
        f"{'0' * 64}  old-disk.img\n{'1' * 64}  disk.img.xz\n{SHA256} *disk.img\n",
        f"\ufeff{SHA512.upper()}  ./disk.img\r\n",
        f"Hash: SHA256\n\n# disk.img: 1 bytes\nSHA256 (disk.img) = {SHA256}\n-----BEGIN\n",
        f"{SHA512}\n",
    ],
    ids=["sha256sum", "windows", "signed and tagged", "bare"],
)
def test_checksums_come_from_publishers_lists(berth, site, sums):
    site.files["/SUMS"] = sums.encode()
    command = ["image", "pull", f"{site.url}/disk.img", "--checksum", f"{site.url}/SUMS"]
    berth(*command)
    site.files["/disk.img"] = DISK[::-1]
    assert "checksum is" in berth.fails(*command)
    assert stored(berth, "disk") == DISK
    assert not leftovers(berth)


def test_a_broken_connection_is_resumed(berth, site):
    site.cuts = [1000, 2000000]
    berth("image", "pull", f"{site.url}/disk.img", "--checksum", f"sha256:{SHA256}")
    assert [wanted for _, wanted in site.requests] == [None, "bytes=1000-", "bytes=2000000-"]


@pytest.mark.parametrize("since", ["nothing", "file changed", "no ranges"])
def test_a_later_pull_continues_only_the_same_file(berth, site, since):
    site.cuts = [1000000, "down"]
    assert "pull again to resume" in berth.fails("image", "pull", f"{site.url}/disk.img")
    berth.restart_daemon()
    site.cuts, site.has_ranges = [], since != "no ranges"
    if since == "file changed":
        site.files["/disk.img"] = DISK[:-1001:-1] * 512
    berth("image", "pull", f"{site.url}/disk.img")
    assert site.requests[-1][1] == "bytes=1000000-"
    assert stored(berth, "disk") == site.files["/disk.img"]


def test_the_commands_own_proxy_settings_apply(berth, site):
    berth.environment["http_proxy"] = site.url
    berth("image", "pull", f"{site.url}/disk.img")
    berth.environment["no_proxy"] = "127.0.0.1"
    berth("image", "pull", f"{site.url}/disk.img")
    assert [target for target, _ in site.requests] == [f"{site.url}/disk.img", "/disk.img"]


def test_a_pulled_images_vm_gets_room_unless_it_asks_for_a_size(berth, site, tmp_path):
    berth("image", "pull", f"{site.url}/disk.img")
    (tmp_path / "own").write_bytes(DISK)
    berth("image", "import", tmp_path / "own", "own")
    for name, flags, size in [
        ("roomy", ["--image", "disk"], 10 << 30),
        ("chosen", ["--image", "disk", "--disk-size", "1G"], 1 << 30),
        ("imported", ["--image", "own"], len(DISK)),
    ]:
        berth("create", name, *flags)
        (overlay,) = (berth.state / "vms" / name).glob("*.qcow2")
        assert int.from_bytes(overlay.read_bytes()[24:32], "big") == size


def test_progress_counts_bytes(berth, site):
    request = {"name": "a", "url": f"{site.url}/disk.img"}
    reply = berth.request("POST", "/v1/images", request, {"Accept": "application/x-ndjson"})
    lines = [json.loads(line) for line in reply.body.splitlines()]
    assert lines[0]["progress"]["total"] == lines[-1]["result"]["size"] == len(DISK)


@pytest.mark.parametrize(
    ("body", "flags", "named"),
    [
        (None, [], "404"),
        (b"", [], "empty"),
        (b"<!DOCTYPE html>", [], "web page"),
        (b"\xfd7zXZ\0", [], "cannot be decompressed"),
        (b"QFI\xfb" + b"\xff" * 600, [], "qcow2"),
        ("/disk.img", [], "redirects"),
        ("file:///dev/null", [], "file"),
        (DISK, ["--checksum", f"sha512:{SHA256}"], "checksum must be"),
    ],
    ids=lambda value: "-" if len(value or "") > 20 else None,
)
def test_what_is_no_image_is_refused_and_leaves_nothing(berth, site, body, flags, named):
    site.files["/disk.img"] = body
    assert named in berth.fails("image", "pull", f"{site.url}/disk.img", *flags).partition("img")[2]
    assert berth("image", "ls", "--quiet") == ""
    assert not leftovers(berth)


def test_built_in_names_lead_to_a_url_and_its_checksum(site, tmp_path):
    catalogue = json.loads((BIN.parent / "share/berth/images.json").read_text())
    for entry in catalogue:
        assert entry["url"].startswith("https://")
        assert re.fullmatch(
            "https://.*|sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}", entry["checksum"]
        )
        entry.update(url=f"{site.url}/disk.img", checksum=f"{site.url}/{entry['name']}")
    site.files["/ubuntu-26.04"] = SHA256.encode()
    (tmp_path / "share/berth").mkdir(parents=True)
    (tmp_path / "share/berth/images.json").write_text(json.dumps(catalogue))
    (tmp_path / "bin").mkdir()
    berth = Berth(tmp_path / "state")
    with subprocess.Popen(
        [shutil.copy(BIN / "berthd", tmp_path / "bin")], env=berth.environment
    ) as daemon:
        berth.daemon = daemon
        try:
            eventually((berth.state / "berth.sock").exists)
            berth("image", "pull", "ubuntu")
            assert stored(berth, "ubuntu") == DISK
            assert "one of debian-13, " in berth.fails("image", "pull", "ubu")
        finally:
            berth.close()


def test_https_is_never_left_for_http(berth, site, secure_site):
    site.files |= {"/SUMS": SHA256.encode(), "/up": f"{secure_site.url}/down"}
    secure_site.files |= {"/down": f"{site.url}/disk.img", "/SUMS": f"{site.url}/SUMS"}
    for flags in (
        [f"{secure_site.url}/down"],
        [f"{site.url}/up"],
        [f"{secure_site.url}/disk.img", "--checksum", f"{secure_site.url}/SUMS"],
    ):
        assert "from HTTPS to plain HTTP" in berth.fails("image", "pull", *flags)
    assert [path for path, _ in site.requests] == ["/up"]

    secure_site.files["/down"] = "/disk.img"
    secure_site.cuts = [1000]
    berth("image", "pull", f"{site.url}/up")
    assert stored(berth, "up") == DISK


def test_a_crash_at_any_step_of_an_update_leaves_the_old_image_or_the_new(berth, site, tmp_path):
    library, source = tmp_path / "faults.so", Path(__file__).with_name("faults.c")
    subprocess.run(["gcc", "-D_GNU_SOURCE", "-shared", "-fPIC", source, "-o", library], check=True)
    (tmp_path / "plan").write_bytes(bytes(16))
    with (tmp_path / "plan").open("r+b") as file:
        plan = memoryview(mmap.mmap(file.fileno(), 0)).cast("i")
    steps, chosen, is_struck = 0, 1, 3  # the indexes of what faults.c shares
    berth.environment |= {"LD_PRELOAD": str(library), "BERTH_TEST_FAULTS": str(tmp_path / "plan")}
    berth.restart_daemon()
    pull, outcomes = ["image", "pull", f"{site.url}/disk.img"], []
    site.files["/disk.img"] = DISK[:512]
    berth(*pull)
    for step in range(1, 200):
        old, new = stored(berth, "disk"), DISK[step * 512 :][:512]
        site.files["/disk.img"] = new
        plan[chosen] = plan[steps] + step
        with berth.popen(*pull, stderr=subprocess.DEVNULL) as command:
            eventually(lambda: plan[is_struck] or command.poll() is not None)  # noqa: B023
            if not plan[is_struck]:
                break
            command.kill()
            berth.stop_daemon(signal.SIGKILL)
        plan[is_struck] = plan[chosen] = 0
        berth.start_daemon()
        assert berth("image", "ls", "-q") == "disk\n"
        outcomes.append([old, new].index(stored(berth, "disk")))
    plan[chosen] = 0
    assert command.returncode == 0 and set(outcomes) == {0, 1}
    berth("image", "rm", "disk")
    assert berth("image", "ls", "-q") == ""
