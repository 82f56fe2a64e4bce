"""Shared folders, beside QEMU with virtiofsd and beside the same work on the guest's own disk."""

import os
from collections.abc import Callable
from functools import partial

from ..row import GUESTS, Row
from ..shell import Shell
from ..systems import Machine, System

UNPACK = "tar -xf /tmp/tree.tar"
READ = "find include -type f -exec cat {} + >/dev/null"
# Compiling the modules would take most of the time, wherever they lie.
PIP = """python3 -m pip install --quiet --root-user-action ignore --no-index --no-compile \
--no-warn-script-location --ignore-installed --prefix site /usr/share/python-wheels/*.whl"""


def model_read(system: System, source: str) -> float:
    model, mebibytes = system.settings.work / "models/model", 256 if system.quick else 2048
    if not model.exists():
        model.parent.mkdir()
        with model.open("wb") as file:
            file.writelines(os.urandom(1 << 20) for _ in range(mebibytes))
    flags = ("--disk", f"{model},readonly,cache=on")
    shell = system.shell(Machine(berth_flags=flags, share=model.parent))
    shell.run("echo 3 >/proc/sys/vm/drop_caches")
    return mebibytes / shell.timed(f"dd if={source} of=/dev/null bs=1M")[0]


def settle(shell: Shell) -> None:
    """Lets what a guest caches for a second expire, as it has when a user types a command."""
    shell.run("sync; sleep 1.5")


def unpack(shell: Shell) -> float:
    shell.run("rm -rf include; sync")
    return shell.timed(UNPACK)[0]


def read_cold(shell: Shell) -> float:
    shell.run(f"[ -d include ] || {UNPACK}; sync; echo 3 >/proc/sys/vm/drop_caches")
    shell.run("find /dev/null -exec cat {} +")  # only the tree is to be cold, not the programs
    settle(shell)
    return shell.timed(READ)[0]


def read_warm(shell: Shell) -> float:
    shell.run(f"[ -d include ] || {UNPACK}; {READ}")
    settle(shell)
    return shell.timed(READ)[0]


def remove(shell: Shell) -> float:
    shell.run(f"[ -d include ] || {UNPACK}")
    settle(shell)
    return shell.timed("rm -r include")[0]


def git_status(shell: Shell) -> float:
    commit = "git -C repo -c user.name=a -c user.email=a@b.test commit -qm tree"
    make = f"git init -q repo && {UNPACK} -C repo && git -C repo add . && {commit}"
    shell.run(f"[ -d repo ] || {{ {make}; }}")
    settle(shell)
    return shell.timed("git -C repo --no-pager status --short")[0]


def pip_install(shell: Shell) -> float:
    shell.run("rm -rf site; sync")
    return shell.timed(PIP)[0]


def small_files(name: str, title: str, work: Callable[[Shell], float]) -> Row:
    def measure(system: System, place: str = "/share") -> float:
        folder = system.settings.work / f"share-{system.name}"
        folder.mkdir(exist_ok=True)
        shell = system.shell(Machine(share=folder))
        shell.run("[ -e /tmp/tree.tar ] || tar -cf /tmp/tree.tar -C /usr include")
        shell.run(f"cd {place}")
        return work(shell) * 1000

    on_disk = {"disk": partial(measure, place="/srv")}
    return Row(name, title, "ms", measure, "1×, 50%", GUESTS, warm_up=True, beside=on_disk)


ROWS = [
    Row(
        *("share-model", "Reading a model", "MiB/s", partial(model_read, source="/share/model")),
        goal="1×, 50%",
        systems=GUESTS,
        warm_up=True,
        beside={"disk": partial(model_read, source="/dev/nvme0n2")},
    ),
    small_files("share-unpack", "Unpacking a tree of small files", unpack),
    small_files("share-read-cold", "Reading it, with the guest's caches empty", read_cold),
    small_files("share-read", "Reading it again, 1.5 s later", read_warm),
    small_files("share-remove", "Removing it, 1.5 s after its last use", remove),
    small_files("share-git", "git status of it, 1.5 s after the last", git_status),
    small_files("share-pip", "pip install of pip and setuptools", pip_install),
]
