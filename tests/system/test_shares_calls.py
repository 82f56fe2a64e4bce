"""The calls on files that a disk answers, and what a share refuses."""

# ruff: noqa: F401, F811

import contextlib
import errno
import os
import random
import subprocess
from pathlib import Path

import pytest
from harness import BIN, Berth
from shares import MACHINE, ON_WINDOWS, a, b, files_in, fill, folder, host, program, service
from system_calls import (
    AT_FDCWD,
    AT_SYMLINK_FOLLOW,
    CREATE,
    KEEP_SIZE,
    PUNCH_HOLE,
    RENAME_EXCHANGE,
    RENAME_NOREPLACE,
)

MIB = 1 << 20


def test_a_share_behaves_like_a_folder(a, folder):
    (folder / "dätä").write_bytes(data := random.Random(1).randbytes(3 * MIB))
    script = """cp dätä data; mkdir -p a/b; mv data a/b; ln a/b/data hard
        exec 3<>gone; rm gone; echo kept >&3; cat /proc/self/fd/3
        mkdir many; (cd many; touch $(seq 300)); ls many | wc -l; rm -r many"""
    assert a.sh(script, "job").split() == ["kept", "300"]
    assert sorted(os.listdir(folder)) == ["a", "dätä", "hard"]
    assert (folder / "a/b/data").read_bytes() == data


def test_scripts_and_symbolic_links_work(a, b, folder):
    script = (
        "mkdir a; ln -s a soft; printf '#!/bin/sh\\necho ran' >a/run; chmod +x soft/run; soft/run"
    )
    assert a.sh(script, "job") == b.sh("[ $(readlink soft) = a ]; soft/run") == "ran"
    if not ON_WINDOWS:
        assert os.readlink(folder / "soft") == "a" and os.access(folder / "a/run", os.X_OK)


def test_a_guest_resolves_links_in_its_own_tree(a, folder, tmp_path):
    fill(tmp_path, {"secret": "secret"})
    (folder / "out").symlink_to(tmp_path / "secret")
    (folder / "up").symlink_to(os.path.relpath(tmp_path, folder))
    process = a.process()
    for path in ("out", "up/secret"):
        assert process.error("open", path, os.O_RDWR) == errno.ENOENT


def test_the_host_enforces_a_read_only_share(a, service, tmp_path):
    fixed = tmp_path / "fïxed"
    fill(fixed, {"file": "text"})
    a.also_share(f"{fixed}:/mnt/a b:ro")
    a.sh("mount -o remount,bind,rw '/mnt/a b'")
    process, before = a.process(), (fixed / "file").stat()
    process("chdir", "/mnt/a b")
    file = process.open("file", os.O_RDONLY)
    for call in [
        ("open", "new", CREATE, 0o644),
        ("open", "file", os.O_WRONLY),
        ("open", "file", os.O_RDONLY | os.O_TRUNC),
        ("open", ".", os.O_TMPFILE | os.O_RDWR, 0o600),
        ("truncate", "file", 0),
        ("unlink", "file"),
        ("rename", "file", "new"),
        ("link", "file", "new"),
        ("symlink", "file", "new"),
        ("mkdir", "new", 0o755),
        ("fchmod", file, 0o600),
        ("fchown", file, 5, 5),
        ("utimensat", file, 0, 0, 0),
        ("fsetxattr", file, "user.key", b"1", 1, 0),
    ]:
        assert process.error(*call) == errno.EROFS, call
    assert process.read(file) == b"text" and files_in(fixed) == {"file": "text"}
    assert (fixed / "file").stat().st_ctime_ns == before.st_ctime_ns
    assert "absent" in service.fails("set", "a", "--share", f"{tmp_path}/absent:/s")


def test_a_folder_may_have_a_colon_in_its_name(a, tmp_path):
    fill(tmp_path, {"wörk:1/file": "text"})
    a.also_share(f"{tmp_path}/wörk:1:/colon")
    assert a.sh("cat /colon/file") == "text"


def test_renames_exchange_and_refuse_to_replace(a, folder):
    fill(folder, {"file": "1", "far/dir/inner": "2"})
    process = a.process()
    file, inner = process.open("file"), process.open("far/dir", os.O_RDONLY)
    for flags, new, error in [
        (RENAME_NOREPLACE, "far/dir/inner", FileExistsError),
        (RENAME_EXCHANGE, "absent", FileNotFoundError),
    ]:
        with pytest.raises(error):
            process.rename("file", new, flags)
    process.rename("file", "far/dir", RENAME_EXCHANGE)
    process.write(file, b"one")
    process("unlinkat", inner, "inner", 0)
    process.rename("far/dir", "file/moved", RENAME_NOREPLACE)
    assert files_in(folder) == {"file/moved": "one"}


def test_a_temporary_file_has_no_name_until_it_is_linked(a, folder):
    process = a.process("job")
    kept, dropped = (process.open(".", os.O_TMPFILE | os.O_RDWR, 0o600) for _ in range(2))
    for file in (kept, dropped):
        process.write(file, b"text")
        process("fchmod", file, 0o640)
        assert (process.read(file), process.status(file).links) == (b"text", 0)
    assert process.names() == os.listdir(folder) == []
    process("linkat", AT_FDCWD, f"/proc/self/fd/{kept}", AT_FDCWD, "named", AT_SYMLINK_FOLLOW)
    process("close", kept)
    process("close", dropped)
    assert files_in(folder) == {"named": "text"}
    assert a.sh("stat -c '%a %u %h' named") == "640 1000 1"


def test_space_is_allocated_and_holes_are_punched_and_found(a, folder):
    process = a.process()
    file = process.open("file", CREATE)
    process("pwrite", file, b"x", 1, 16 * MIB)
    assert process("lseek", file, 0, os.SEEK_DATA) == 16 * MIB
    assert process("lseek", file, 16 * MIB, os.SEEK_HOLE) == 16 * MIB + 1
    assert process.error("lseek", file, 16 * MIB + 1, os.SEEK_DATA) == errno.ENXIO
    process("fallocate", file, KEEP_SIZE, 16 * MIB, MIB)
    assert process.status(file).size == 16 * MIB + 1 and process.status(file).blocks * 512 >= MIB
    process("fallocate", file, 0, 17 * MIB, MIB)
    assert process.status(file).size == (folder / "file").stat().st_size == 18 * MIB
    assert process.read(file, 16 * MIB, 1) == b"x"
    process("fallocate", file, KEEP_SIZE | PUNCH_HOLE, 0, 18 * MIB)
    assert process.read(file, 16 * MIB, 1) == b"\0"
    assert (folder / "file").stat().st_blocks * 512 < MIB


@pytest.mark.parametrize("name", ["user.colour", "trusted.colour", "security.colour"])
def test_extended_attributes_are_kept(a, b, folder, name):
    fill(folder, {"dir/file": ""})
    process, other = a.process(), b.process()
    for path in ("dir", "dir/file"):
        assert process.error("getxattr", path, name, 0, 0) == errno.ENODATA
        assert process.error("setxattr", path, name, b"", 0, os.XATTR_REPLACE) == errno.ENODATA
        process("setxattr", path, name, b"r\0d", 3, os.XATTR_CREATE)
        assert process.error("setxattr", path, name, b"", 0, os.XATTR_CREATE) == errno.EEXIST
        assert process("getxattr", path, name, 0, 0) == 3
        assert process.error("getxattr", path, name, bytearray(2), 2) == errno.ERANGE
        assert other.text_from("getxattr", path, name) == b"r\0d"
        assert other.text_from("listxattr", path) == name.encode() + b"\0"
        process("removexattr", path, name)
        assert process.error("removexattr", path, name) == errno.ENODATA
        assert process.text_from("listxattr", path) == b""


def test_the_host_and_a_guest_see_each_others_user_attributes(a, folder):
    fill(folder, {"file": ""})
    os.setxattr(folder / "file", "user.host", b"1")
    process = a.process()
    process("setxattr", "file", "user.guest", b"2", 1, 0)
    assert process.text_from("getxattr", "file", "user.host") == b"1"
    assert os.getxattr(folder / "file", "user.guest") == b"2"


def test_times_are_set_to_the_nanosecond(a, folder):
    process, time = a.process(), (1_000_000_000).to_bytes(8, "little") + (500).to_bytes(8, "little")
    process.write_file("file")
    process("utimensat", AT_FDCWD, "file", time * 2, 0)
    assert (
        process.status("file").modified_ns == (folder / "file").stat().st_mtime_ns == 10**18 + 500
    )


def test_a_tree_may_be_deeper_than_the_longest_path(a):
    process, name = a.process(), "d" * 255
    for _ in range(20):
        process("mkdir", name, 0o755)
        process("chdir", name)
    process.write_file("file", b"deep")
    assert process.read_file("file") == b"deep"
    assert process.error("mkdir", name + "d", 0o755) == errno.ENAMETOOLONG


def test_shares_work_where_libraries_are_found_through_the_environment(busybox, tmp_path):
    """The copy of berthd needs libuv under a name that only that variable's folder has."""
    fill(tmp_path, {"share/file": "text", "state/.keep": ""})
    listing = subprocess.check_output(["ldd", BIN / "berthd"], text=True).split()
    libuv, moved = Path(listing[listing.index("libuv.so.1") + 2]), tmp_path / "bin/berthd"
    for original, copy in [(libuv, tmp_path / "lib/libvu.so.1"), (BIN / "berthd", moved)]:
        copy.parent.mkdir()
        copy.write_bytes(original.read_bytes().replace(b"libuv.so.1\0", b"libvu.so.1\0"))
        copy.chmod(0o755)
    (tmp_path / "share/berth").symlink_to(BIN.parent / "share/berth")
    with contextlib.closing(Berth(tmp_path / "state")) as berth:
        berth.environment["LD_LIBRARY_PATH"] = str(tmp_path / "lib")
        berth.start_daemon(executable=moved)
        berth.boot("a", *busybox.flags, *MACHINE, "--share", f"{tmp_path}/share:/s")
        assert berth("exec", "a", "cat", "/s/file") == "text"
