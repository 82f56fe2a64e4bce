"""An entry of the warm cache is what its key says. The ledger guest's agent is a stand-in."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import ledger
import pytest
from harness import PATIENCE, eventually
from ledger import EMPTY, Contents, boot_of, read, start_warm, take, tamper


@pytest.fixture
def machine(tmp_path):
    (tmp_path / "initrd").write_text("1")
    return {
        "kernel": str(shutil.copy(ledger.KERNEL, tmp_path / "kernel")),
        "initrd": str(tmp_path / "initrd"),
        "image": str(ledger.blank(tmp_path / "image")),
        "append": "agent",
    }


def run(berth, name, machine):
    """Starts a new VM warm, which must be empty. Returns its boot."""
    ledger.create(berth, name, **machine)
    start_warm(berth, name)
    assert read(berth, name) == Contents()
    return boot_of(berth, name)


def entries(berth):
    return {path.name for path in berth.state.glob("warm/*")}


def set_version(path, version, how):
    """The file keeps its size and its time of modification."""
    before, data = path.stat(), bytearray(path.read_bytes())
    data[data.index(b"{kernel ") + 8 if path.name == "kernel" else 0] = ord(version)
    target = path if how == "rewritten" else path.with_name("new")
    target.write_bytes(data)
    os.utime(target, ns=(before.st_atime_ns, before.st_mtime_ns))
    target.replace(path)


@pytest.mark.parametrize("how", ["replaced", "rewritten"])
@pytest.mark.parametrize("part", ["kernel", "initrd"])
def test_a_changed_kernel_or_initrd_is_booted_anew(berth, machine, tmp_path, part, how):
    first = run(berth, "a", machine)
    assert run(berth, "b", machine) == first
    set_version(tmp_path / part, "2", how)
    second = run(berth, "c", machine)
    assert getattr(second, part) == "2" and run(berth, "d", machine) == second


@pytest.mark.parametrize("how", ["replaced", "rewritten"])
@pytest.mark.parametrize("part", ["kernel", "initrd"])
def test_a_file_that_changes_during_the_first_boot(berth, machine, tmp_path, part, how):
    machine["append"] = "late agent"
    for version in "23456789":  # until the change has come before the agent
        ledger.create(berth, "first", **machine)
        with ThreadPoolExecutor() as pool:
            start = pool.submit(start_warm, berth, "first")
            eventually(lambda: "ready" in berth.log("first"))
            set_version(tmp_path / part, version, how)
            came_first = "agent" not in berth.log("first")
            start.result(PATIENCE)
        berth("rm", "--force", "first")
        if came_first:
            break
        set_version(tmp_path / part, "1", "replaced")  # so that the next start boots
    assert came_first and getattr(run(berth, "next", machine), part) == version


@pytest.mark.parametrize("past", ["cold", "warm", "fork", "imported", "reverted"])
def test_a_vm_that_has_run_neither_takes_from_the_cache_nor_gives(berth, machine, tmp_path, past):
    def start_without_logs():
        berth("kill", "used")
        berth.stop_daemon()
        for path in berth.state.glob("vms/used/*.log"):
            path.unlink()
        berth.start_daemon()
        start_warm(berth, "used")
        assert read(berth, "used") == Contents(EMPTY, "70000000")

    name = "origin" if past in ("fork", "imported") else "used"
    ledger.create(berth, name, **machine)
    start_warm(berth, name) if past == "warm" else berth("start", name)
    read(berth, name, "a7!")
    berth("kill", name)
    if past == "fork":
        berth("fork", "origin", "used")
    elif past == "imported":
        berth("export", "origin", tmp_path / "archive")
        berth("import", tmp_path / "archive", "used")
    elif past == "reverted":
        take(berth, "used", "s")
        ledger.restore(berth, "used", "s")
        ledger.remove(berth, "used", "s")
    if name == "origin":
        berth("rm", "origin")
    shutil.rmtree(berth.state / "warm", ignore_errors=True)
    start_without_logs()
    assert not entries(berth)
    cached = run(berth, "fresh", machine)
    assert entries(berth)
    start_without_logs()
    assert boot_of(berth, "used") != cached == run(berth, "another", machine)


@pytest.mark.parametrize("pattern", ["*.memory", "*.qcow2", "*.state"])
def test_a_damaged_entry_is_dropped_and_the_vm_boots(berth, machine, pattern):
    first = run(berth, "a", machine)
    berth("rm", "--force", "a")
    [file] = berth.state.glob(f"warm/*/{pattern}")
    ledger.damage(file, -1)
    second = run(berth, "b", machine)
    assert second != first and run(berth, "c", machine) == second
    ledger.assert_whole(berth)


def test_an_image_file_that_changed_gets_no_earlier_boot(berth, machine, tmp_path):
    first = run(berth, "a", machine)
    berth("rm", "--force", "a")
    tamper(tmp_path / "image", -1)
    assert run(berth, "b", machine) != first
