"""Whatever happens to a guest, those who wait for it are told why, and no job's writes are lost."""

import contextlib
import os
import resource
import signal
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from containers import KIT
from harness import PATIENCE, eventually

MACHINE = ["--memory", "256M", "--network", "none"]
JOB = ["run", "busybox", *MACHINE]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
FILL = "dd if=/dev/urandom of=/dev/nvme0n1 bs=1M count=60 oflag=direct 2>/dev/null"
LAST_WORDS = "echo last-words >/dev/console; stty -F /dev/console sane"  # stty waits for the text
MOUNT = "modprobe -qa crc32c_generic ext4; mount -t ext4 /dev/nvme0n2 /mnt"


@pytest.fixture(scope="module")
def origin(shared_berth, busybox):
    shared_berth.add_image("busybox", busybox)
    shared_berth.boot("origin", "--image", "busybox", *MACHINE, "--keyboard", "on")
    shared_berth("exec", "origin", "--", "mkfifo", "/fifo")
    shared_berth("snapshot", "take", "origin", "s")
    shared_berth("kill", "origin")
    return shared_berth


@pytest.fixture
def service(origin):
    yield origin
    for name in set(origin("ls", "--quiet").split()) - {"origin"}:
        origin("rm", "--force", name)


@pytest.fixture
def vm(service):
    """The service, with the running guest "vm"."""
    service("fork", "origin", "vm", "--snapshot", "s")
    return service


@contextlib.contextmanager
def begun(berth, *arguments, script="read _"):
    with berth.popen(*arguments, "--", "sh", "-c", f"echo begun; {script}", **PIPES) as command:
        assert command.stdout.readline() == b"begun\n", command.stderr.read()
        yield command


def ending(command):
    """Its exit code and message."""
    return command.wait(PATIENCE), command.stderr.read().decode()


def go_on(command):
    command.stdin.write(b"\n")
    command.stdin.flush()


def job_name(berth):
    [name] = [name for name in berth("ls", "--quiet").split() if name.startswith("run-")]
    return name


def fill_host_disk(berth, name):
    """A limit on the worker's file size stands in for the full disk."""
    pid = berth.show(name)["worker"]["pid"]
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (4 << 20, resource.RLIM_INFINITY))
    return lambda: resource.prlimit(pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


@pytest.mark.parametrize(
    ("script", "named"),
    [
        ("echo c >/proc/sysrq-trigger", ["panicked", "console's last lines"]),
        ("poweroff -f", ["powered off", "last-words"]),
        ("reboot -f", ["rebooted", "last-words"]),
        ("kill -9 $PPID", ["killed inside VM vm", "last-words"]),
    ],
)
def test_a_command_says_what_the_guest_did(vm, script, named):
    result = vm.run("exec", "vm", "--", "sh", "-c", f"{LAST_WORDS}; {script}")
    assert result.returncode == 125
    assert all(words in result.stderr.decode() for words in named), result.stderr


ACTS = {
    "it was killed": lambda berth: berth("kill", "vm"),
    "is saved": lambda berth: berth("save", "vm"),
    "was removed": lambda berth: berth("rm", "--force", "vm"),
    "ended unexpectedly": lambda berth: os.kill(berth.workers()[0], signal.SIGKILL),
}


@pytest.mark.parametrize("named", ACTS)
def test_every_way_in_says_what_became_of_the_vm(vm, tmp_path, named):
    readers = "$(grep -ls wait_for_partner /proc/*/wchan | wc -l)"
    waiting = f"until [ {readers} = 3 ]; do sleep 0.1; done"
    vm("exec", "vm", "--", "ln", "-s", "/fifo", "/dev/slow")  # which cp reads, as it does a pipe
    with ThreadPoolExecutor() as pool, begun(vm, "exec", "vm", script="yes") as chatty:
        post = pool.submit(vm.request, "POST", "/v1/vms/vm/exec", {"command": ["cat", "/fifo"]})
        get = pool.submit(vm.request, "GET", "/v1/vms/vm/files?path=/fifo")
        copy = pool.submit(vm.fails, "cp", "vm:/dev/slow", tmp_path)
        vm("exec", "vm", "--timeout", 60, "--", "sh", "-c", waiting)
        ACTS[named](vm)
        output, message = chatty.communicate(timeout=PATIENCE)
        assert chatty.returncode == 125 and set(output) <= set(b"y\n")
        replies = [post.result().json, get.result().json]
        assert [reply["code"] for reply in replies] == ["agent_lost"] * 2
        for told in [message.decode(), copy.result(), *(reply["detail"] for reply in replies)]:
            assert named in told


def test_a_command_says_that_it_was_lost_while_the_service_was_away(vm):
    with begun(vm, "exec", "vm") as command:
        worker = vm.show("vm")["worker"]["pid"]
        vm.stop_daemon()
        os.kill(worker, signal.SIGKILL)
        vm.start_daemon()
        code, message = ending(command)
    assert code == 125 and "VM vm" in message


def test_a_full_host_disk_ends_every_wait(vm, tmp_path):
    make_room = fill_host_disk(vm, "vm")
    (tmp_path / "file").touch()
    with ThreadPoolExecutor() as pool, begun(vm, "exec", "vm") as bystander:
        waits = [
            pool.submit(vm.fails, "wait", "vm", "--log", "never"),
            pool.submit(vm.fails, "wait", "vm", "--for", "stopped"),
        ]
        told = [
            vm.request("POST", "/v1/vms/vm/exec", {"command": ["sh", "-c", FILL]}).json["detail"]
        ]
        told += [ending(bystander)[1], *(wait.result() for wait in waits)]
    told += [vm.fails(verb, "vm") for verb in ("wait", "stop")]
    told += [vm.fails("keys", "vm", "a"), vm.fails("cp", tmp_path / "file", "vm:/")]
    told += [vm.request("POST", "/v1/vms/vm/console", b"a").json["detail"]]
    assert all("disk is full" in message for message in told), told
    make_room()
    vm("resume", "vm")
    assert vm("exec", "vm", "echo", "again") == "again\n"


def test_a_full_host_disk_ends_a_run(service):
    with begun(service, *JOB, script=f"read _; {FILL}") as job:
        fill_host_disk(service, job_name(service))
        go_on(job)
        code, message = ending(job)
    assert code == 125 and "disk is full" in message
    assert service("ls", "--quiet") == "origin\n"


def test_a_pause_ends_only_the_commands_that_have_a_timeout(vm):
    def frame(kind, payload=b""):
        return struct.pack(">BxxxI", kind, len(payload)) + payload

    with begun(vm, "exec", "vm") as patient, vm.connect() as raw, raw.makefile("rb") as reader:
        raw.sendall(
            b"GET /v1/vms/vm/exec HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\n"
            b"Upgrade: berth-exec\r\n\r\n"
        )
        assert b" 101 " in reader.readline()
        while reader.readline() != b"\r\n":
            pass
        vm("snapshot", "take", "vm", "s")
        vm("pause", "vm")
        raw.sendall(frame(16, b"true") + frame(20, struct.pack(">I", 1)) + frame(21))
        last = reader.read()
        assert last == frame(4, struct.pack(">I", 124) + last[12:]) and b"is paused" in last
        assert "paused on request" in vm.fails("exec", "vm", "true")
        vm("resume", "vm")
        go_on(patient)
        assert ending(patient) == (0, "")


def test_the_host_ends_a_command_whose_agent_is_stuck(vm):
    command = {"command": ["sh", "-c", f"{LAST_WORDS}; kill -STOP $PPID"], "timeout": 1}
    reply = vm.request("POST", "/v1/vms/vm/exec", command).json
    assert reply["code"] == "timed_out" and "last-words" in reply["detail"]


def test_a_stream_without_an_upgrade_is_refused_before_any_wait(berth):
    berth.boot_guest("a", "echo")
    assert berth.request("GET", "/v1/vms/a/exec?wait=1").status == 426


def test_a_stopped_worker_is_named_to_those_who_wait_for_the_agent(berth):
    berth.boot_guest("a", "echo")
    pid = berth.show("a")["worker"]["pid"]
    os.kill(pid, signal.SIGSTOP)
    assert f"kill -CONT {pid}" in berth.fails("wait", "a")


def test_stop_straight_after_start_stops_the_guest(service):
    service.boot("early", "--image", "busybox", *MACHINE)
    service("stop", "early", "--timeout", PATIENCE - 10)
    assert service.show("early")["reason"]["code"] == "power_off"


@pytest.fixture
def disk(tmp_path):
    subprocess.run(["/sbin/mke2fs", "-q", "-t", "ext4", tmp_path / "disk", "16M"], check=True)
    return tmp_path / "disk"


def note_on(disk):
    return subprocess.check_output(["/sbin/debugfs", "-R", "cat /note", disk])


def test_a_run_leaves_its_writes_on_a_clean_disk(service, disk):
    script = f"{MOUNT}; echo written >/mnt/note; exit 3"
    assert service.run(*JOB, "--disk", disk, "--", "sh", "-c", script).returncode == 3
    assert note_on(disk) == b"written\n"
    assert b"needs_recovery" not in subprocess.check_output(["/sbin/dumpe2fs", "-h", disk])
    assert service("ls", "--quiet") == "origin\n"


def test_a_run_keeps_a_vm_whose_writes_cannot_be_merged(service, disk):
    with begun(
        service, *JOB, "--disk", disk, script=f"read _; {MOUNT}; echo late >/mnt/note"
    ) as job:
        name = job_name(service)
        service("fork", name, "child")
        go_on(job)
        code, message = ending(job)
    assert code == 125 and f"VM {name} is kept" in message
    assert "expires" not in service.show(name)
    service("rm", "--force", "child")
    service("rm", name)
    assert note_on(disk) == b"late\n"


def test_a_run_keeps_a_saved_guest(service):
    with begun(service, *JOB, script="echo mine >/note; echo noted; read _") as job:
        assert job.stdout.readline() == b"noted\n"
        name = job_name(service)
        service("save", name)
        code, message = ending(job)
    assert code == 125 and f"VM {name} is kept" in message
    assert "expires" not in service.show(name)
    service("restore", name)
    assert service("exec", name, "cat", "/note") == "mine\n"


def test_a_run_survives_a_pause_while_it_boots(service):
    with service.popen(*JOB, "--cold", "--", "echo", "done", **PIPES) as job:
        eventually(service.workers)
        name = job_name(service)
        service("pause", name)
        with pytest.raises(subprocess.TimeoutExpired):
            job.wait(1)
        service("resume", name)
        assert job.communicate(timeout=PATIENCE)[0] == b"done\n" and job.returncode == 0


@pytest.mark.parametrize("controller", ["nvme", "scsi"])
def test_a_guest_that_cannot_mount_its_root_is_offered_another_controller(
    berth, tmp_path, controller
):
    (tmp_path / "disk").write_bytes(bytes(1 << 20))
    flags = ["--kernel", KIT / "kernel", "--append", "console=ttyS0 quiet panic=-1 root=/dev/sda"]
    flags += ["--memory", "256M", "--on-reboot", "stop", "--controller", controller]
    complaint = berth.fails("run", tmp_path / "disk", *flags, "--", "true")
    assert "last lines" in complaint
    assert ("try --controller scsi" in complaint) == (controller == "nvme"), complaint
