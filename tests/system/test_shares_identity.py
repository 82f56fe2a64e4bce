"""A guest knows a shared file by what it is on the host, and never takes another for it."""

# ruff: noqa: F401, F811

import contextlib
import errno
import fcntl
import os
import shutil
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import Berth
from shares import GONE, ON_WINDOWS, a, b, boot, files_in, fill, folder, host, program, service
from system_calls import CREATE, RENAME_EXCHANGE


def reuse_inode(path, make):
    """Removes a file or an empty folder, and makes another there, with its number if possible."""
    number = path.stat().st_ino
    (path.rmdir if path.is_dir() else path.unlink)()
    for attempt in range(200):
        make(new := path.with_name(f"{path.name}{attempt}"))
        if new.stat().st_ino == number:
            break
    new.rename(path)


@pytest.mark.parametrize("mover", ["host", "a", "b"])
def test_a_working_folder_is_followed_wherever_it_moves(a, folder, mover, request):
    fill(folder, {"old/inner/work/file": "kept", "far/away/sibling": ""})
    process, other = a.process(), request.getfixturevalue(mover).process()
    process("chdir", "old/inner/work")
    before = process.status(".").identity
    other.rename("old", "new")
    assert process.read_file("file") == b"kept"
    other.rename("new/inner/work", "far/away/job")
    process.write_file("made", b"new")
    process.rename("file", "renamed")
    assert (process.names(), process.status(".").identity) == (["made", "renamed"], before)
    assert files_in(folder / "far/away/job") == {"made": "new", "renamed": "kept"}


@pytest.mark.parametrize("swap", ["two renames", "exchange", "of the parent", "link"])
def test_a_folder_that_takes_the_name_is_left_alone(a, host, folder, swap):
    fill(folder, {"now/work/same": "old", "now/work/own": "", "next/work/same": "new"})
    process, mover = a.process(), host.process()
    process("chdir", "now/work")
    assert process.names() == ["own", "same"]
    old, new = folder / "aside", folder / "now/work"
    if swap == "exchange":
        mover.rename("now/work", "next/work", RENAME_EXCHANGE)
        old = folder / "next/work"
    elif swap == "of the parent":
        mover.rename("now", "aside")
        mover.rename("next", "now")
        old = folder / "aside/work"
    elif swap == "link":
        mover.rename("now/work", "aside")
        mover("symlink", "../next/work", "now/work")
    else:
        mover.rename("now/work", "aside")
        mover.rename("next/work", "now/work")
    assert process.read_file("same") == b"old"
    process("unlink", "same")
    process("unlink", "own")
    process("mkdir", "made", 0o755)
    assert (os.listdir(old), files_in(new)) == (["made"], {"same": "new"})


@pytest.mark.parametrize("fate", ["removed", "moved out of the share"])
def test_a_folder_that_is_gone_is_not_mistaken_for_its_successor(a, folder, tmp_path, fate):
    fill(folder, {"work/file": "old"})
    process = a.process()
    process("chdir", "work")
    assert process.read_file("file") == b"old"
    if fate == "removed":
        (folder / "work/file").unlink()
        reuse_inode(folder / "work", Path.mkdir)
    else:
        (folder / "work").rename(tmp_path / "outside")
    fill(folder, {"work/file": "new"})
    mode = (folder / "work").stat().st_mode
    for call in [
        ("unlink", "file"),
        ("truncate", "file", 0),
        ("open", "file", os.O_RDWR),
        ("open", "made", CREATE, 0o644),
        ("mkdir", "made", 0o755),
        ("rename", "file", "made"),
        ("chmod", ".", 0o700),
    ]:
        assert process.error(*call) in GONE, call
    assert os.listdir(folder / "work") == ["file"] and files_in(folder) == {"work/file": "new"}
    assert (folder / "work").stat().st_mode == mode
    assert files_in(tmp_path) == ({} if fate == "removed" else {"outside/file": "old"})


@pytest.mark.parametrize("mover", ["host", "a"])
@pytest.mark.parametrize("keeps_a_name", [True, False])
def test_calls_on_an_open_file_never_reach_its_successor(a, folder, keeps_a_name, mover, request):
    fill(folder, {"file": "old", "next": "new"})
    process, other = a.process(), request.getfixturevalue(mover).process()
    file, before = process.open("file"), (folder / "next").stat()
    with (folder / "file").open() as old:
        if keeps_a_name:
            other("link", "file", "kept")
        other.rename("next", "file")
        process("ftruncate", file, 1)
        process("pwrite", file, b"k", 1, 1)
        process("fchmod", file, 0o444)
        process("utimensat", file, 0, bytes(32), 0)
        status = os.fstat(old.fileno())
        assert (old.read(), stat.S_IMODE(status.st_mode), status.st_mtime) == ("ok", 0o444, 0)
    assert process.read(file) == b"ok"
    if not ON_WINDOWS:  # Wine counts a removed name for as long as the file is open
        assert process.status(file).links == keeps_a_name
    assert process.read_file("file") == b"new"
    after = (folder / "file").stat()
    assert (after.st_mode, after.st_mtime_ns) == (before.st_mode, before.st_mtime_ns)


def test_a_reused_inode_number_is_another_file(a, folder):
    fill(folder, {"file": "old"})
    process = a.process()
    assert process.read_file("file") == b"old"
    old = f"/proc/self/fd/{process.open('file', os.O_PATH)}"
    times = (folder / "file").stat()
    reuse_inode(folder / "file", lambda path: path.write_text("new"))
    os.utime(folder / "file", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert process.error("truncate", old, 0) in GONE
    assert process.read_file("file") == b"new"
    assert process.error("open", old, os.O_RDWR) in (*GONE, errno.EIO)  # Linux's for a dead inode


@pytest.mark.parametrize("linker", ["host", "a"])
def test_hard_links_are_one_file(a, folder, linker, request):
    fill(folder, {"one": "", "far/other": ""})
    request.getfixturevalue(linker).process()("link", "one", "far/two")
    process = a.process()
    one, two = (process.open(name, os.O_RDWR | os.O_APPEND) for name in ("one", "far/two"))
    assert process.status(one) == process.status(two) and process.status(one).links == 2
    assert process.status(one).identity != process.status("far/other").identity
    for file, text in [(one, b"1"), (two, b"2"), (one, b"3")]:
        process.write(file, text)
    assert process.read(one) == process.read(two) == (folder / "one").read_bytes() == b"123"
    process("flock", one, fcntl.LOCK_EX)
    assert process.error("flock", two, fcntl.LOCK_EX | fcntl.LOCK_NB) == errno.EAGAIN


@pytest.mark.parametrize("remover", ["host", "a"])
@pytest.mark.parametrize("removed", ["one", "two"])
def test_a_file_lives_on_under_its_other_name(a, folder, remover, removed, request):
    process, other = a.process(), request.getfixturevalue(remover).process()
    process.write_file("one", b"text")
    process("link", "one", "two")
    [kept] = {"one", "two"} - {removed}
    other("unlink", removed)
    process("chmod", kept, 0o444)
    assert process.read_file(kept) == b"text"
    assert stat.S_IMODE((folder / kept).stat().st_mode) == 0o444
    assert a.sh(f"stat -c %h {kept}; ls") == f"1\n{kept}"


@pytest.mark.parametrize("name", ["file", "folder/file"])
def test_a_file_that_the_host_keeps_replacing_always_opens_whole(a, folder, name):
    def replace():
        count = 0
        while not done.is_set():
            count += 1
            (folder / "next").write_text(f"{count} " * (count % 50 + 1) + "end")
            (folder / "next").rename(folder / name)
        return count

    fill(folder, {name: "0 end"})
    process, done, seen = a.process(), threading.Event(), []
    with ThreadPoolExecutor() as pool:
        replacing = pool.submit(replace)
        try:
            while len(seen) < 150 or seen[0] == seen[-1]:
                first, *rest = process.read_file(name).split()
                assert rest == [first] * (int(first) % 50) + [b"end"]
                seen.append(int(first))
        finally:
            done.set()
    assert seen == sorted(seen) and seen[-1] <= replacing.result()


def test_files_are_found_again_after_a_restore_and_in_a_fork(a, folder):
    names = ["same", "renamed", "dir/below", "linked", "left", "right"]
    fill(folder, {name: name for name in names} | {"work/file": "work", "far/away/x": ""})
    process = a.process()
    files = {name: process.open(name, os.O_RDWR | os.O_APPEND) for name in names}
    identities = {name: process.status(file).identity for name, file in files.items()}
    process("chdir", "work")
    moves = {"renamed": "far/away/new", "dir": "far/dir", "work": "far/work", "linked": "link"}
    with a.saved():
        for old, new in [*moves.items(), ("left", "x"), ("right", "left"), ("x", "right")]:
            (folder / old).rename(folder / new)
        os.link(folder / "link", folder / "far/link")
        (folder / "link").unlink()
        fill(folder, decoys := dict.fromkeys(["renamed", "dir/below", "work/file"], "decoy"))
    with a.forked() as fork:
        for mark, each in [(b"+a", process), (b"+fork", process.copy_in(fork))]:
            for name, file in files.items():
                each.write(file, mark)
                assert each.status(file).identity == identities[name]
            assert each.read_file("file") == b"work"
    places = ["same", "far/away/new", "far/dir/below", "far/link", "right", "left"]
    written = {place: f"{name}+a+fork" for place, name in zip(places, names, strict=True)}
    assert files_in(folder) == written | decoys | {"far/work/file": "work", "far/away/x": ""}


def test_what_is_replaced_while_saved_is_stale(a, folder):
    names = ["replaced", "reused", "unlinked before"]
    fill(folder, dict.fromkeys(names, "old"))
    (folder / "work").mkdir()
    process = a.process()
    files = [process.open(name) for name in names]
    process("unlink", "unlinked before")
    process("chdir", "work")
    with a.saved():
        reuse_inode(folder / "reused", lambda path: path.write_text("new"))
        reuse_inode(folder / "work", Path.mkdir)
        fill(folder, dict.fromkeys(["next", "unlinked before"], "new"))
        (folder / "next").rename(folder / "replaced")
    for file in files:
        assert process.error("write", file, b"bad", 3) == errno.ESTALE
        assert process.error("ftruncate", file, 0) == errno.ESTALE
    assert process.error("mkdir", "made", 0o755) in GONE
    assert a.sh("cat replaced reused 'unlinked before'; ls work") == "new" * 3


def test_a_listing_goes_on_after_a_restore(a, folder):
    fill(folder, dict.fromkeys(names := [f"many/{n:03}" for n in range(400)], ""))
    process = a.process()
    many = process.open("many", os.O_RDONLY | os.O_DIRECTORY)
    entries = process.next_entries(many)
    with a.saved():
        (folder / "many").rename(folder / "moved")
    while part := process.next_entries(many):
        entries += part
    assert sorted(f"many/{name}" for name, _ in entries) == names


def test_a_shared_folder_that_the_host_replaces_is_mounted_afresh(a, tmp_path):
    out = tmp_path / "out"
    fill(out, {"file": "first"})
    a.also_share(f"{out}:/out")
    inside = a.process()
    inside("chdir", "/out")
    assert inside.read_file("file") == b"first"

    shutil.rmtree(out)
    fill(out, {"file": "made again"})
    assert a.sh("cat /out/file") == "made again"
    assert inside.error("unlink", "file") in GONE

    inside("chdir", "/out")
    out.rename(tmp_path / "aside")
    fill(out, {"file": "swapped"})
    inside.error("unlink", "file")
    assert a.sh("cat /out/file") == "swapped"

    inside("chdir", "/out")
    with a.saved():
        shutil.rmtree(out)
        fill(out, {"file": "while saved"})
    assert inside.error("unlink", "file") in GONE
    assert a.sh("cat /out/file; echo >/out/new") == "while saved"
    assert sorted(os.listdir(out)) == ["file", "new"]


def test_files_of_different_mounts_and_shares_never_look_the_same(busybox, program, tmp_path):
    mounts = ["share/one", "share/two", "second"]
    fill(tmp_path, {"share/file": "share", "state/.keep": ""})
    # Each tmpfs numbers its files from the start.
    mount = f"""cd "$0"; for m in {" ".join(mounts)}; do
        mkdir $m; mount -t tmpfs tmp $m; mkdir $m/dir; printf $m >$m/file; done; exec "$@" """
    with contextlib.closing(Berth(tmp_path / "state")) as berth:
        berth.wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-ec", mount, tmp_path]
        berth.start_daemon()
        flags = ("--share", f"{tmp_path}/share:/s", "--share", f"{tmp_path}/second:/t")
        with contextlib.closing(boot(berth, "a", busybox, program, *flags)) as guest:
            survey = "stat -c '%d:%i %n' $(find /s /t | sort)"
            before = guest.sh(survey)
            assert len({line.split()[0] for line in before.splitlines()}) == 11, before
            process = guest.process()
            for name, inode in process.entries("one") + process.entries("two"):
                assert inode in {process.status(f"{m}/{name}").inode for m in ("one", "two")}
            files = [process.open(f"{place}/file") for place in ("one", "two", "/t")]
            assert process.error("rename", "one/file", "two/moved") == errno.EXDEV
            process("chdir", "two/dir")
            with guest.saved():
                pass
            assert [process.read(file).decode() for file in files] == mounts
            process.write_file("made")
            assert guest.sh("find /s /t -name made; rm two/dir/made") == "/s/two/dir/made"
            assert guest.sh(f"echo 3 >/proc/sys/vm/drop_caches; {survey}") == before


def descriptors_below(pid):
    children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
    return len(os.listdir(f"/proc/{pid}/fd")) + sum(map(descriptors_below, children.split()))


LONG = pytest.mark.skipif(
    not os.environ.get("BERTH_LONG_TESTS"), reason="set BERTH_LONG_TESTS=1 for a million files"
)


@pytest.mark.parametrize("count", [4000, pytest.param(1_000_000, marks=LONG)])
def test_descriptors_do_not_grow_with_the_files_that_a_guest_knows(a, service, folder, count):
    for number in range(count):
        if number % 500 == 0:
            (parent := folder / str(number)).mkdir()
        (parent / str(number)).touch()
    process = a.process()
    process("chdir", "0")
    before = descriptors_below(service.daemon.pid)
    walk = "find . -type f -size 0 | wc -l; cat 0/* 500/*"
    assert a.sh(walk, timeout=3000) == str(count)
    assert descriptors_below(service.daemon.pid) < before + 300
    (folder / "0").rename(parent / "moved")
    process.write_file("made")
    assert (parent / "moved/made").exists()
