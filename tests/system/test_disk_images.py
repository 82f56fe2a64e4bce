"""Users' own image files through the command line, judged by qemu-img. No guest is needed."""

import json
import os
import random
import subprocess

import pytest
from harness import GUESTS

KERNEL = ["--kernel", GUESTS / "power_off.elf", "--memory", "64M"]

FORMATS = {
    "raw": ["raw"],
    "qcow2": ["qcow2", "-c", "-o", "compression_type=zstd"],
    "vdi": ["vdi"],
    "vmdk": ["vmdk", "-o", "subformat=streamOptimized"],
    "vhd": ["vpc", "-o", "force_size=on"],
    "vhdx": ["vhdx"],
}


def qemu_img(*arguments):
    command = ["qemu-img", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "source.raw"
    with path.open("wb") as file:
        file.write(random.Random(1).randbytes(300_000))
        file.seek(60 << 20)
        file.write(b"text " * 100_000)
        file.truncate(64 << 20)
    return path


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_imports_and_serves_as_an_image(shared_berth, source, name):
    berth, image = shared_berth, source.with_name("my disk, ünï.img")
    qemu_img("convert", "-O", *FORMATS[name], source, image)
    before = image.read_bytes()

    berth("image", "import", image, name)
    stored = berth.state / "images" / name / "disk"
    qemu_img("compare", source, stored)
    assert stored.stat().st_blocks * 512 < 2 << 20

    berth.boot(name, "--image", image, "--disk-size", "1G", *KERNEL)
    assert berth.wait_stopped(name)["code"] == "power_off"
    (overlay,) = (berth.state / "vms" / name).glob("*.qcow2")
    qemu_img("check", overlay)
    qemu_img("compare", overlay, source)
    assert json.loads(qemu_img("info", "--output=json", overlay))["virtual-size"] == 1 << 30
    assert image.read_bytes() == before


def test_a_backing_file_is_followed_only_into_an_allowed_folder(berth, source, tmp_path):
    folder = tmp_path / "download"
    folder.mkdir()
    (folder / "link").symlink_to(source)
    top = folder / "top.qcow2"
    for backing in (source, "../source.raw", "link"):
        qemu_img("create", "-f", "qcow2", "-b", backing, "-F", "raw", top)
        for flags in ([], ["--allow-backing", folder]):
            assert "--allow-backing" in berth.fails("image", "import", top, "top", *flags)
            assert "--allow-backing" in berth.fails("create", "vm", "--image", top, *flags, *KERNEL)
            assert "--allow-backing" in berth.fails("create", "vm", "--disk", top, *flags, *KERNEL)
    berth("image", "import", top, "top", "--allow-backing", tmp_path)
    qemu_img("compare", source, berth.state / "images/top/disk")


def test_a_damaged_image_is_refused_with_its_fault(berth, source, tmp_path):
    image = tmp_path / "cut.qcow2"
    qemu_img("convert", "-O", "qcow2", source, image)
    os.truncate(image, image.stat().st_size - 200_000)
    for command in (["image", "import", image, "cut"], ["create", "vm", "--image", image, *KERNEL]):
        message = berth.fails(*command)
        assert str(image) in message and "cut short" in message
    assert not berth.call("GET", "/v1/vms")["vms"] + berth.call("GET", "/v1/images")["images"]


def test_a_header_written_into_a_raw_disk_does_not_change_its_format(berth, source, tmp_path):
    berth("create", "vm", "--disk", source, *KERNEL)
    qemu_img("create", "-f", "qcow2", "-u", "-b", tmp_path / "absent", "-F", "raw", source, "1M")
    berth("set", "vm", "--disk", source, "--cpus", 2)
    berth("start", "vm")
    assert berth.wait_stopped("vm")["code"] == "power_off"
    assert berth.show("vm")["disks"][0]["format"] == "raw"


def test_an_iso_is_a_cdrom_unless_the_user_says_not(berth, source):
    iso = source.rename(source.with_name("INSTALL.ISO"))
    berth("create", "vm", "--disk", iso, "--disk", f"{iso},cdrom=off,readonly", *KERNEL)
    cdrom, disk = berth.show("vm")["disks"]
    assert (cdrom["cdrom"], cdrom["readonly"], cdrom["controller"]) == (True, True, "sata")
    assert (disk["cdrom"], disk["controller"]) == (False, "nvme")
    assert "NVMe has no CD-ROM" in berth.fails("set", "vm", "--disk", f"{iso},controller=nvme")
