"""A lock on a shared file has one holder among the host and all guests."""

# ruff: noqa: F401, F811

import errno
import fcntl
import os
import struct
from concurrent.futures import ThreadPoolExecutor
from fcntl import F_RDLCK, F_UNLCK, F_WRLCK, LOCK_EX, LOCK_SH, LOCK_UN

import pytest
from harness import eventually
from shares import ON_WINDOWS, a, b, fill, folder, host, program, service
from system_calls import CREATE, lock_call, lock_range

KINDS = ["flock", "posix", "ofd"]
every_kind = pytest.mark.parametrize("kind", KINDS)


class Locker:
    """A new process that has a file open."""

    def __init__(self, side, kind, name="lock"):
        self.process, self.kind = side.process(), kind
        self.file = self.process.open(name, CREATE)

    def lock(self, how=LOCK_EX):
        self.process(*lock_call(self.kind, self.file, how))

    def gets(self, how=LOCK_EX):
        error = self.process.error(*lock_call(self.kind, self.file, how, wait=False))
        assert error in (0, errno.EAGAIN), os.strerror(error)
        return not error

    def wait(self):
        self.process.begin_waiting(*lock_call(self.kind, self.file, LOCK_EX))


@every_kind
def test_a_lock_keeps_all_others_out(a, b, host, kind):
    lockers = [Locker(side, kind) for side in (a, a, b, host)]
    for holder in lockers:
        others = [locker for locker in lockers if locker is not holder]
        assert holder.gets()
        assert not any(other.gets(how) for other in others for how in (LOCK_EX, LOCK_SH))
        assert holder.gets(LOCK_SH)
        assert not any(other.gets() for other in others)
        assert all(other.gets(LOCK_SH) for other in others)
        for locker in lockers:
            locker.lock(LOCK_UN)


@every_kind
def test_a_counter_under_a_lock_misses_no_step(a, b, host, folder, kind):
    def count(locker):
        for _ in range(30):
            locker.lock()
            text = b"%d" % (int(locker.process.read(locker.file)) + 1)
            locker.process("pwrite", locker.file, text, len(text), 0)
            locker.lock(LOCK_UN)

    fill(folder, {"lock": "0"})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, [Locker(side, kind) for side in (a, a, b, host)]))
    assert (folder / "lock").read_text() == "120"


@pytest.mark.parametrize("kind", ["posix", "ofd"])
def test_ranges_are_locked_split_and_reported(a, b, host, kind):
    command = {"posix": fcntl.F_SETLK, "ofd": fcntl.F_OFD_SETLK}[kind]

    def in_the_way(locker, start, length):
        locker.process(
            "fcntl", locker.file, fcntl.F_GETLK, found := lock_range(F_WRLCK, start, length)
        )
        how, _, start, length = struct.unpack_from("hhqq", found)
        return None if how == F_UNLCK else (how, start, length)

    holder, *others = (Locker(side, kind) for side in (a, a, b, host))
    for change in [(F_WRLCK, 10, 0), (F_UNLCK, 20, 10), (F_RDLCK, 30, 10)]:
        holder.process("fcntl", holder.file, command, lock_range(*change))
    for other in others:
        found = [in_the_way(other, start, 10) for start in range(0, 50, 10)]
        last = (F_WRLCK, 40, 10 if ON_WINDOWS else 0)  # Windows tells only of the range asked for
        assert found == [None, (F_WRLCK, 10, 10), None, (F_RDLCK, 30, 10), last]
        tries = [(F_WRLCK, 20, 10), (F_RDLCK, 20, 20), (F_RDLCK, 20, 21), (F_UNLCK, 0, 0)]
        errors = [other.process.error("fcntl", other.file, command, lock_range(*x)) for x in tries]
        assert errors == [0, 0, errno.EAGAIN, 0]


def test_a_posix_lock_is_its_processs_and_ends_with_any_close(a, host):
    holder, rival = Locker(a, "posix"), Locker(host, "posix")
    reader = holder.process.open("lock", os.O_RDONLY)
    holder.process(*lock_call("posix", reader, LOCK_SH, wait=False))
    assert holder.gets() and not rival.gets(LOCK_SH)
    a.sh("cat lock")
    assert not rival.gets(LOCK_SH)
    holder.process("close", reader)
    assert rival.gets()


@pytest.mark.parametrize("kind", ["flock", "ofd"])
def test_an_open_files_lock_ends_with_its_last_descriptor(a, host, kind):
    holder, rival = Locker(a, kind), Locker(host, kind)
    holder.lock()
    duplicate = holder.process("dup", holder.file)
    holder.process("close", holder.file)
    holder.process.read_file("lock")
    assert not rival.gets()
    holder.process("close", duplicate)
    assert rival.gets()


@every_kind
def test_a_lock_ends_with_its_process(a, b, kind):
    holder, waiter = Locker(a, kind), Locker(b, kind)
    holder.lock()
    waiter.wait()
    a.sh(f"kill -KILL {holder.process.pid}")
    assert waiter.process.finish() == 0


def test_waiters_stall_nothing_and_each_gets_its_turn(a, host, folder):
    holders = [Locker(host, kind, kind) for kind in KINDS]
    waiters = [Locker(a, kind, kind) for kind in KINDS]
    for holder, waiter in zip(holders, waiters, strict=True):
        holder.lock()
        waiter.wait()
    assert a.sh("echo more >>flock; mkdir new; cat flock; ls").split() == [
        *("more", "flock", "new", "ofd", "posix")
    ]
    assert Locker(a, "flock", "free").gets()
    for holder, waiter in zip(holders, waiters, strict=True):
        assert waiter.process.is_waiting()
        holder.lock(LOCK_UN)
        assert waiter.process.finish() == 0 and not holder.gets()


def test_more_waiters_than_the_queue_has_room_for_stall_nothing(a, host):
    holder = Locker(host, "flock")
    holder.lock()
    count, name = 400, b"lock".hex()
    calls = f"2 <{name} {os.O_RDWR}\\n73 3 {LOCK_EX}\\n"  # open and flock
    a.sh(f"for n in $(seq {count}); do printf '{calls}' | system_calls >>/tmp/turns 2>&1 & done")
    eventually(lambda: a.sh("cat /proc/[0-9]*/syscall | grep -c '^73 ' || true") == str(count))
    assert a.sh("echo text >file; cat file") == "text"
    holder.lock(LOCK_UN)
    eventually(lambda: a.sh("grep -c '^0$' /tmp/turns || true") == str(count))


@every_kind
def test_a_signal_ends_the_wait_and_leaves_no_lock(a, host, kind):
    holder, timed, killed = Locker(host, kind), Locker(a, kind), Locker(a, kind)
    holder.lock()
    timed.wait()
    killed.wait()
    a.sh(f"kill -ALRM {timed.process.pid}")
    with pytest.raises(InterruptedError):
        timed.process.finish()
    assert killed.process.is_waiting()
    a.sh(f"kill -TERM {killed.process.pid}")
    eventually(lambda: not a.sh(f"ls /proc/{killed.process.pid}/fd 2>/dev/null || true"))
    holder.lock(LOCK_UN)
    assert timed.gets(LOCK_SH) and holder.gets(LOCK_SH)


def test_a_commands_timeout_ends_its_wait(a, host, service):
    Locker(host, "flock").lock()
    calls = f"2 <{b'lock'.hex()} {os.O_RDWR}\n73 3 {LOCK_EX}\n".encode()
    flags = ("--dir", a.folder, "--timeout", "1s")
    assert service.run("exec", "a", *flags, "system_calls", input=calls).returncode == 124
    eventually(lambda: not a.sh("cat /proc/[0-9]*/syscall | grep '^73 ' || true"))


def test_locks_are_free_while_saved_and_held_again_afterwards(a, host):
    holders, rivals = ([Locker(side, kind, kind) for kind in KINDS] for side in (a, host))
    assert all(holder.gets() for holder in holders)
    with a.saved():
        for rival in rivals:
            eventually(rival.gets)
            rival.lock(LOCK_UN)
    for holder, rival in zip(holders, rivals, strict=True):
        assert not rival.gets(LOCK_SH)
        holder.process.write(holder.file, b"still mine")
        holder.lock(LOCK_UN)
        assert rival.gets()


def test_a_holder_whose_lock_was_taken_meanwhile_cannot_write(a, host, folder):
    holders, rivals = ([Locker(side, kind, kind) for kind in KINDS] for side in (a, host))
    assert all(holder.gets() for holder in holders)
    with a.saved():
        for rival in rivals:
            rival.lock()
    for holder, rival in zip(holders, rivals, strict=True):
        assert holder.process.error("write", holder.file, b"bad", 3) == errno.ESTALE
        rival.lock(LOCK_UN)
        holder.process.error("close", holder.file)
        holder.file = holder.process.open(holder.kind)
        assert holder.gets() and holder.process.read(holder.file) == b""


def test_a_fork_of_a_holder_does_not_hold_the_lock_too(a, host):
    holders, rivals = ([Locker(side, kind, kind) for kind in KINDS] for side in (a, host))
    assert all(holder.gets() for holder in holders)
    with a.forked() as fork:
        for holder in holders:
            assert holder.process.copy_in(fork).error("write", holder.file, b"x", 1) == errno.ESTALE
            holder.process.write(holder.file, b"mine")
    assert not any(rival.gets(LOCK_SH) for rival in rivals)


def test_waiters_wait_on_after_a_restore_and_in_a_fork(a, host):
    holders, waiters = ([Locker(side, kind, kind) for kind in KINDS] for side in (host, a))
    for holder, waiter in zip(holders, waiters, strict=True):
        holder.lock()
        waiter.wait()
    with a.saved():
        pass
    with a.forked() as fork:
        twins = [waiter.process.copy_in(fork) for waiter in waiters]
        assert all(twin.is_waiting() for twin in twins)
        fork.sh(f"kill -ALRM {twins[0].pid}")
        with pytest.raises(InterruptedError):
            twins[0].finish()
        a.sh(f"kill -ALRM {waiters[1].process.pid}")
        with pytest.raises(InterruptedError):
            waiters[1].process.finish()
        for holder, process in [(holders[0], waiters[0].process), (holders[1], twins[1])]:
            holder.lock(LOCK_UN)
            assert process.finish() == 0 and not holder.gets()
    holders[2].lock(LOCK_UN)
    assert waiters[2].process.finish() == 0


def test_a_killed_vm_leaves_no_lock(a, host):
    with a.forked() as fork:
        assert all(Locker(fork, kind, kind).gets() for kind in KINDS)
    for kind in KINDS:
        eventually(Locker(host, kind, kind).gets)
