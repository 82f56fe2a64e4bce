"""Small container images for the tests."""

import io
import subprocess
import tarfile
from pathlib import Path

from harness import BIN

KIT = BIN.parent / "share/berth/container"


def busybox_program() -> bytes:
    with (KIT / "initrd").open("rb") as initrd:
        command = ["cpio", "--quiet", "-i", "--to-stdout", "run/berth/kit/bin/busybox"]
        return subprocess.check_output(command, stdin=initrd)


def debian_root(*packages: str) -> Path:
    """Debian 13 as a root tarball, from the cache. Never write to it."""
    builder = Path(__file__).parents[1] / "tools/debian-root"
    return Path(subprocess.check_output([builder, *packages], text=True).strip())


def add_file(tar: tarfile.TarFile, name: str, data: bytes = b"", **fields: object) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(data)
    for field, value in fields.items():
        setattr(member, field, value)
    tar.addfile(member, io.BytesIO(data))


def write_busybox_root(path: Path) -> Path:
    """A root tarball with BusyBox's tools, and the users root and builder (1000)."""
    program = busybox_program()
    tools = path.with_name("busybox")
    tools.write_bytes(program)
    tools.chmod(0o755)
    names = subprocess.check_output([tools, "--list"], text=True).split()
    tools.unlink()
    users = b"root:x:0:0::/root:/bin/sh\nbuilder:x:1000:1000::/home/builder:/bin/sh\n"
    with tarfile.open(path, "w") as tar:
        for folder in ["bin", "etc", "home", "root"]:
            add_file(tar, folder, type=tarfile.DIRTYPE, mode=0o755)
        add_file(tar, "home/builder", type=tarfile.DIRTYPE, mode=0o755, uid=1000, gid=1000)
        add_file(tar, "tmp", type=tarfile.DIRTYPE, mode=0o1777)
        add_file(tar, "etc/passwd", users)
        add_file(tar, "etc/group", b"root:x:0:\nbuilder:x:1000:\n")
        add_file(tar, "bin/busybox", program, mode=0o755)
        for name in set(names) - {"busybox"}:
            add_file(tar, f"bin/{name}", type=tarfile.SYMTYPE, linkname="busybox")
    return path
