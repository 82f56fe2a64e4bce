"""Reads through each controller: by fio in a guest, and by the device code alone."""

import itertools
import os
import random
from pathlib import Path
from typing import NamedTuple

from ..row import GUESTS, Row
from ..shell import BenchError
from ..systems import ROOT, Machine, Native, System, output_of

SIZE = 256 << 20
CONTROLLERS = {"nvme": "NVMe", "scsi": "virtio-scsi", "sata": "AHCI"}

# By drive. Whether a thread of its own helps QEMU depends on the load, so it gets both.
QEMU_DEVICES = {
    "nvme": ["nvme,drive=nvme,serial=plain"],
    "nvme-io": ["nvme,drive=nvme-io,serial=threaded,ioeventfd=on"],
    "scsi": ["virtio-scsi-pci,id=plain", "scsi-hd,bus=plain.0,drive=scsi"],
    "scsi-io": ["virtio-scsi-pci,id=threaded,iothread=io", "scsi-hd,bus=threaded.0,drive=scsi-io"],
    "sata": ["ahci,id=ports", "ide-hd,bus=ports.0,drive=sata"],
}


class Load(NamedTuple):
    cache: str
    controller: str
    pattern: str
    depth: int

    @property
    def name(self) -> str:
        return "-".join(map(str, (self.controller, self.cache, self.pattern, self.depth)))

    @property
    def title(self) -> str:
        pattern = "4 KiB random" if self.pattern == "randread" else "128 KiB sequential"
        return f"{CONTROLLERS[self.controller]}, cache {self.cache}, {pattern}, depth {self.depth}"

    def fio(self, system: System, file: str, engine: str, direct: bool) -> str:
        return (
            f"fio --name=job --filename={file} --readonly --rw={self.pattern} --invalidate=0"
            f" --bs={'4k' if self.pattern == 'randread' else '128k'} --iodepth={self.depth}"
            f" --ioengine={engine} --direct={direct:d} --gtod_reduce=1 --norandommap"
            f" --time_based --runtime={seconds(system)} --minimal | cut -d';' -f8"
        )


def seconds(system: System) -> int:
    return 1 if system.quick else 2


def data_file(system: System) -> Path:
    """Wholly allocated, on the drive, and in the host's cache."""
    path = system.settings.work / "disk-data"
    if not path.exists():
        with path.open("wb") as file:
            for seed in range(SIZE >> 20):
                file.write(random.Random(seed).randbytes(1 << 20))
            os.fsync(file.fileno())
    with path.open("rb") as file:
        while file.read(1 << 20):
            pass
    return path


def machine(file: Path, cache: str) -> Machine:
    berth, qemu = [], ["-object", "iothread,id=io"]
    drive = f"if=none,format=raw,aio=io_uring,cache={'writeback' if cache == 'on' else 'none'}"
    drive += f",file.locking=off,file={str(file).replace(',', ',,')}"
    for controller in CONTROLLERS:
        berth += ["--disk", f"{file},controller={controller},cache={cache},readonly"]
    for name, devices in QEMU_DEVICES.items():
        qemu += ["-drive", f"id={name},{drive}"]
        qemu += [flag for device in devices for flag in ("-device", device)]
    return Machine(berth_flags=tuple(berth), qemu_flags=tuple(qemu))


def in_guest(load: Load) -> Row:
    def measure(system: System) -> float:
        shell = system.shell(machine(data_file(system), load.cache))
        rates = []
        for line in shell.run("lsblk -bdnpro SIZE,NAME,TRAN").splitlines():
            size, device, *transport = line.split()
            controller = next((name for name in transport if name in CONTROLLERS), "scsi")
            if int(size) == SIZE and controller == load.controller:
                rates.append(shell.number(load.fio(system, device, "libaio", direct=True)))
        if not rates:
            raise BenchError(f"the guest has no {load.controller} disk")
        return max(rates)

    goal = "3×" if load.cache == "on" and load.controller != "sata" else ""
    return Row(f"fio-{load.name}", f"fio: {load.title}", "IOPS", measure, goal, GUESTS)


def device_rate(system: System, load: Load) -> float:
    arguments = (load.controller, load.cache, load.pattern, load.depth, seconds(system))
    return float(output_of(ROOT / "out/bin/disk_speed", data_file(system), *map(str, arguments)))


def alone(load: Load) -> Row:
    def measure(system: System) -> float:
        if not isinstance(system, Native):
            system.stop()
            return device_rate(system, load)
        file, link = data_file(system), system.root / "disk-data"
        if not link.exists():
            link.hardlink_to(file)
        return system.shell().number(
            load.fio(system, "/disk-data", "io_uring", load.cache == "off")
        )

    title = f"Device alone: {load.title}"
    return Row(f"device-{load.name}", title, "IOPS", measure, "80%", ("berth", "native"))


def cost(controller: str) -> Row:
    def measure(system: System) -> float:
        system.stop()
        return 1e6 / device_rate(system, Load("on", controller, "randread", 1))

    title = f"Device alone: {CONTROLLERS[controller]}, one cached 4 KiB read"
    return Row(f"device-{controller}", title, "µs", measure, "at most 2", ("berth",))


LOADS = [
    Load(*choice)
    for choice in itertools.product(("on", "off"), CONTROLLERS, ("randread", "read"), (1, 32))
]

ROWS = [
    *map(in_guest, LOADS),
    *map(cost, CONTROLLERS),
    *(alone(load) for load in LOADS if load.depth > 1),
]
