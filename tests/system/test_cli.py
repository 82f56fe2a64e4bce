"""The command line as a new user meets it."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import windows_host
from harness import GUESTS, Berth, eventually, is_alive

KERNEL = GUESTS / "echo.elf"


@pytest.fixture
def fresh(tmp_path):
    """No daemon yet, and a state folder far past the limit of a socket's address."""
    berth = Berth(tmp_path / ("Zoë's 虚拟机 %s, $x" * 6) / ("long" * 50) / "state")
    yield berth
    berth.close()


def test_a_whole_life_in_odd_folders(fresh, tmp_path):
    here = tmp_path / 'a "b", ü\\ #?'
    here.mkdir()
    shutil.copy(KERNEL, here / "kér nel")
    for name in ("base, 1.img", "data,readonly"):
        (here / name).write_bytes(bytes(1 << 20))
    name = "n" * 63
    flags = ["--kernel", "kér nel", "--image=base, 1.img", "--disk", "data,readonly,cache=on"]
    fresh("create", *flags, name, "--memory", "64m", cwd=here)
    shown = json.loads(fresh("show", "--json", name))
    assert shown == fresh.show(name)
    assert shown["image"] == str(here / "base, 1.img")
    assert shown["disks"][0]["file"] == str(here / "data,readonly")
    assert (shown["disks"][0]["cache"], shown["disks"][0]["readonly"]) == (True, False)
    fresh("start", name)
    fresh.wait_for(name, "ready")
    fresh("save", name)
    fresh.stop_daemon()
    fresh("restore", name)
    fresh("stop", name)
    (here / "kér nel").unlink()
    assert str(here / "kér nel") in fresh.fails("start", name)
    fresh("rm", name)


def test_simultaneous_first_commands_share_one_daemon(fresh):
    with ThreadPoolExecutor(8) as pool:
        hosts = list(pool.map(lambda _: json.loads(fresh("doctor", "--json")), range(8)))
    # Under Wine the harness looks the id up, and may find a daemon that is about to give way.
    if not windows_host.ENGINE:
        assert len({host["pid"] for host in hosts}) == 1
    assert (fresh.state / "berthd.log").read_bytes().count(b"listening on") == 1


def test_a_started_daemon_holds_no_pipe_and_ends_with_its_folder(fresh):
    ours, theirs = os.pipe()
    fresh("ls", pass_fds=[theirs])
    os.close(theirs)
    os.set_blocking(ours, False)
    assert os.read(ours, 1) == b""
    os.close(ours)
    pid = fresh.call("GET", "/v1/host")["pid"]
    eventually((fresh.state / "boot.json").exists)  # the last file that a new daemon writes
    shutil.rmtree(fresh.state)
    eventually(lambda: not is_alive(pid))


def test_a_daemon_that_cannot_start_says_why(fresh):
    (fresh.state / "berthd.pid").mkdir(parents=True)
    assert "directory" in fresh.fails("ls")


def test_a_proxy_in_the_environment_is_not_used(berth):
    berth.environment["http_proxy"] = berth.environment["ALL_PROXY"] = "not a proxy://"
    assert berth("ls", "--json") == "[]\n"


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ([], "--help"),
        (["frobnicate"], "frobnicate"),
        (["image"], "image"),
        (["image", "frobnicate"], "image frobnicate"),
        (["start"], "berth start NAME"),
        (["show", "a", "b"], '"b"'),
        (["start", "a", "--cpus", "2"], "--cpus"),
        (["create", "a", "--cpus"], "needs a value"),
        (["create", "a", "--cpus", "two"], "two"),
        (["create", "a", "--cache", "maybe"], "on or off"),
        (["create", "a", "--disk", "x,speed=1"], "speed"),
        (["create", "a", "--label", "=x"], "KEY=VALUE"),
        (["create", "a", "--append", os.fsdecode(b"\xff")], "UTF-8"),
        (["ls", "--json=yes"], "no value"),
    ],
)
def test_usage_errors_name_the_cause_and_start_nothing(fresh, arguments, named):
    assert named in fresh.fails(*arguments)
    assert fresh.run(*arguments).returncode == 2
    assert not fresh.state.exists()


def test_every_command_has_help(fresh):
    lines = [line for line in fresh("--help").splitlines() if line.startswith("  ")]
    names = [[word for word in line[:32].split() if word.islower()] for line in lines]
    assert ["image", "build"] in names
    for name in names:
        assert f"Usage: berth {' '.join(name)}" in fresh(*name, "--help")
    assert not fresh.state.exists()


@pytest.mark.parametrize("name", ["..", "a/start", "a?force", "a b", "%61", "a\nb"])
def test_a_name_stays_a_name(shared_berth, name):
    assert "not a valid" in shared_berth.fails("rm", name)


def test_listings_and_set(berth):
    berth("create", "b", "--kernel", KERNEL, "--label", "job=a=b", "--label", "tint=\x1b[31m")
    berth("create", "a", "--kernel", KERNEL, "--cpus", 2, "--memory", "1536M", "--append", "x")
    assert [line.split()[:4] for line in berth("ls").splitlines()] == [
        ["NAME", "STATE", "CPUS", "MEMORY"],
        ["a", "stopped", "2", "1.5G"],
        ["b", "stopped", "1", "1G"],
    ]
    assert json.loads(berth("ls", "--json")) == berth.call("GET", "/v1/vms")["vms"]
    assert "a=b" in berth("show", "b") and "\x1b" not in berth("show", "b")
    berth("set", "b", "--label", "tint")
    assert berth.show("b")["labels"] == {"job": "a=b"}
    berth("set", "a", "--cpus=", "--append", "")
    assert berth.show("a")["cpus"] == 1 and "append" not in berth.show("a")


def test_several_names_carry_on_past_a_failure(berth):
    for name in "abc":
        berth("create", name, "--kernel", KERNEL)
    assert "no VM named absent" in berth.fails("rm", "a", "absent", "c")
    assert berth("ls", "-q") == "b\n"


def test_output_that_cannot_be_written_is_a_failure(berth):
    with open("/dev/full", "w") as full:
        assert berth.popen("ls", stdout=full, stderr=subprocess.DEVNULL).wait() == 1


def test_doctor_names_the_cpu_and_every_engine(berth):
    host = berth.call("GET", "/v1/host")
    report = berth("doctor")
    assert host["cpu"]["brand"] in report and "x86-64-v2" in report
    for engine in host["engines"]:
        assert engine.get("reason", f"{engine['name']}: usable") in report
