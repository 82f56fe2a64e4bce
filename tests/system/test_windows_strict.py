"""berthd.exe under Wine with tests/windows/strict, which adds rules of Windows that Wine lacks."""

import contextlib
import mmap
import os
import shutil
import time
from pathlib import Path

import ledger
import pytest
from harness import GUESTS, eventually
from ledger import Contents, assert_whole, read
from windows import WindowsBerth
from windows_host import BUILD, Windows

IDLE_MEMORY = 512 << 20


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """The programs as they were built, in the unit tests' Wine prefix."""
    host = Windows(tmp_path_factory.mktemp("strict"))
    host.launcher = [str(Path(__file__).parents[1] / "wine")]
    host.programs.mkdir(parents=True)
    for file in ("bin/berthd.exe", "bin/berth.exe", "strict/powrprof.dll"):
        shutil.copy(BUILD / file, host.programs)
    shutil.copy(BUILD / "whp-double/WinHvPlatform.dll", host.programs)
    (host.programs.parent / "share").symlink_to(BUILD.parent / "share")
    yield host
    shutil.rmtree(host.drive)


@pytest.fixture(scope="module")
def daemon(host, tmp_path_factory):
    class StrictBerth(WindowsBerth):
        pass

    StrictBerth.host = host
    with contextlib.closing(StrictBerth(tmp_path_factory.mktemp("state"))) as berth:
        with (host.programs / "berthd.log").open("a") as log:
            berth.start_daemon(stderr=log)
        yield berth


@pytest.fixture
def berth(daemon):
    yield daemon
    for name in ledger.states(daemon):
        daemon.call("DELETE", f"/v1/vms/{name}?force=true")


def boot_echo(berth, name, **settings):
    ledger.create(berth, name, kernel=str(GUESTS / "echo.elf"), **settings)
    berth.call("POST", f"/v1/vms/{name}/start")
    eventually(lambda: "ready" in berth.log(name))


def refusals(host):
    log = host.programs / "strict.log"
    return log.read_text().splitlines() if log.exists() else []


def test_a_life_cycle_keeps_windows_rules(berth, host, tmp_path):
    disk = ledger.boot(berth, "a", tmp_path, engine="soft")
    one = read(berth, "a", "a1")
    ledger.take(berth, "a", "one")
    two = read(berth, "a", "b2")
    ledger.take(berth, "a", "two", live=True)
    berth.call("POST", "/v1/vms/a/fork", {"name": "b", "snapshot": "one"})
    assert (read(berth, "b"), one) == (one, Contents().written("a", 1))
    ledger.restore(berth, "a", "two")
    ledger.remove(berth, "a", "one")  # which merges layers that both guests have open
    assert read(berth, "a") == two
    three = read(berth, "b", "c3")
    for action in ("save", "restore", "save"):
        berth.call("POST", f"/v1/vms/b/{action}")
    berth("export", "b", tmp_path / "b.berth")
    berth.call("DELETE", "/v1/vms/b?force=true")
    berth("import", tmp_path / "b.berth", "b")
    berth.call("POST", "/v1/vms/b/restore")
    assert read(berth, "b") == three
    berth.call("DELETE", "/v1/vms/b?force=true")
    ledger.remove(berth, "a", "two")
    last = read(berth, "a", "h7!")
    berth.call("POST", "/v1/vms/a/kill")
    berth.call("DELETE", "/v1/vms/a")
    assert ledger.digits_in(disk) == last.disk == "12000007"
    assert_whole(berth)
    assert not [line for line in refusals(host) if line.startswith("misaligned")]
    assert "cannot" not in (host.programs / "berthd.log").read_text()


def test_running_guests_stand_still_while_the_host_sleeps(berth, host):
    for name in ("awake", "paused"):
        boot_echo(berth, name, engine="soft")
    berth.call("POST", "/v1/vms/paused/pause")
    daemon = (berth.state / "berthd.pid").read_text().strip()

    def is_still():
        """The guest's timer ticks a hundred times a second."""
        before = berth.call("GET", "/v1/vms/awake/stats")["counters"]
        time.sleep(0.2)
        return berth.call("GET", "/v1/vms/awake/stats")["counters"] == before

    eventually(lambda: not is_still())
    host.probe("suspend", daemon)
    eventually(is_still)
    assert ledger.states(berth) == {"awake": "running", "paused": "paused"}
    host.probe("resume", daemon)
    eventually(lambda: not is_still(), 30)  # it would go on by itself after a minute
    assert ledger.states(berth) == {"awake": "running", "paused": "paused"}


def test_a_port_for_other_machines_comes_with_advice_on_the_firewall(berth):
    ledger.create(berth, "web", network="nat")
    for forward, is_advised in [("80", False), ("127.0.0.1:80:80", False), ("0.0.0.0:80:80", True)]:
        result = berth.run("set", "web", "--publish", forward)
        assert (result.returncode, b"netsh advfirewall" in result.stderr) == (0, is_advised)


def touched_bytes(pid):
    """Of its private memory. Linux maps one shared page of zeros for a read, and counts nothing,
    where Windows gives each page that is read a frame of its own."""
    pages = 0
    with open(f"/proc/{pid}/pagemap", "rb", buffering=0) as table:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, rights, _, _, _, *file = line.split()
            start, end = (int(address, 16) // mmap.PAGESIZE for address in span.split("-"))
            if not file and rights.startswith("r"):
                flags = os.pread(table.fileno(), (end - start) * 8, start * 8)[7::8]
                pages += len(flags.translate(None, bytes(range(0x80))))  # the top bit: present
    return pages * mmap.PAGESIZE


@pytest.mark.parametrize(("engine", "live"), [("soft", False), ("whp", False), ("whp", True)])
def test_a_first_snapshot_leaves_untouched_memory_alone(berth, engine, live):
    boot_echo(berth, "idle", engine=engine, memory=IDLE_MEMORY)
    worker = berth.show("idle")["worker"]["pid"]
    before = touched_bytes(worker)
    ledger.take(berth, "idle", "first", live=live)
    assert before > 0 and touched_bytes(worker) - before < IDLE_MEMORY // 4
