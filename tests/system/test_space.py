"""`berth df`, `berth prune`, and what becomes of volumes between jobs."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from harness import GUESTS, PATIENCE, eventually
from shares import WRAPPERS

MIB = 1 << 20
DISK = os.urandom(2 * MIB)
KERNEL = ["--kernel", GUESTS / "echo.elf", "--memory", "64M"]


class Files(BaseHTTPRequestHandler):
    """/broken ends halfway, and /slow waits there until the test lets it go on."""

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", str(len(DISK)))
        self.send_header("ETag", '"1"')
        self.end_headers()
        self.wfile.write(DISK[:MIB])
        if self.path == "/slow":
            self.server.may_go_on.wait(PATIENCE)
        if self.path != "/broken":
            self.wfile.write(DISK[MIB:])


@pytest.fixture
def files(berth):
    with HTTPServer(("127.0.0.1", 0), Files) as server:
        berth.environment["no_proxy"] = "127.0.0.1"
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.may_go_on = threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.may_go_on.set()
        server.shutdown()


def items(berth):
    space = berth.call("GET", "/v1/host/space")
    return {(one["kind"], one.get("name")): one for one in space["items"]}, space["used"]


def test_df_counts_what_is_shared_once(berth, tmp_path):
    (tmp_path / "disk").write_bytes(DISK)
    berth("image", "import", tmp_path / "disk", "base")
    assert items(berth)[0]["image", "base"]["own"] >= len(DISK)
    for name in ("a", "b"):
        berth("create", name, "--image", "base", *KERNEL, "-v", "cache:/cache")
    (berth.state / "volumes/cache/file").write_bytes(DISK)
    found, used = items(berth)
    for key in (("image", "base"), ("vm", "a"), ("vm", "b")):
        assert found[key]["own"] < MIB and found[key]["used"] >= len(DISK)
    assert found["volume", "cache"]["own"] >= len(DISK)
    assert 2 * len(DISK) <= used < 3 * len(DISK)
    assert ["volume", "cache"] in [line.split()[:2] for line in berth("df").splitlines()]


def test_prune_takes_only_what_it_is_asked_for_and_no_vm_has(berth, files, tmp_path):
    (tmp_path / "disk").write_bytes(DISK)
    berth("image", "import", tmp_path / "disk", "imported")
    for name in ("spare", "used"):
        berth("image", "pull", f"{files.url}/whole", name)
    berth("create", "stopped", "--image", "used", *KERNEL, "-v", "spare:/cache")
    berth("set", "stopped", "-v", "used:/cache")
    assert json.loads(berth("prune", "--json")) == {"images": [], "volumes": [], "freed": 0}
    report = berth.call("POST", "/v1/host/prune", {"images": True, "volumes": True})
    assert report["images"] == report["volumes"] == ["spare"] and report["freed"] >= len(DISK)
    assert berth("image", "ls", "-q").split() == ["imported", "used"]
    assert berth("volume", "ls", "-q").split() == ["used"]


def test_prune_drops_a_broken_download_but_not_one_under_way(berth, files):
    def downloads():
        return sorted(path.suffix for path in (berth.state / "downloads").iterdir())

    assert berth.run("image", "pull", f"{files.url}/broken").returncode > 0
    with berth.popen("image", "pull", f"{files.url}/slow") as pull:
        eventually(lambda: downloads() == [".part", ".part", ".version", ".version"])
        berth("prune", "--images")
        assert downloads() == [".part", ".version"]
        files.may_go_on.set()
    assert pull.returncode == 0 and downloads() == []


def test_prune_finishes_the_removal_of_a_volume(berth):
    left = berth.state / "volumes/.removed/1-0/deep"
    left.mkdir(parents=True)
    (left / "file").touch()
    berth("prune")
    assert list((berth.state / "volumes/.removed").iterdir()) == []


def test_a_service_without_privileges_gets_into_a_volume_that_a_job_has_closed(berth):
    berth.wrapper = WRAPPERS["user"]
    berth.restart_daemon()
    berth("create", "first", *KERNEL, "-v", "cache:/cache")
    volume = berth.state / "volumes/cache"
    (volume / "closed/in").mkdir(parents=True)
    for folder in (volume / "closed/in", volume / "closed", volume):
        folder.chmod(0)
    berth("create", "second", *KERNEL, "-v", "cache:/cache")
    berth("rm", "first", "second")
    berth("volume", "rm", "cache")
    assert [path.name for path in volume.parent.rglob("*")] == [".removed"]
