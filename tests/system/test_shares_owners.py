"""Owners and modes in a shared folder, whether root or an ordinary user runs the service."""

# ruff: noqa: F401, F811

import contextlib
import errno
import os
import socket
import stat
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
from shares import (
    GONE,
    JOB,
    OTHER,
    a,
    b,
    boot,
    either_service,
    files_in,
    fill,
    folder,
    host,
    program,
    service,
)
from system_calls import AT_FDCWD, CREATE

pytestmark = either_service
KINDS = ["file", "dir", "link", "fifo", "socket"]


def make_every_kind(process):
    process.write_file("file")
    process("mkdir", "dir", 0o755)
    process("symlink", "file", "link")
    process("mknod", "fifo", stat.S_IFIFO | 0o644, 0)
    address = struct.pack("H", socket.AF_UNIX) + b"socket"
    process("bind", process("socket", socket.AF_UNIX, socket.SOCK_STREAM, 0), address, len(address))


def owners(guest, user="root"):
    lines = guest.sh(f"stat -c '%u %g' {' '.join(KINDS)}", user).splitlines()
    return [tuple(map(int, line.split())) for line in lines]


def test_the_hosts_files_belong_to_whoever_looks(a, folder):
    fill(folder, {"repo/.git/config": ""})
    lookers = {(0, 0): a.process(), JOB: a.process("job"), OTHER: a.process("other")}
    for path in ("/s", ".", "repo", "repo/.git/config") * 2:
        for owner, process in lookers.items():
            assert process.status(path).owner == owner
            with process.opened(path) as file:
                lookers[0, 0].names("repo")
                assert process.status(file).owner == owner


def test_users_who_look_at_once_each_see_their_own(a, folder):
    def look(user):
        paths = "repo " * 1000
        return set(
            a.sh(f"stat -c %u {paths}; for n in $(seq 20); do : >>repo/file; done", user).split()
        )

    fill(folder, {"repo/file": ""})
    (folder / "repo").chmod(0o750)
    (folder / "repo/file").chmod(0o640)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(look, ["root", "job", "other"])) == [{"0"}, {"1000"}, {"1001"}]


def test_a_job_user_builds_in_the_hosts_checkout_after_root_looked(a, folder):
    fill(folder, {"src/main": "old\n", "src/gone": "", "run": "#!/bin/sh\necho ran"})
    (folder / "src").chmod(0o700)
    build = """echo new >>src/main; chmod +x run; touch -d @5 run; ./run; rm src/gone
        mkdir out; cp -p src/main out; mv out src; ln src/main hard"""
    a.sh("ls -lR")
    assert a.sh(build, "job") == "ran"
    assert (folder / "src/out/main").read_text() == "old\nnew\n"


def test_what_a_user_makes_stays_that_users(a, b, folder):
    make_every_kind(a.process("job"))
    assert owners(a) == owners(a, "other") == owners(b) == [JOB] * 5
    assert {path.lstat().st_uid for path in folder.iterdir()} == {os.getuid()}
    types = [stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO, stat.S_IFSOCK]
    assert [stat.S_IFMT((folder / name).lstat().st_mode) for name in KINDS] == types
    assert sorted(os.listdir(folder)) == sorted(KINDS)


def test_chown_holds_over_renames_and_a_reboot_and_in_another_vm(a, b, host, service, folder):
    make_every_kind(host.process())
    process, expected = a.process(), [(100 + n, 2**32 - 2 - n) for n in range(5)]
    for name, (user, group) in zip(KINDS, expected, strict=True):
        process("lchown", name, user, -1)
        process("lchown", name, -1, group)
        process.rename(name, "moved")
        process.rename("moved", name)
    assert owners(a, "job") == owners(b) == expected
    assert {(path.lstat().st_uid, path.lstat().st_gid) for path in folder.iterdir()} == {
        (os.getuid(), os.getgid())
    }
    folder.rename(folder.with_name("renamed"))
    with a.forked() as fork:
        service("kill", fork.name)
        service("start", fork.name)
        fork.folder = "/s/renamed"
        assert owners(fork, "0") == expected


def test_a_new_file_does_not_inherit_the_owner_of_its_name(a, host, folder):
    make_every_kind(a.process("other"))
    (folder / "dir").rmdir()
    for path in folder.iterdir():
        path.unlink()
    make_every_kind(host.process())
    assert owners(a, "job") == [JOB] * 5


def test_modes_keep_users_apart(a):
    a.sh("mkdir private sticky; chmod 700 private; chmod 1777 sticky; : >sticky/file", "job")
    job, other = a.process("job"), a.process("other")
    for expected, *call in [
        (errno.EACCES, "open", "private", os.O_RDONLY),
        (errno.EACCES, "mkdir", "private/new", 0o755),
        (errno.EACCES, "open", "sticky/file", os.O_WRONLY),
        (errno.EACCES, "truncate", "sticky/file", 0),
        (errno.EACCES, "access", "sticky/file", os.W_OK),
        (errno.EACCES, "access", "sticky/file", os.X_OK),
        (errno.EPERM, "unlink", "sticky/file"),
        (errno.EPERM, "rename", "sticky/file", "sticky/mine"),
        (errno.EPERM, "chmod", "sticky/file", 0o666),
        (errno.EPERM, "chown", "sticky/file", *OTHER),
        (errno.EPERM, "utimensat", AT_FDCWD, "sticky/file", bytes(32), 0),
        (0, "open", "sticky/file", os.O_RDONLY),
        (0, "mkdir", "sticky/new", 0o755),
    ]:
        assert other.error(*call) == expected, call
    assert job.error("chown", "sticky/file", *OTHER) == errno.EPERM
    job("chmod", "sticky/file", 0o444)
    assert job.error("open", "sticky/file", os.O_WRONLY) == errno.EACCES


@pytest.mark.parametrize("mode", [0o555, 0o000])
def test_root_is_held_by_no_mode(a, b, folder, mode):
    fill(folder, {"tree/inner/file": "old", "tree/other/file": ""})
    for name in ("tree/inner/file", "tree/inner", "tree/other", "tree"):
        (folder / name).chmod(mode)
    process = a.process()
    process("chdir", "tree")
    process.write_file("inner/file", b"new")
    process("truncate", "inner/file", 2)
    process("chown", "inner/file", *JOB)
    process("setxattr", "inner/file", "user.key", b"1", 1, 0)
    process("link", "inner/file", "other/hard")
    process("symlink", "file", "inner/soft")
    process("lchown", "inner/soft", *JOB)
    process("mkdir", "inner/made", mode)
    process("close", process.open("inner/made/new", CREATE, mode))
    process.rename("inner", "other/moved")
    with a.saved():
        pass
    assert process.names("other/moved") == ["file", "made", "soft"]
    assert b.sh("stat -c %u tree/other/moved/soft") == str(JOB[0])
    assert (process.read_file("other/hard"), process.status("other/hard").owner) == (b"ne", JOB)
    assert process.text_from("getxattr", "other/hard", "user.key") == b"1"
    modes = "stat -c %a tree tree/other tree/other/moved tree/other/hard tree/other/moved/made/new"
    assert set(a.sh(modes).split()) == {f"{mode:o}"}
    assert stat.S_IMODE((folder / "tree").stat().st_mode) == mode
    a.sh("rm -r tree")
    assert not os.listdir(folder)


def test_a_user_writes_the_read_only_file_that_it_is_making(a, folder):
    process = a.process("job")
    file = process.open("object", CREATE | os.O_EXCL, 0o444)
    process.write(file, b"text")
    process("ftruncate", file, 2)
    process("fsync", file)
    assert stat.S_IMODE((folder / "object").stat().st_mode) == 0o444
    assert files_in(folder) == {"object": "te"} and process.status("object").owner == JOB


def test_modes_are_the_hosts_and_ignore_the_services_umask(a, folder):
    a.sh("umask 0; : >file; mkdir dir; mkfifo fifo; umask 077; : >private; : >x; chmod 751 x")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()}
    assert modes == {"file": 0o666, "dir": 0o777, "fifo": 0o666, "private": 0o600, "x": 0o751}


def test_a_guest_makes_no_device_and_no_set_id_file_on_the_host(a, folder):
    process = a.process()
    for kind in (stat.S_IFCHR, stat.S_IFBLK):
        assert process.error("mknod", "device", kind | 0o666, os.makedev(1, 3)) == errno.EPERM
    process.write_file("changed")
    process.error("chmod", "changed", 0o6755)
    process.error("fchmod", process.open("opened", CREATE), 0o6755)
    process.error("open", "created", CREATE, 0o6755)
    process.error("mknod", "node", stat.S_IFREG | 0o6755, 0)
    capability = struct.pack("5I", 0x02000001, 1 << 7, 0, 0, 0)  # CAP_SETUID
    process.error("setxattr", "changed", "security.capability", capability, len(capability), 0)
    for path in folder.iterdir():
        assert path.is_file() and not path.stat().st_mode & (stat.S_ISUID | stat.S_ISGID), path
        assert "security.capability" not in os.listxattr(path)


def test_a_write_takes_the_set_id_bits_from_a_file_of_the_hosts(a, folder):
    fill(folder, dict.fromkeys(names := ["written", "appended", "emptied"], "old"))
    for name in names:
        (folder / name).chmod(0o6755)
    a.sh("echo new 1<>written; echo new >>appended; echo new >emptied")
    assert [stat.S_IMODE((folder / name).stat().st_mode) for name in names] == [0o755] * 3


def test_a_groups_folder_keeps_its_set_group_id_bit_until_a_guest_removes_it(a, folder):
    fill(folder, {"kept/file": "", "cleared/file": "", "plain/file": ""})
    for name in ("kept", "cleared"):
        (folder / name).chmod(0o2755)
    a.sh("chmod g+w kept; chmod g-s cleared; chmod g+s plain")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()}
    assert modes == {"kept": 0o2775, "cleared": 0o755, "plain": 0o755}


def test_the_note_of_an_owner_is_out_of_a_guests_reach(a, folder):
    job = a.process("job")
    job.write_file("file")
    assert job.text_from("listxattr", "file") == b""
    assert (notes := os.listxattr(folder / "file"))
    for note in notes:
        job.error("setxattr", "file", note, b"0:0", 3, 0)
        job.error("removexattr", "file", note)
    assert a.sh("echo 3 >/proc/sys/vm/drop_caches; stat -c %u file") == "1000"
