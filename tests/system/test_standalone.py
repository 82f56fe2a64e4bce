"""`berth run --standalone`: VMs that live and die with their command, on a shared store."""

import contextlib
import os
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import PATIENCE, Berth, eventually
from registry import make_image

RUN = ["run", "--standalone", "--network", "none"]
SMALL = ["--memory", "128M"]


@pytest.fixture(scope="module")
def store(tmp_path_factory, registry, root_tarball):
    """A state folder without a daemon, and with Docker Hub's tiny:1 in a mirror."""
    registry.push(
        make_image(tmp_path_factory.mktemp("oci") / "a", [root_tarball]), "library/tiny:1"
    )
    with contextlib.closing(Berth(tmp_path_factory.mktemp("store"))) as berth:
        registry.isolate(berth)
        (berth.state / "berthd.conf").write_text(f"registry_mirrors = {registry.url}\n")
        yield berth


def processes_of(store):
    """All that have the store in their environment."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"BERTH_STATE={store.state}\0".encode() in (folder / "environ").read_bytes():
                found.append(int(folder.name))
    return found


def runs_of(store):
    return list((store.state / "runs").iterdir())


@contextlib.contextmanager
def running(store, script, *flags):
    """Gives the command's process, once the script has printed a line."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with store.popen(*RUN, *SMALL, *flags, "tiny:1", "--", "sh", "-c", script, **pipes) as run:
        assert run.stdout.readline(), run.stderr.read()
        yield run


def test_many_runs_share_one_pull_and_one_boot_and_leave_nothing(store, registry):
    def run(number):
        script = f"cat; hostname >&2; exit {number}"
        return store.run(*RUN, *SMALL, "tiny:1", "--", "sh", "-c", script, input=b"%d" % number)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(run, range(7)))
    results.append(run(7))  # alone, as Wine deletes no link to a file that another run has open
    assert [(x.returncode, x.stdout) for x in results] == [(n, b"%d" % n) for n in range(8)]
    assert len({x.stderr.splitlines()[-1] for x in results}) == 8
    fetched = re.findall(r'"GET /v2/\S+/blobs/(\S+)', registry.log.read_text())
    assert len(fetched) == len(set(fetched)) == 2
    assert [line for x in results for line in x.stderr.splitlines() if b"berthd:" in line] == []
    assert len(list((store.state / "warm").iterdir())) == 1
    assert (runs_of(store), processes_of(store)) == ([], [])


def test_a_signal_to_all_its_processes_is_for_the_command_to_answer(store):
    with running(store, "trap 'echo bye; exit 7' TERM; echo up; sleep 1000 & wait") as run:
        (service,) = store.standalone_services()
        os.kill(service, signal.SIGTERM)
        run.terminate()
        assert (run.communicate(timeout=PATIENCE), run.returncode) == ((b"bye\n", b""), 7)
    assert (runs_of(store), processes_of(store)) == ([], [])


def test_a_killed_command_takes_its_vm_along_and_keeps_what_reached_a_disk(store, tmp_path):
    (tmp_path / "disk").write_bytes(bytes(1 << 20))
    script = "echo kept >/dev/nvme0n2; sync; echo up; sleep 1000"
    with running(store, script, "--disk", tmp_path / "disk") as run:
        run.kill()
    eventually(lambda: not processes_of(store))
    assert runs_of(store) == []
    assert (tmp_path / "disk").read_bytes().startswith(b"kept")


def test_a_killed_service_takes_its_vm_along_and_the_next_run_cleans_up(store, tmp_path):
    with running(store, "echo up; sleep 1000", "--share", f"{tmp_path}:/share") as run:
        (service,) = store.standalone_services()
        os.kill(service, signal.SIGKILL)
        assert run.wait(PATIENCE) == 125
    eventually(lambda: not processes_of(store))
    assert len(runs_of(store)) == 1
    store(*RUN, *SMALL, "tiny:1", "--", "true")
    assert runs_of(store) == []


def test_its_size_follows_the_tasks_limits_and_its_ports_are_published(store, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    monkeypatch.setitem(store.environment, "NOMAD_MEMORY_LIMIT", "300")
    command = ["run", "--standalone", "-p", f"{port}:7", "tiny:1", "--", "nc", "-lp7", "-e", "free"]

    def answer():
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as caller:
            return caller.makefile().read()

    with store.popen(*command, stdin=subprocess.DEVNULL):
        total_kib = int(re.search(r"Mem: +(\d+)", eventually(answer, PATIENCE))[1])
    assert 128 < total_kib >> 10 <= 192


def test_a_service_on_the_same_store_leaves_a_runs_volume_alone(store):
    with running(store, "echo data >/v/file; echo up; sleep 1000", "-v", "cache:/v") as run:
        assert "standalone run has" in store.fails("volume", "rm", "cache")
        assert store("ls", "-q") == ""
        store("prune", "--images")
        assert len(runs_of(store)) == 1
        run.terminate()
    eventually(lambda: not runs_of(store))
    assert (store.state / "volumes/cache/file").read_text() == "data\n"
    store("volume", "rm", "cache")
    store.stop_daemon()


def test_what_needs_a_lasting_service_is_refused(store, monkeypatch):
    assert "cannot --detach" in store.fails(*RUN, "-d", "tiny:1")
    assert "--join no network" in store.fails(*RUN, "--join", "lab", "tiny:1")
    monkeypatch.setitem(store.environment, "BERTH_URL", "https://127.0.0.1:1")
    monkeypatch.setitem(store.environment, "BERTH_TOKEN", "token")
    assert "unset BERTH_URL" in store.fails(*RUN, "tiny:1")
