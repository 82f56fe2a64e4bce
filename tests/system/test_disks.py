"""One stock guest with disks on every controller, judged by nvme-cli, sg3-utils and fio."""

import hashlib
import json
import random
import resource
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import windows_host
from harness import Berth, eventually

CONTROLLERS = ("nvme", "scsi", "sata")
MIB = 1 << 20
VERIFY = "--direct=1 --ioengine=libaio --iodepth=32 --verify=crc32c --verify_fatal=1 --minimal"


@dataclass
class Guest:
    berth: Berth
    files: dict[str, Path]
    devices: dict[str, str]  # by the same keys, such as "nvme-raw"

    def __call__(self, command):
        return self.berth.shell("vm", command)

    def each(self, kind):
        return [self.devices[f"{controller}-{kind}"] for controller in CONTROLLERS]


def make_disks(folder):
    """Gives each disk a size of its own, by which the guest's name for it is found."""
    kinds = {"raw": "", "qcow2": ",cache=on", "readonly": ",readonly", "cdrom": ",cdrom"}
    for controller in CONTROLLERS:
        for kind, options in kinds.items():
            key = f"{controller}-{kind}"
            if key == "nvme-cdrom":
                continue
            size = 16 * MIB + len(list(folder.iterdir())) * 65536
            path = folder / key
            if kind == "qcow2":
                subprocess.run(["qemu-img", "create", "-qf", "qcow2", path, str(size)], check=True)
            else:
                with path.open("wb") as file:
                    file.write(random.Random(key).randbytes(MIB))
                    file.truncate(size)
            yield key, path, size, f"{path},controller={controller}{options}"


@pytest.fixture(scope="module")
def guest(shared_berth, linux_guest, tmp_path_factory):
    disks = list(make_disks(tmp_path_factory.mktemp("disks")))
    debian = linux_guest("bench")
    flags = [flag for *_, option in disks for flag in ("--disk", option)]
    flags += ["--image", debian.disk, "--cpus", 2, *debian.flags]
    shared_berth.boot("vm", *flags, until=":~# ")
    listing = shared_berth.shell("vm", "udevadm settle; lsblk -bdnpro SIZE,NAME")
    by_size = dict(line.split() for line in listing.splitlines())
    return Guest(
        shared_berth,
        {key: path for key, path, _, _ in disks},
        {key: by_size[str(size)] for key, _, size, _ in disks},
    )


def fio_jobs(devices):
    return " ".join(f"--name=job --filename={device}" for device in devices)


def test_read_only_disks_and_cdroms_read_and_refuse_writes(guest):
    for key, device in guest.devices.items():
        if key.endswith(("readonly", "cdrom")):
            assert device.startswith("/dev/sr") == key.endswith("cdrom")
            before = guest.files[key].read_bytes()
            guest(f"! dd if=/dev/zero of={device} count=1 bs=4k oflag=direct 2>/dev/null")
            digest = guest(f"head -c 2M {device} | md5sum").split()[-2]
            assert digest == hashlib.md5(before[: 2 * MIB]).hexdigest(), key
            assert guest.files[key].read_bytes() == before


def test_there_is_a_queue_for_each_vcpu_and_ncq(guest):
    nvme, scsi, sata = (Path(device).name for device in guest.each("raw"))
    assert guest(f"ls /sys/block/{nvme}/mq | wc -l; ls /sys/block/{scsi}/mq | wc -l") == "2\n2\n"
    assert guest(f"cat /sys/block/{sata}/device/queue_depth") == "32\n"


def test_nvme_disks_are_numbered_in_the_order_given(guest):
    names = [device for key, device in guest.devices.items() if key.startswith("nvme")]
    assert names == ["/dev/nvme0n2", "/dev/nvme0n3", "/dev/nvme0n4"]


def test_nvme_cli_agrees(guest):
    device, file = guest.devices["nvme-raw"], guest.files["nvme-raw"]

    def ask(command):
        return json.loads(guest(f"nvme {command} {device} -o json"))

    controller = ask("id-ctrl")
    assert controller["nn"] == 4 and controller["oacs"] & 0x100 and controller["vwc"] & 1
    assert ask("id-ns")["nsze"] * 512 == file.stat().st_size
    assert len(ask("list-ns")["nsid_list"]) == 4
    assert int(ask("smart-log")["host_read_commands"]) > 0
    guest(f"nvme error-log {device} >/dev/null && nvme fw-log {device} >/dev/null")
    guest(
        f"yes berth | head -c 4096 >/tmp/data; nvme write {device} -s 8 -c 7 -z 4096 -d /tmp/data"
    )
    guest(f"nvme write-zeroes {device} -s 9 -c 1 && nvme flush {device}")
    data = (b"berth\n" * 700)[:4096]
    assert file.read_bytes()[4096:8192] == data[:512] + bytes(1024) + data[1536:]
    assert "LBA Out of Range" in guest(f"! nvme read {device} -s 99999999 -z 512")
    guest(f"nvme reset /dev/nvme0 && nvme read {device} -s 8 -z 512 -d /tmp/back")
    guest("cmp -n 512 /tmp/data /tmp/back")


def test_sg3_utils_agree(guest):
    device, file = guest.devices["scsi-raw"], guest.files["scsi-raw"]
    assert "Vendor identification: Berth" in guest(f"sg_inq {device}")
    assert int(guest(f"sg_readcap -l -b {device}").split()[0], 16) * 512 == file.stat().st_size
    assert "Logical block provisioning" in guest(f"sg_vpd --all {device}")
    assert "Caching" in guest(f"sg_modes -a {device}")
    guest(
        f"sg_turs {device} && sg_luns {device} && sg_requests {device} && sg_senddiag -t {device}"
    )
    guest(f"sg_write_same --ff --lba=8 --num=300 {device} && sg_unmap -f -l 16 -n 8 {device}")
    guest(f"sg_sync {device} && sg_verify {device}")
    unmapped = b"\xff" * 4096 if windows_host.ENGINE else bytes(4096)  # Wine punches no holes
    assert file.read_bytes()[4096 : 308 * 512] == b"\xff" * 4096 + unmapped + b"\xff" * 284 * 512
    assert "out of range" in guest(f"! sg_verify -l 99999999 {device}")
    assert "Berth SATA Disk" in guest(f"sg_inq {guest.devices['sata-raw']}")
    for controller in ("scsi", "sata"):
        assert "CD-ROM" in guest(f"sg_get_config -c {guest.devices[f'{controller}-cdrom']}")
    guest(f"sg_reset -d {device} && sg_turs {device}")


def test_discard_frees_host_space_and_zeroing_zeroes(guest):
    for key, device in guest.devices.items():
        if key.endswith(("raw", "qcow2")):
            guest(f"yes | dd of={device} bs=1M count=4 iflag=fullblock oflag=direct conv=fsync")
            used = guest.files[key].stat().st_blocks * 512
            guest(f"blkdiscard -f -l 3M {device} && blkdiscard -fz -o 3146240 -l 64K {device}")
            assert guest.files[key].stat().st_blocks * 512 < used - 2.5 * MIB, key
            guest(f"cmp -i 3146240:0 -n 64K {device} /dev/zero")


def test_fio_verifies_across_saves_with_requests_in_flight(guest):
    jobs = fio_jobs(guest.each("raw") + guest.each("qcow2"))
    load = f"fio {VERIFY} --rw=randwrite --bsrange=512-256k --size=12M {jobs} >/tmp/fio 2>&1"
    guest(f"(while [ ! -e /tmp/stop ]; do {load} || touch /tmp/bad /tmp/stop; done) & true")
    for _ in range(3):
        stamp = guest.files["nvme-raw"].stat().st_mtime_ns
        eventually(lambda: guest.files["nvme-raw"].stat().st_mtime_ns > stamp)  # noqa: B023
        guest.berth("save", "vm")
        for controller in CONTROLLERS:
            subprocess.run(["qemu-img", "check", guest.files[f"{controller}-qcow2"]], check=True)
        guest.berth("restore", "vm")
    guest("touch /tmp/stop; wait; [ ! -e /tmp/bad ] || { cat /tmp/fio; false; }")
    assert not guest("dmesg | grep -iE 'timeout, |timed out|hard resetting' || true")


def test_a_full_host_disk_pauses_the_vm_until_there_is_room(guest):
    """A limit on the worker's file size stands in for the full disk."""
    berth, pid = guest.berth, guest.berth.show("vm")["worker"]["pid"]
    unlimited = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    guest("sync")
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (13 * MIB, unlimited[1]))
    jobs = fio_jobs(guest.each("raw"))
    berth.type("vm", f"fio {VERIFY} --rw=write --offset=14M --size=1M {jobs}; echo fio=$?\n")
    eventually(lambda: berth.show("vm")["state"] == "paused")
    assert "disk is full" in berth.show("vm")["reason"]["message"]
    resource.prlimit(pid, resource.RLIMIT_FSIZE, unlimited)
    berth("resume", "vm")
    berth.wait_for("vm", "fio=0", 60)
