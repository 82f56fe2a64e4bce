"""A process, on the host or in a guest, whose every system call the test makes."""

import fcntl
import os
import select
import struct
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from harness import PATIENCE

NUMBERS = {
    **{"read": 0, "write": 1, "open": 2, "close": 3, "stat": 4, "fstat": 5, "lstat": 6},
    **{"lseek": 8, "mmap": 9, "munmap": 11, "pread": 17, "pwrite": 18, "access": 21, "msync": 26},
    **{"dup": 32, "getpid": 39, "bind": 49, "socket": 41, "fcntl": 72, "flock": 73, "fsync": 74},
    **{"truncate": 76, "ftruncate": 77, "getcwd": 79, "chdir": 80, "rename": 82, "mkdir": 83},
    **{"rmdir": 84, "link": 86, "unlink": 87, "symlink": 88, "readlink": 89, "chmod": 90},
    **{"fchmod": 91, "chown": 92, "fchown": 93, "lchown": 94, "umask": 95, "mknod": 133},
    **{"statfs": 137, "setxattr": 188, "fsetxattr": 190, "getxattr": 191, "fgetxattr": 193},
    **{"listxattr": 194, "removexattr": 197, "getdents": 217, "openat": 257, "unlinkat": 263},
    **{"linkat": 265, "utimensat": 280, "fallocate": 285, "renameat2": 316, "copy_file_range": 326},
}
AT_FDCWD, AT_SYMLINK_FOLLOW = -100, 0x400
RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2
KEEP_SIZE, PUNCH_HOLE, ZERO_RANGE = 1, 2, 16
CREATE = os.O_RDWR | os.O_CREAT

Argument = int | str | bytes | bytearray  # a call may change the last kind


class Status(NamedTuple):
    device: int
    inode: int
    links: int
    mode: int
    user: int
    group: int
    size: int
    blocks: int
    modified_ns: int

    @property
    def identity(self) -> tuple[int, int]:
        return self.device, self.inode

    @property
    def owner(self) -> tuple[int, int]:
        return self.user, self.group


def build(folder: Path) -> Path:
    source, program = Path(__file__).with_suffix(".c"), folder / "system_calls"
    subprocess.run(["gcc", "-O2", "-s", "-static", source, "-o", program], check=True)
    return program


def lock_range(kind: int, start: int = 0, length: int = 0) -> bytearray:
    """A struct flock."""
    return bytearray(struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0))


def encode(argument: Argument) -> str:
    if isinstance(argument, int):
        return str(int(argument))
    data = argument.encode() if isinstance(argument, str) else argument
    return ("<", ">")[isinstance(argument, bytearray)] + data.hex()


class Process:
    """Calls fail with OSError, as the os module's do."""

    PIPES: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}

    def __init__(self, link: subprocess.Popen[bytes]) -> None:
        self.link = link  # its input and output are the process's
        self.pending: tuple[str, tuple[Argument, ...]] = ("", ())

    def disconnect(self) -> None:
        with self.link:
            self.link.kill()

    def read_line(self) -> bytes:
        assert self.link.stdout
        line = b""
        while not line.endswith(b"\n"):
            assert select.select([self.link.stdout], [], [], PATIENCE / 5)[0], self.pending
            assert (part := self.link.stdout.read(1 << 16)), f"it ended in {self.pending}"
            line += part
        return line

    def begin(self, name: str, *arguments: Argument) -> None:
        """Starts a call that may wait."""
        assert self.link.stdin
        self.pending = name, arguments
        line = " ".join(map(encode, (NUMBERS[name], *arguments))) + "\n"
        self.link.stdin.write(line.encode())

    def finish(self) -> int:
        result, *buffers = self.read_line().decode().split()
        name, arguments = self.pending
        changed = [argument for argument in arguments if isinstance(argument, bytearray)]
        for argument, buffer in zip(changed, buffers, strict=True):
            argument[:] = bytes.fromhex(buffer)
        if int(result) < 0:
            subject = [argument for argument in arguments if isinstance(argument, int | str)]
            raise OSError(-int(result), os.strerror(-int(result)), f"{name} {subject}")
        return int(result)

    def __call__(self, name: str, *arguments: Argument) -> int:
        self.begin(name, *arguments)
        return self.finish()

    def error(self, name: str, *arguments: Argument) -> int:
        """The call's errno, or 0."""
        try:
            self(name, *arguments)
        except OSError as failure:
            return failure.errno or 0
        return 0

    def open(self, path: str, flags: int = os.O_RDWR, mode: int = 0o644) -> int:
        return self("open", path, flags, mode)

    @contextmanager
    def opened(self, path: str, flags: int = os.O_RDONLY) -> Iterator[int]:
        file = self.open(path, flags)
        try:
            yield file
        finally:
            self("close", file)

    def write(self, file: int, data: bytes) -> None:
        assert self("write", file, data, len(data)) == len(data)

    def read(self, file: int, offset: int = 0, size: int = 1024) -> bytes:
        buffer = bytearray(size)
        return bytes(buffer[: self("pread", file, buffer, size, offset)])

    def read_file(self, path: str) -> bytes:
        data = b""
        with self.opened(path) as file:
            while part := self.read(file, len(data)):
                data += part
        return data

    def write_file(self, path: str, data: bytes = b"") -> None:
        with self.opened(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as file:
            self.write(file, data)

    def text_from(self, name: str, *arguments: Argument) -> bytes:
        """For the calls that end in a buffer and its size, such as readlink and getxattr."""
        buffer = bytearray(1024)
        return bytes(buffer[: self(name, *arguments, buffer, len(buffer))])

    def status(self, subject: str | int) -> Status:
        buffer = bytearray(144)
        self("fstat" if isinstance(subject, int) else "lstat", subject, buffer)
        *fields, seconds, nanoseconds = struct.unpack_from("3Q3I12xq8xq16x2q", buffer)
        return Status._make([*fields, seconds * 10**9 + nanoseconds])

    def next_entries(self, folder: int) -> list[tuple[str, int]]:
        """Names and inode numbers from one getdents, without "." and ".."."""
        data, entries = self.text_from("getdents", folder), []
        while data:
            inode, size = struct.unpack_from("Q8xH", data)
            entries.append((data[19:size].partition(b"\0")[0].decode(), inode))
            data = data[size:]
        named = [entry for entry in entries if entry[0] not in (".", "..")]
        return named if named or not entries else self.next_entries(folder)

    def entries(self, path: str = ".") -> list[tuple[str, int]]:
        entries = []
        with self.opened(path, os.O_RDONLY | os.O_DIRECTORY) as folder:
            while part := self.next_entries(folder):
                entries += part
        return sorted(entries)

    def names(self, path: str = ".") -> list[str]:
        return [name for name, _ in self.entries(path)]

    def rename(self, old: str, new: str, flags: int = 0) -> None:
        self("renameat2", AT_FDCWD, old, AT_FDCWD, new, flags)


def lock_call(kind: str, file: int, how: int, wait: bool = True) -> tuple[Any, ...]:
    """The call that locks a whole file by "flock", "posix" or "ofd". `how` is as for flock()."""
    if kind == "flock":
        return "flock", file, how | (0 if wait else fcntl.LOCK_NB)
    commands = {
        "posix": (fcntl.F_SETLK, fcntl.F_SETLKW),
        "ofd": (fcntl.F_OFD_SETLK, fcntl.F_OFD_SETLKW),
    }
    types = {
        fcntl.LOCK_SH: fcntl.F_RDLCK,
        fcntl.LOCK_EX: fcntl.F_WRLCK,
        fcntl.LOCK_UN: fcntl.F_UNLCK,
    }
    return "fcntl", file, commands[kind][wait], lock_range(types[how])
