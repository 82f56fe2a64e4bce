"""Small disks that a firmware boots. Each prints a verdict and powers off."""

import os
import subprocess
from pathlib import Path


def make_boot_sector(folder: Path) -> Path:
    disk = folder / "bios"
    linking = "-Wl,--oformat=binary,-Ttext=0x7c00,-e,0x7c00,--build-id=none"
    source = Path(__file__).with_name("int13.S")
    subprocess.run(["gcc", "-nostdlib", "-static", linking, source, "-o", disk], check=True)
    os.truncate(disk, 8 << 20)
    return disk


def make_efi_disk(folder: Path) -> Path:
    (folder / "EFI/BOOT").mkdir(parents=True)
    linking = ["-m", "i386pep", "--subsystem", "10", "-e", "start", "-s"]
    for command in [
        ["gcc", "-c", str(Path(__file__).with_name("efi_loader.S")), "-o", "loader.o"],
        ["ld", *linking, "loader.o", "-o", "EFI/BOOT/BOOTX64.EFI"],
        ["mformat", "-C", "-i", "uefi", "-T", "16384", "::"],
        ["mcopy", "-s", "-i", "uefi", "EFI", "::"],
    ]:
        subprocess.run(command, cwd=folder, check=True)
    return folder / "uefi"
