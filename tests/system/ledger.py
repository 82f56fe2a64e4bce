"""VMs of the ledger guest, and what they should hold."""

import json
import os
import re
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import windows_host
from harness import GUESTS, PATIENCE, Berth, eventually

KERNEL = GUESTS / "ledger.elf"
SLOTS = "abcdefgh"
EMPTY = "0" * len(SLOTS)
SLOT_STRIDE = 80 * 512
UNRECORDED = {"vm.json", "reserve", "kernel", "initrd", "uefi.vars", "seed.iso"}
UNRECORDED |= {"worker.sock", "worker.dump"}


@dataclass(frozen=True)
class Contents:
    """A digit for each slot. A stopped machine has no memory."""

    memory: str | None = EMPTY
    disk: str = EMPTY

    def written(self, slot: str, digit: int) -> "Contents":
        at = SLOTS.index(slot)
        memory, disk = (
            f"{text[:at]}{digit}{text[at + 1 :]}" for text in (self.memory or EMPTY, self.disk)
        )
        return Contents(memory, disk)

    def stopped(self) -> "Contents":
        return replace(self, memory=None)

    def started(self) -> "Contents":
        return replace(self, memory=self.memory or EMPTY)


def blank(path: Path) -> Path:
    with path.open("wb") as file:
        file.truncate(1 << 20)
    return path


def create(berth: Berth, name: str, **settings: Any) -> None:
    machine = {"kernel": str(KERNEL), "memory": "16M", "network": "none"}
    berth.call("POST", "/v1/vms", {"name": name, **machine, **settings})


def boot(berth: Berth, name: str, folder: Path, **settings: Any) -> Path:
    """A VM over an image and with a disk of its own, both in `folder`. Returns that disk."""
    image, disk = blank(folder / f"{name}.image"), blank(folder / f"{name}.disk")
    create(berth, name, image=str(image), disks=[{"file": str(disk)}], **settings)
    berth.call("POST", f"/v1/vms/{name}/start")
    return disk


def take(berth: Berth, name: str, snapshot: str, **options: Any) -> Any:
    return berth.call("POST", f"/v1/vms/{name}/snapshots", {"name": snapshot, **options})


def restore(berth: Berth, name: str, snapshot: str) -> Any:
    return berth.call("POST", f"/v1/vms/{name}/snapshots/{snapshot}/restore")


def remove(berth: Berth, name: str, snapshot: str) -> None:
    berth.call("DELETE", f"/v1/vms/{name}/snapshots/{snapshot}")


def states(berth: Berth) -> dict[str, str]:
    return {vm["name"]: vm["state"] for vm in berth.call("GET", "/v1/vms")["vms"]}


def refusal(berth: Berth, method: str, target: str, body: Any = None) -> tuple[str, str]:
    """The code and message of a call on a VM that must fail."""
    reply = berth.request(method, f"/v1/vms/{target}", body)
    assert reply.status >= 400, f"{method} {target} worked: {reply.body!r}"
    return reply.json["code"], reply.json["detail"]


def tamper(path: Path, offset: int, byte: int | None = None) -> None:
    """Sets or flips one byte, and keeps the file's size and its time of modification."""
    before = path.stat()
    with path.open("r+b") as file:
        whence = os.SEEK_END if offset < 0 else os.SEEK_SET
        file.seek(offset, whence)
        flipped = file.read(1)[0] ^ 1
        file.seek(offset, whence)
        file.write(bytes([flipped if byte is None else byte]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def damage(path: Path, offset: int) -> None:
    """Flips a bit in one of Berth's own files. On Windows, only a new time stamp shows that."""
    tamper(path, offset)
    if windows_host.ENGINE:
        path.touch()


@dataclass(frozen=True)
class Boot:
    """The guest's own account of what it booted from. The number is the same in all its copies."""

    kernel: str
    initrd: str
    number: int


def boot_of(berth: Berth, name: str) -> Boot:
    def reports() -> list[tuple[str, str, str]]:
        return re.findall(r"\{kernel (.), initrd (.), boot (\d+)\}", berth.log(name))

    earlier = len(reports())
    berth.type(name, "@")
    [(kernel, initrd, number)] = eventually(lambda: reports()[earlier:])
    return Boot(kernel, initrd, int(number))


def read(berth: Berth, name: str, typed: str = "") -> Contents:
    """What the guest finds after some keys. Its disks must agree."""

    def reports() -> list[str]:
        return re.findall(r"\[([^[\]]*)\]", berth.log(name))

    eventually(lambda: berth.show(name)["state"] == "running")
    earlier, deadline = len(reports()), time.monotonic() + PATIENCE / 5
    berth.type(name, typed + "?")
    while len(found := reports()) == earlier:
        assert time.monotonic() < deadline, berth.log(name)
        time.sleep(0.003)
    memory, *disks = found[-1].split()
    assert len(set(disks)) == 1, disks
    return Contents(memory, disks[0])


def start_warm(berth: Berth, name: str) -> None:
    berth.call("POST", f"/v1/vms/{name}/start", {"warm": True})


def digits_in(disk: Path) -> str:
    data = disk.read_bytes()
    return "".join(str(data[at * SLOT_STRIDE]) for at in range(len(SLOTS)))


def record(berth: Berth, name: str) -> Any:
    return json.loads((berth.state / "vms" / name / "vm.json").read_text())


def snapshots(berth: Berth, name: str) -> dict[str, str | None]:
    """Each one's parent."""
    listed = berth.call("GET", f"/v1/vms/{name}/snapshots")["snapshots"]
    return {snapshot["name"]: snapshot.get("parent") for snapshot in listed}


def space(berth: Berth) -> int:
    """Of all that is stored, with shared files counted once."""
    files = [path.stat() for path in berth.state.rglob("*") if path.is_file()]
    return sum({file.st_ino: file.st_blocks * 512 for file in files}.values())


def orphans(berth: Berth) -> list[object]:
    """Files that no record names, folders of no VM, and workers of none."""
    vms = {vm["name"]: vm for vm in berth.call("GET", "/v1/vms")["vms"]}
    found: list[object] = [*berth.state.glob("scratch/*")]
    if berth.workers():  # on Windows, a removed file waits there while one has it open
        found = [path for path in found if "/scratch/open-" not in str(path)]
    found += set(berth.workers()) - {vm["worker"]["pid"] for vm in vms.values() if "worker" in vm}
    for folder in berth.state.glob("vms/*"):
        try:
            named = record(berth, folder.name)
            text = json.dumps({**named, "checksums": None, "loose": None})
            found += [
                path
                for path in folder.iterdir()
                if folder.name not in vms
                or not (
                    path.name in UNRECORDED or path.suffix == ".log" or f'"{path.name}"' in text
                )
            ]
        except FileNotFoundError:
            found.append(folder)
    return found


def assert_whole(berth: Berth) -> None:
    deadline = time.monotonic() + PATIENCE / 10
    while found := orphans(berth):
        assert time.monotonic() < deadline, found
        time.sleep(0.02)
    for vm in berth.call("GET", "/v1/vms")["vms"]:
        assert berth.call("POST", f"/v1/vms/{vm['name']}/verify")["damage"] == []
