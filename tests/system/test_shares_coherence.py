"""What the host or one guest writes to a shared folder, the others see and keep."""

# ruff: noqa: F401, F811

import errno
import fcntl
import mmap
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from shares import ON_WINDOWS, a, b, fill, folder, host, on_host, program, service
from system_calls import AT_FDCWD, CREATE

APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT
MS_SYNC = 4
FACTS = "%n %h %s %F" if ON_WINDOWS else "%n %a %h %s %F"  # Windows has no modes
LOOK = f"sh job; cat link dir/file; ls . dir; stat -c '{FACTS}' job dir/file; stat -c %Y dated"
# Each is run on the host or in the other guest, at once after the guest has looked.
CHANGES = {
    "longer": "echo 'echo a longer one' >job",
    "same size and time": "cp -p twin job",
    "replaced by its twin": "mv twin job",
    "mode": "chmod 700 job",
    "time": "touch -d @86400 dated",
    "through another name": "echo more >>unseen/job",
    "link count": "rm unseen/job",
    "link's target": "ln -sf twin link",
    "new name": ": >dir/new",
    "folder swapped": "mv dir aside; mv unseen dir; mv aside unseen",
    "file becomes folder": "rm dated; mkdir dated; touch -d @5 dated",
}


def furnish(folder):
    fill(folder, {"job": "echo old\n", "twin": "echo new\n", "dated": ""})
    fill(folder, {"dir/file": "first\n", "unseen/file": "other\n"})
    for name in ("job", "twin", "dated"):
        os.utime(folder / name, (500_000_000, 500_000_000))
    os.link(folder / "job", folder / "unseen/job")
    (folder / "link").symlink_to("job")


@pytest.mark.parametrize("change", CHANGES)
def test_a_command_sees_what_the_host_has_just_changed(a, folder, change):
    furnish(folder)
    before = a.sh(LOOK)
    on_host(folder, CHANGES[change])
    assert before != a.sh(LOOK) == on_host(folder, LOOK)


def test_a_command_sees_what_another_guest_has_just_changed(a, b, folder):
    furnish(folder)
    for change in ("same size and time", "folder swapped"):
        before = a.sh(LOOK)
        b.sh(CHANGES[change])
        assert before != a.sh(LOOK) == on_host(folder, LOOK)


def test_the_first_command_after_a_restore_or_in_a_fork_sees_every_change(a, service, folder):
    furnish(folder)
    a.sh(LOOK)
    with a.saved():
        on_host(folder, ";".join(CHANGES[name] for name in ("same size and time", "mode", "time")))
    assert a.sh(LOOK) == on_host(folder, LOOK)
    service("snapshot", "take", "a", "old")
    on_host(folder, ";".join(CHANGES[name] for name in ("longer", "folder swapped")))
    service("fork", "a", "late", "--snapshot", "old")
    seen = service("exec", "late", "--dir", a.folder, "--", "sh", "-ec", LOOK).strip()
    service("rm", "--force", "late")
    service("snapshot", "rm", "a", "old")
    assert seen == on_host(folder, LOOK)


def test_a_program_that_the_host_rebuilds_in_place_runs_anew(a, folder, program):
    original = program.read_bytes()
    (folder / "program").write_bytes(original)
    (folder / "program").chmod(0o755)
    times = (folder / "program").stat()
    assert a.sh("echo 102 | ./program") == "0"  # getuid
    (folder / "program").write_bytes(original.replace(b"%ld\0", b"new\0"))
    os.utime(folder / "program", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert a.sh("echo 102 | ./program") == "new"


def test_opening_a_file_shows_it_as_it_is_now(a, b, host, folder):
    processes = [a.process(), host.process(), b.process()]
    for turn, text in enumerate([b"one", b"two", b"six", b"longer", b"", b"ten", b"tan", b"tin"]):
        writer = processes[turn % 3]
        writer.write_file("file", text)
        writer("utimensat", AT_FDCWD, "file", bytes(32), 0)
        assert [process.read_file("file") for process in processes] == [text] * 3


def test_a_missing_name_is_never_remembered(a, folder):
    process = a.process()
    assert process.error("access", "new", os.F_OK) == errno.ENOENT and process.names() == []
    fill(folder, {"new": "text"})
    assert process.status("new").size == 4 and process.names() == ["new"]
    (folder / "new").unlink()
    process("close", process.open("new", CREATE | os.O_EXCL))
    (folder / "new").unlink()
    process.write_file("new", b"again")
    assert (folder / "new").read_text() == "again"


def test_a_command_sees_changes_through_files_that_stay_open(a, folder):
    fill(folder, {"file": "old"})
    process, times = a.process(), (folder / "file").stat()
    file = process.open("file", os.O_RDONLY)
    assert process.read(file) == b"old"
    for text in ("new", "longer"):
        (folder / "file").write_text(text)
        os.utime(folder / "file", ns=(times.st_atime_ns, times.st_mtime_ns))
        assert a.sh("cat file") == text
        assert process.read(file) == text.encode()


def test_appends_in_turn_all_land_at_the_end(a, b, host, folder):
    processes = [a.process(), b.process(), host.process()]
    files = [process.open("log", APPEND) for process in processes]
    expected = b""
    for turn in range(12):
        line = b"%d" % turn * (turn * 400 + 1) + b"\n"
        processes[turn % 3].write(files[turn % 3], line)
        expected += line
    assert [process.read_file("log") for process in processes] == [expected] * 3
    os.truncate(folder / "log", 0)  # as logrotate's copytruncate does
    processes[0].write(files[0], b"first")
    assert (folder / "log").read_bytes() == b"first"


def test_appending_can_be_switched_on_and_off_on_an_open_file(a, folder):
    fill(folder, {"log": "1"})
    process = a.process()
    file = process.open("log")
    process("fcntl", file, fcntl.F_SETFL, os.O_APPEND)
    (folder / "log").write_text("123")
    process.write(file, b"4")
    process("fcntl", file, fcntl.F_SETFL, 0)
    process("pwrite", file, b"0", 1, 0)
    assert (folder / "log").read_text() == "0234"


@pytest.mark.parametrize("length", [10, 5000])
def test_appends_at_once_lose_and_split_no_line(a, b, host, folder, length):
    def lines(writer):
        return [(b"%d %d " % (writer, n)).ljust(length, b"x") + b"\n" for n in range(100)]

    def append(writer, process):
        file = process.open("log", APPEND)
        for line in lines(writer):
            process.write(file, line)

    processes = [a.process(), a.process(), b.process(), host.process()]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, range(4), processes))
    found = (folder / "log").read_bytes().splitlines(keepends=True)
    assert sorted(found, key=lambda line: line[:1]) == [x for n in range(4) for x in lines(n)]


def test_writes_to_one_page_keep_each_others_bytes(a, b, host, folder):
    fill(folder, {"file": "." * 9})
    processes = [a.process(), b.process(), host.process()]
    files = [process.open("file") for process in processes]
    for offset in range(9):
        processes[offset % 3].read(files[offset % 3])
        processes[offset % 3]("pwrite", files[offset % 3], b"%d" % offset, 1, offset)
    assert (folder / "file").read_text() == "012345678"


def test_one_of_all_who_create_a_name_exclusively_wins(a, b, host):
    processes = [a.process(), b.process(), host.process()]
    with ThreadPoolExecutor(3) as pool:
        for turn in range(30):
            call = [("open", f"{turn}", CREATE | os.O_EXCL, 0o644), ("mkdir", f"{turn}", 0o755)]
            tries = [pool.submit(process.error, *call[turn % 2]) for process in processes]
            assert sorted(each.result() for each in tries) == [0, errno.EEXIST, errno.EEXIST]


def test_a_shared_mapping_reaches_the_host_in_place(a, folder):
    fill(folder, {"file": "old text"})
    process = a.process()
    file = process.open("file", os.O_RDWR | os.O_APPEND)
    address = process("mmap", 0, 4096, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, file, 0)
    process("read", process.open("/proc/sys/kernel/ostype", os.O_RDONLY), address, 3)
    process("msync", address, 4096, MS_SYNC)
    assert (folder / "file").read_text() == "Lin text"
