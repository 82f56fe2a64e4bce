"""SeaBIOS and OVMF, judged by a boot sector of our own and by Debian's GRUB and kernel."""

import os
import re
import shutil
import struct
import subprocess

import pytest
from boot_disks import make_boot_sector, make_efi_disk
from gpu_rig import unpack
from harness import CAN_OPEN_KVM, eventually, kernel_warnings
from screen import lit_pixels

PROMPT = ":~# "
CONTROLLERS = ["nvme", "scsi", "sata"]
VARIABLE = "/sys/firmware/efi/efivars/Berth-11111111-2222-3333-4444-555555555555"
LONG = pytest.mark.skipif(
    not os.environ.get("BERTH_LONG_TESTS"), reason="set BERTH_LONG_TESTS=1 for every pair"
)


def blank_disk(path, start=b""):
    path.write_bytes(start)
    os.truncate(path, 8 << 20)
    return path


@pytest.fixture(scope="module")
def boot_sector(tmp_path_factory):
    return make_boot_sector(tmp_path_factory.mktemp("int13")).read_bytes()


@pytest.fixture(scope="module")
def grub_disk(linux_guest):
    return linux_guest("debian-grub").disk


def screen_text(berth):
    """SeaBIOS sends cursor movements for some spaces, and in the middle of words. Drops both."""
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|[\b ]", "", berth.log("vm"))


@pytest.mark.parametrize(
    ("engine", "controller"), [*(("soft", name) for name in CONTROLLERS), ("kvm", "nvme")]
)
def test_int13_writes_and_reads_back(berth, boot_sector, tmp_path, engine, controller):
    if engine == "kvm" and not CAN_OPEN_KVM:
        pytest.skip("/dev/kvm is not accessible")
    disk = blank_disk(tmp_path / "disk", boot_sector)
    berth.boot("vm", "--disk", f"{disk},controller={controller}", "--engine", engine)

    assert berth.wait_stopped("vm")["code"] == "power_off"
    assert "SeaBIOS" in screen_text(berth)
    assert "abcdefghINT13passed" in screen_text(berth)
    first, end = 8 * 128, (8 + 291) * 128
    words = struct.unpack_from(f"<{end + 1}I", disk.read_bytes())
    assert list(words[first:]) == [n * 0x9E3779B1 % 2**32 for n in range(first, end)] + [0]


@pytest.fixture(scope="module")
def efi_disk(tmp_path_factory):
    return make_efi_disk(tmp_path_factory.mktemp("efi"))


@pytest.fixture(scope="module", params=["bookworm", "trixie"])
def release_firmware(request, tmp_path_factory):
    """A folder with the SeaBIOS and OVMF of each supported Debian release."""
    shared = unpack(request.param, f"firmware-{request.param}", "seabios", "ovmf") / "usr/share"
    folder = tmp_path_factory.mktemp("firmware")
    for file in [*shared.glob("seabios/*.bin"), *shared.glob("OVMF/OVMF_*_4M.fd")]:
        shutil.copy(file, folder)
    return folder


# Both firmwares lay out PCI by the memory above 4 GiB and by the CPU's address width. They trust
# 40 bits only on AMD and 39 only on Intel, and a CPU level makes it 39.
SIZES = {
    "small": ["--memory", "128M"],
    "large": ["--memory", "8G"],
    "large-39-bits": ["--memory", "3G", "--cpu-feature", "x86-64-v3=on"],
}


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("controller", CONTROLLERS)
@pytest.mark.parametrize("firmware", ["bios", "uefi"])
def test_each_releases_firmware_boots(
    berth, release_firmware, boot_sector, efi_disk, tmp_path, firmware, controller, size
):
    berth.environment["BERTH_FIRMWARE"] = str(release_firmware)
    berth.restart_daemon()
    disk = blank_disk(
        tmp_path / "disk", boot_sector if firmware == "bios" else efi_disk.read_bytes()
    )
    flags = ["--disk", f"{disk},controller={controller}", "--firmware", firmware, *SIZES[size]]
    berth.boot("vm", *flags)

    eventually(lambda: berth.show("vm")["state"] == "stopped" or "Nobootable" in screen_text(berth))
    assert ("INT13passed" if firmware == "bios" else "EFIloaderpassed") in screen_text(berth)


@pytest.mark.parametrize(
    ("firmware", "platform", "controller"),
    [
        ("uefi", "efi", "scsi"),
        pytest.param("bios", "pc", "sata", marks=LONG),
        pytest.param("bios", "pc", "scsi", marks=LONG),
        pytest.param("uefi", "efi", "sata", marks=LONG),
    ],
)
def test_debian_boots_from_the_other_controllers(berth, grub_disk, firmware, platform, controller):
    flags = ["--firmware", firmware, "--controller", controller]
    berth.boot("vm", "--image", grub_disk, *flags, until=PROMPT)
    assert f"GRUBon{platform}isloadingLinux" in screen_text(berth)


def check_platform(berth):
    assert berth.shell("vm", "nproc; cat /sys/class/dmi/id/product_uuid").split() == [
        "2",
        berth.show("vm")["id"],
    ]
    assert not kernel_warnings(berth.shell("vm", "dmesg -r"), "ACPI|(?i:pci)|lpc")

    def shows_what_is_drawn():
        berth.shell("vm", "head -c 400000 /dev/zero | tr '\\0' U >/dev/fb0")
        return lit_pixels(berth.request("GET", "/v1/vms/vm/screenshot").body) >= 90000

    eventually(shows_what_is_drawn)  # the guest's console may draw over it while it boots


def test_debian_under_the_bios_that_its_disk_calls_for(berth, grub_disk):
    flags = ["--cpus", 2, "--memory", "3G", "--disk-size", "8G"]
    berth.boot("vm", "--image", grub_disk, *flags, until=PROMPT)
    assert berth.show("vm")["detected_firmware"] == "bios"
    check_platform(berth)
    berth.shell("vm", "systemctl is-system-running --wait")
    assert berth.shell("vm", "df -BG --output=size /").split()[-1] == "8G"


def test_debian_under_uefi_outlives_its_firmware_files(berth, grub_disk, tmp_path):
    flags = ["--firmware", "uefi", "--cpus", 2, "--memory", "3G"]
    berth.boot("vm", "--image", grub_disk, *flags, until=PROMPT)
    check_platform(berth)
    berth("save", "vm")

    berth.environment["BERTH_FIRMWARE"] = str(tmp_path)
    berth.restart_daemon()
    berth("restore", "vm")
    berth("snapshot", "take", "vm", "without")
    berth.shell("vm", f"printf '\\7\\0\\0\\0kept-by-flash' >{VARIABLE}")
    berth("kill", "vm")
    berth("snapshot", "take", "vm", "with")
    berth("snapshot", "restore", "vm", "without")
    berth.shell("vm", f"printf '\\7\\0\\0\\0dropped' >{VARIABLE}")
    berth("snapshot", "restore", "vm", "with")
    assert "install the package ovmf" in berth.fails("start", "vm")

    del berth.environment["BERTH_FIRMWARE"]
    berth.restart_daemon()
    berth("start", "vm")
    berth.wait_for("vm", PROMPT)
    assert berth.shell("vm", f"cat {VARIABLE} | tail -c +5") == "kept-by-flash"


def test_screenshot_shows_the_firmware_and_survives_a_restore(berth, tmp_path):
    picture = tmp_path / "screen.png"
    berth.boot("vm", "--firmware", "bios")
    eventually(lambda: "Nobootabledevice" in screen_text(berth))
    berth("save", "vm")
    assert "saved" in berth.fails("screenshot", "vm", picture)
    assert not picture.exists()
    berth("restore", "vm")
    berth("screenshot", "vm", picture)
    assert 1000 < lit_pixels(picture.read_bytes()) < 50000


def test_a_direct_boot_has_no_screen(berth, busybox):
    berth.boot("vm", *busybox.flags)
    assert berth.request("GET", "/v1/vms/vm/screenshot").json["code"] == "no_screen"


BOOT_CODE = b"\xf4\xeb\xfd".ljust(510, b"\0") + b"\x55\xaa"
BIOS_BOOT = "21686148-6449-6E6F-744E-656564454649"


def cd_image(platform):
    record = b"\0CD001\1EL TORITO SPECIFICATION".ljust(0x47, b"\0") + struct.pack("<I", 18)
    return bytes(17 * 2048) + record.ljust(2048, b"\0") + bytes([1, platform])


@pytest.mark.parametrize(
    ("start", "table", "expected"),
    [
        (BOOT_CODE, "label: dos\n,,linux", "bios"),
        (BOOT_CODE, "label: dos\n,,ef", "uefi"),
        (b"", "label: gpt\n,,uefi", "uefi"),
        (BOOT_CODE, "label: gpt\n,,uefi", "uefi"),
        (BOOT_CODE, f"label: gpt\n,1M,{BIOS_BOOT}\n,,uefi", "bios"),
        (b"", f"label: gpt\n,1M,{BIOS_BOOT}\n,,uefi", "uefi"),
        (cd_image(0), None, "bios"),
        (cd_image(0xEF), None, "uefi"),
    ],
    ids=range(8),
)
def test_the_first_bootable_disk_picks_the_firmware_once(berth, tmp_path, start, table, expected):
    data, disk = blank_disk(tmp_path / "data"), blank_disk(tmp_path / "disk")
    if table:
        subprocess.run(["/usr/sbin/sfdisk", "-q", disk], input=table.encode(), check=True)
    with disk.open("r+b") as file:
        file.write(start[:440] if table else start)
    berth.boot("vm", "--disk", data, "--disk", disk)
    berth("kill", "vm")
    blank_disk(disk)
    berth("start", "vm")
    assert berth.show("vm")["detected_firmware"] == expected


def test_what_cannot_boot_is_refused_with_the_cause(berth, tmp_path):
    disk = blank_disk(tmp_path / "disk")
    berth("create", "vm", "--disk", disk)
    assert "boot code" in berth.fails("start", "vm")
    assert "append" in berth.fails("set", "vm", "--firmware", "bios", "--append", "quiet")
    assert "128M" in berth.fails("set", "vm", "--firmware", "uefi", "--memory", "16M")

    for name in ("bios-256k.bin", "vgabios-stdvga.bin"):
        (tmp_path / name).write_text("version https://git-lfs.example/spec/v1\n")
    berth.environment["BERTH_FIRMWARE"] = str(tmp_path)
    berth.restart_daemon()
    berth("set", "vm", "--firmware", "bios")
    assert "the firmware has 40 bytes" in berth.fails("start", "vm")
    assert berth.show("vm")["state"] == "stopped"
