"""`berth cp` and the API's files: whole and exact, or an error with the old file intact."""

import contextlib
import os
import random
import resource
import shutil
import signal
import socket
import stat
import struct
import subprocess

import pytest
from harness import PATIENCE
from release import initrd_with_released_agent
from seed import seed

MACHINE = ["--memory", "256M", "--network", "none"]
DATA = random.Random(1).randbytes(3 << 20)
FILES = "/v1/vms/vm/files?path="
FILE, FOLDER, SYMLINK, FIFO, SOCKET, HARD_LINK = range(16, 22)
BYTES, HOLE, END, LEFT_OUT = range(32, 36)
MOUNT_DISK = "modprobe -qa crc32c_generic ext4; mount -t ext4 /dev/nvme0n1 /mnt"


@pytest.fixture(scope="module")
def origins(shared_berth, busybox, tmp_path_factory):
    """Snapshots of a guest with today's agent, and of one with the last release's."""
    old = initrd_with_released_agent(busybox.initrd, tmp_path_factory.mktemp("old"))
    for name, initrd in (("new", busybox.initrd), ("old", old)):
        flags = ["--kernel", busybox.kernel, "--initrd", initrd, "--append", busybox.append]
        shared_berth.boot(name, *flags, *MACHINE)
        shared_berth("exec", name, "--", "sh", "-c", "mkfifo /fifo; ln -s /fifo /dev/slow")
        shared_berth("snapshot", "take", name, "s")
        shared_berth("kill", name)
    return shared_berth


@pytest.fixture
def service(origins):
    yield origins
    for name in set(origins("ls", "--quiet").split()) - {"new", "old"}:
        origins("rm", "--force", name)


@pytest.fixture
def vm(service, request):
    """The service, with the running guest "vm"."""
    service("fork", getattr(request, "param", "new"), "vm", "--snapshot", "s")
    return service


with_old_agent = pytest.mark.parametrize("vm", ["old"], indirect=True)
with_both_agents = pytest.mark.parametrize("vm", ["new", "old"], indirect=True)


def sh(berth, script, **options):
    return berth("exec", "vm", "--timeout", 120, "--", "sh", "-ec", script, **options).strip()


def share(berth, folder):
    folder.mkdir()
    berth("set", "vm", "--share", f"{folder}:/share")
    return folder


def without_privileges(berth, *arguments):
    """Runs the command line so that modes bind it, even if the tests run as root."""
    drop = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    command = [*drop, *berth._command(arguments)]
    return subprocess.run(command, env=berth.environment, capture_output=True, timeout=PATIENCE)


def extents(file, size):
    found, end = [], 0
    with contextlib.suppress(OSError):  # past the last data
        while end < size:
            start = os.lseek(file, end, os.SEEK_DATA)
            end = os.lseek(file, start, os.SEEK_HOLE)
            found.append((start, os.pread(file, end - start, start)))
    return found


def describe(root):
    """All that a copy keeps, by path. Files that are hard links share the first one's path."""
    found, first_names = {}, {}

    def visit(folder, name, path):
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
        mode, held = status.st_mode, None
        if stat.S_ISLNK(mode):
            held = os.readlink(name, dir_fd=folder)
        elif stat.S_ISREG(mode) or stat.S_ISDIR(mode):
            os.chmod(name, mode | 0o500, dir_fd=folder)
            file = os.open(name, os.O_RDONLY, dir_fd=folder)
            if stat.S_ISREG(mode):
                held = status.st_size, extents(file, status.st_size)
            for member in sorted(os.listdir(file)) if stat.S_ISDIR(mode) else []:
                visit(file, member, f"{path}/{member}")
            os.fchmod(file, mode)
            os.close(file)
        first = first_names.setdefault(status.st_ino, path)
        found[path] = oct(mode), status.st_mtime_ns, first, held

    visit(None, root, "")
    return found


def random_name(generator):
    odd = [b"-rf", b"~", b" ", b"a\nb", b"\xff\xfe", "虚拟".encode(), b"$c *", b"a:b\\", b"..."]
    name = generator.choice([*odd, b"A", b"a", b"x" * 255, b"y" * 255, b"f", b"g", b"h"])
    return os.fsdecode(name)


def random_file(generator, name, folder):
    with open(os.open(name, os.O_WRONLY | os.O_CREAT, dir_fd=folder), "wb") as file:
        for _ in range(generator.choice([0, 1, 1, 1, 4])):
            file.seek(generator.choice([0, 0, 1 << 16, 5 << 30]), os.SEEK_CUR)
            file.write(generator.randbytes(generator.choice([1, 4096, 5000, 131072, 300001])))
        file.truncate(file.tell() + generator.choice([0, 0, 0, 1 << 20]))


def random_tree(generator, root, size):
    root.mkdir()
    folders, linkable, made = [os.open(root, os.O_RDONLY)], [], []
    while len(made) < size:
        folder, name = generator.choice([*folders, folders[-1]]), random_name(generator)
        if name in os.listdir(folder):  # a folder can use up all the odd names
            name = str(len(made))
        kind = generator.choice("dddfffffllhhps")
        if kind == "d":
            os.mkdir(name, dir_fd=folder)
            folders.append(os.open(name, os.O_RDONLY, dir_fd=folder))
        elif kind == "l":
            target = generator.choice(["/etc", "..", "t" * 1000, random_name(generator)])
            os.symlink(target, name, dir_fd=folder)
        elif kind == "h" and linkable:
            source, first = generator.choice(linkable)
            os.link(first, name, src_dir_fd=source, dst_dir_fd=folder, follow_symlinks=False)
        elif kind in "ps":
            os.mknod(name, stat.S_IFIFO if kind == "p" else stat.S_IFSOCK, dir_fd=folder)
        else:
            random_file(generator, name, folder)
        made.append((folder, name))
        linkable += [] if kind == "d" else [(folder, name)]
    for folder, name in made:
        when = generator.randrange(-(10**18), 4 * 10**18)
        os.utime(name, ns=(when, when), dir_fd=folder, follow_symlinks=False)
        mode = os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode
        readable = 0o500 if stat.S_ISDIR(mode) else 0o400
        if not stat.S_ISLNK(mode):
            os.chmod(name, generator.randrange(0o2000) | readable, dir_fd=folder)
    for folder in folders:
        os.close(folder)


@with_both_agents
def test_random_trees_go_there_and_back(vm, tmp_path, request):
    generator = random.Random(seed() + request.node.name)
    for number in range(4):
        tree, back = tmp_path / f"tree{number}", tmp_path / f"back{number}"
        random_tree(generator, tree, 120)
        back.mkdir()
        for _ in ("a new tree", "over that one"):
            for arguments in ((tree, "vm:/tmp"), (f"vm:/tmp/{tree.name}", back)):
                result = without_privileges(vm, "cp", *arguments)
                assert (result.returncode, result.stderr) == (0, b"")
            assert describe(back / tree.name) == describe(tree)
        sh(vm, f"rm -rf /tmp/{tree.name}")


def test_the_guest_sees_what_was_sent(vm, tmp_path):
    tree = tmp_path / "tree"
    tree.mkdir()
    with (tree / "sparse").open("wb") as file:
        file.seek(1 << 30)
        file.write(b"end")
    (tree / "sparse").chmod(0o4751)
    os.utime(tree / "sparse", ns=(0, 1_000_000_000_123_456_789))
    os.link(tree / "sparse", tree / "same")
    vm("cp", tree, "vm:/")
    told = sh(vm, "cd /tree; stat -c '%a %h %u %s %b %y' sparse; tail -c3 same")
    assert told == f"4751 2 0 {(1 << 30) + 3} 8 2001-09-09 01:46:40.123456789 +0000\nend"
    vm("cp", "vm:/tree/sparse", tmp_path / "back")
    assert stat.S_IMODE((tmp_path / "back").stat().st_mode) == 0o751


def test_links_reach_into_closed_folders_and_paths_have_no_limit(vm, tmp_path):
    name = "n" * 200
    deep = f"for i in $(seq 30); do mkdir {name}; cd -P {name}; done; echo deep >f; ln f /t/z"
    sh(vm, f"mkdir -p /t/a; cd /t/a; ({deep}); chmod 0 /t/a")
    result = without_privileges(vm, "cp", "vm:/t", tmp_path)
    assert (result.returncode, result.stderr) == (0, b"")
    copied = describe(tmp_path / "t")
    assert copied["/a"][0] == oct(stat.S_IFDIR)
    assert copied["/z"][2:] == ("/a" + f"/{name}" * 30 + "/f", (5, [(0, b"deep\n")]))


def test_where_things_go(vm, tmp_path):
    tree = tmp_path / "-tree ü"
    (tree / "empty").mkdir(parents=True)
    (tree / "file").write_bytes(DATA)
    sh(vm, "chmod 1777 /tmp")
    vm("cp", tree, "vm:/tmp")
    vm("cp", tree, "vm:/tmp/renamed")
    vm("cp", f"{tree}/.", "vm:/tmp")
    vm("cp", tree / "file", "vm:one")
    vm("cp", tree / "file", "vm:/new/folder/")
    copies = "./-tree*/file renamed/file ~/one /new/folder/file"
    sh(vm, f'cd /tmp; for f in {copies}; do cmp "$f" file; done')
    assert sh(vm, "stat -c %a /tmp") == "1777"
    vm("cp", "vm:/tmp/-tree ü", tmp_path / "renamed")
    vm("cp", "vm:/tmp/renamed/.", f"{tmp_path}/new/contents/")
    vm("cp", "vm:one", tmp_path)
    for folder in (tmp_path / "renamed", tmp_path / "new/contents"):
        assert (folder / "file").read_bytes() == DATA and (folder / "empty").is_dir()
    assert (tmp_path / "one").read_bytes() == DATA
    assert "No such file" in vm.fails("cp", "vm:/tmp/absent", f"{tmp_path}/never/")
    assert "No such file" in vm.fails("cp", tmp_path / "absent", "vm:/never/")
    assert "/no/such" in vm.fails("cp", tree, "vm:/no/such")
    assert "in the folder's way" in vm.fails("cp", tree, "vm:one")
    assert "in the folder's way" in vm.fails("cp", "vm:/tmp/renamed", tmp_path / "one")
    sh(vm, "test ! -e /never; cmp ~/one /tmp/file")
    assert not (tmp_path / "never").exists() and (tmp_path / "one").read_bytes() == DATA


def test_a_tilde_is_a_home(vm, tmp_path):
    (tmp_path / "f").write_text("x")
    accounts = b"root:x:0:0::/root:/bin/sh\napp:x:7:7::/srv/app:/bin/sh\n"
    sh(vm, "cat >/etc/passwd; mkdir -p /srv/app", input=accounts)
    for destination in ("~/", "~", "~/g", "~root/h", "~app", "~app/d/"):
        vm("cp", tmp_path / "f", f"vm:{destination}")
    vm.call("PUT", FILES + "~app/put", b"y")
    assert "no such user" in vm.fails("cp", tmp_path / "f", "vm:~nobody/")
    found = sh(vm, "find /root /srv -type f; find / -xdev -name '~*'").split()
    assert sorted(found) == [
        *("/root/f", "/root/g", "/root/h"),
        *("/srv/app/d/f", "/srv/app/f", "/srv/app/put"),
    ]
    vm("cp", "vm:~app", tmp_path)
    vm("cp", "vm:~/g", tmp_path)
    assert (tmp_path / "app/put").read_text() + (tmp_path / "g").read_text() == "yx"


@pytest.mark.parametrize(
    "path", ["/proc/version", "/proc/modules", "/proc/mounts", "/sys/class/net/lo/mtu"]
)
def test_files_with_a_false_size_arrive_whole(vm, tmp_path, path):
    expected = vm.run("exec", "vm", "cat", path).stdout
    vm("cp", f"vm:{path}", tmp_path / "file")
    assert expected and (tmp_path / "file").read_bytes() == expected
    assert vm.request("GET", FILES + path).body == expected


def test_the_hosts_files_with_a_false_size_arrive_whole(vm):
    for path in ("/proc/version", "/sys/class/net/lo/mtu"):
        vm("cp", path, "vm:/file")
        with open(path) as file:
            assert vm("exec", "vm", "cat", "/file") == file.read()


@pytest.mark.parametrize(
    ("change", "is_whole"),
    [("echo more >>/f", True), ("truncate -s 40M /f", False), ("echo new 1<>/f", False)],
)
def test_a_file_may_grow_while_it_is_read_but_not_change(vm, change, is_whole):
    sh(vm, "head -c 48m /dev/zero >/f; touch -d 2001-01-01 /f")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with vm.popen("cp", "vm:/f", "/dev/stdout", **pipes) as copy:
        assert copy.stdout.read(1) == b"\0"
        sh(vm, change)
        rest, message = copy.communicate(timeout=PATIENCE)
    if is_whole:
        assert (copy.returncode, len(rest)) == (0, (48 << 20) - 1)
    else:
        assert copy.returncode == 1 and b"changed while it was read" in message


def test_what_cannot_be_copied_is_named_and_the_rest_arrives(vm, tmp_path):
    sh(vm, "mkdir /t; cd /t; mknod a c 1 3; mknod b b 7 0; echo kept >z")
    message = vm.fails("cp", "vm:/t", tmp_path)
    assert "left out 2 files" in message and "/t/a: it is a device" in message
    assert os.listdir(tmp_path / "t") == ["z"]
    assert "it is a device" in vm.fails("cp", "vm:/dev/zero", tmp_path / "zero")
    assert not (tmp_path / "zero").exists()
    (tmp_path / "t/y").mkdir()
    (tmp_path / "t/y/inner").write_text("x")
    sh(vm, "echo old >/t/y; rm /t/z")
    assert "left out /t/y: a file" in vm.fails("cp", tmp_path / "t", "vm:/")
    assert sh(vm, "cat /t/y /t/z") == "old\nkept"


def test_what_cannot_be_renamed_over_is_written_to(vm, tmp_path):
    (tmp_path / "name").write_text("copied\n")
    vm("cp", tmp_path / "name", "vm:/proc/sys/kernel/domainname")
    vm.call("PUT", FILES + "/sys/class/net/lo/mtu", b"4000")
    assert sh(vm, "cat /proc/sys/kernel/domainname /sys/class/net/lo/mtu") == "copied\n4000"
    assert "Invalid argument" in vm.fails("cp", tmp_path / "name", "vm:/sys/class/net/lo/mtu")
    sh(vm, "seq 99 >/real; touch /bound; mount --bind /real /bound")
    vm("cp", tmp_path / "name", "vm:/bound")
    assert sh(vm, "cat /real; ls -A / | grep -c berth || true") == "copied\n0"
    vm("cp", tmp_path / "name", "vm:/dev/null")
    assert "No space" in vm.fails("cp", tmp_path / "name", "vm:/dev/full")
    sh(vm, "test -c /dev/null; ln -s /proc/self/fd/1 /dev/stdout")
    vm.fails("cp", tmp_path / "name", "vm:/dev/stdout")


def test_the_hosts_standard_streams_and_closed_folders(vm, tmp_path):
    vm("cp", "/dev/stdin", "vm:/f", input=DATA)
    sh(vm, "truncate -s 4M /f")
    assert vm.run("cp", "vm:/f", "/dev/stdout").stdout == DATA + bytes(1 << 20)
    log = tmp_path / "log"
    log.write_bytes(b"before")
    with log.open("ab") as output, vm.popen("cp", "vm:/f", "/dev/stdout", stdout=output) as copy:
        assert copy.wait(PATIENCE) == 0
    assert log.read_bytes() == b"before" + DATA + bytes(1 << 20)
    tmp_path.chmod(0o500)
    assert without_privileges(vm, "cp", "vm:/f", log).returncode == 0
    assert log.read_bytes() == DATA + bytes(1 << 20)
    assert b"Permission denied" in without_privileges(vm, "cp", "vm:/f", tmp_path / "new").stderr


def test_a_full_disk_in_the_guest_leaves_the_old_file(vm, tmp_path):
    (tmp_path / "f").write_bytes(DATA)
    sh(vm, "mount -t tmpfs -o size=1m small /mnt; echo old >/mnt/f")
    sh(vm, "touch /bound; mount --bind /mnt/f /bound")
    for path in ("/mnt/f", "/bound", "/mnt/new"):
        assert "No space" in vm.fails("cp", tmp_path / "f", f"vm:{path}")
        assert "No space" in vm.request("PUT", FILES + path, DATA).json["detail"]
    assert sh(vm, "ls -A /mnt; cat /mnt/f") == "f\nold"


def test_a_full_disk_on_the_host_leaves_the_old_file(vm, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    vm.call("PUT", FILES + "/f", DATA)
    (tmp_path / "f").write_text("old")
    assert "too large" in vm.fails("cp", "vm:/f", tmp_path, preexec_fn=limit)
    assert os.listdir(tmp_path) == ["f"] and (tmp_path / "f").read_text() == "old"


CUTS = {
    "command": lambda berth, copy: copy.kill(),
    "service": lambda berth, copy: berth.restart_daemon(signal.SIGKILL),
    "vm": lambda berth, copy: berth("kill", "vm"),
}


def await_no_copy(berth):
    sh(berth, "while [ $(ps | grep -c '[b]erth-[ac]') != 2 ]; do sleep 0.1; done")


@pytest.mark.parametrize("victim", CUTS)
def test_a_copy_from_the_guest_is_cut_off(vm, tmp_path, victim):
    (tmp_path / "f").write_text("old")
    feed = "exec >/fifo; head -c 16m /dev/zero; echo >&2; sleep 1000"
    with (
        vm.popen("exec", "vm", "--", "sh", "-c", feed, stderr=subprocess.PIPE) as feeder,
        vm.popen("cp", "vm:/dev/slow", tmp_path / "f") as copy,
    ):
        assert feeder.stderr.readline() == b"\n"
        CUTS[victim](vm, copy)
        assert copy.wait(PATIENCE) != 0
        feeder.kill()
    assert os.listdir(tmp_path) == ["f"] and (tmp_path / "f").read_text() == "old"


@with_both_agents
@pytest.mark.parametrize("victim", ["command", "service"])
def test_a_copy_to_the_guest_is_cut_off(vm, tmp_path, victim):
    share(vm, tmp_path / "share")
    for folder in ("/mnt", "/share"):
        sh(vm, f"echo old >{folder}/f")
        with vm.popen("cp", "/dev/stdin", f"vm:{folder}/f", stdin=subprocess.PIPE) as copy:
            copy.stdin.write(DATA * 4)
            copy.stdin.flush()
            CUTS[victim](vm, copy)
            copy.communicate(timeout=PATIENCE)
        assert copy.returncode != 0
        await_no_copy(vm)
        assert sh(vm, f"ls -A {folder}; cat {folder}/f") == "f\nold"


def test_a_vm_that_is_killed_in_mid_copy_has_the_old_file(service, busybox, tmp_path):
    subprocess.run(["mke2fs", "-q", "-t", "ext4", tmp_path / "disk", "64M"], check=True)
    service.boot("vm", *busybox.flags, *MACHINE, "--image", tmp_path / "disk")
    sh(service, f"{MOUNT_DISK}; rmdir /mnt/lost+found; echo old >/mnt/f")
    with service.popen("cp", "/dev/stdin", "vm:/mnt/f", stdin=subprocess.PIPE) as copy:
        copy.stdin.write(DATA * 4)
        copy.stdin.flush()
        sh(service, "sync")
        service("kill", "vm")
        copy.communicate(timeout=PATIENCE)
    assert copy.returncode == 1
    service("start", "vm")
    assert sh(service, f"{MOUNT_DISK}; ls -A /mnt; cat /mnt/f") == "f\nold"


def test_a_tree_goes_onto_a_share(vm, tmp_path):
    folder, tree = share(vm, tmp_path / "share"), tmp_path / "tree"
    (tree / "closed").mkdir(parents=True)
    (tree / "closed/file").write_bytes(DATA)
    os.link(tree / "closed/file", tree / "same")
    (tree / "link").symlink_to("same")
    (tree / "closed").chmod(0o555)
    for _ in ("a new tree", "over that one"):
        vm("cp", tree, "vm:/share")
        assert describe(folder / "tree") == describe(tree)
    vm("cp", folder / "tree/same", "vm:/share/tree/same")
    assert (folder / "tree/same").read_bytes() == DATA


def test_a_guest_needs_no_program_and_no_proc(vm, tmp_path):
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/file").write_bytes(DATA)
    sh(vm, "umount /proc; rm -r /bin /sbin /usr")
    assert vm.run("exec", "vm", "sh").returncode == 127
    vm("cp", tmp_path / "tree", "vm:/")
    vm.call("PUT", FILES + "/tree/put", b"x")
    vm("cp", "vm:/tree", tmp_path / "back")
    assert vm.request("GET", FILES + "/tree/file").body == DATA
    assert [(tmp_path / "back" / name).read_bytes() for name in ("file", "put")] == [DATA, b"x"]


@with_old_agent
def test_an_old_agent_is_given_a_newer_one_where_that_can_run(vm):
    sh(vm, "mkdir -p /run; mount -t tmpfs -o noexec run /run; mv /bin/sh /bin/ash2")
    assert "too old to copy" in vm.request("GET", FILES + "/init").json["detail"]
    vm("exec", "vm", "mv", "/bin/ash2", "/bin/sh")
    vm.call("PUT", FILES + "/f", DATA)
    assert vm.request("GET", FILES + "/f").body == DATA
    assert sh(vm, "find /run /dev -name '.berth*'") == "/dev/.berth-copy-1"


def test_put_changes_only_the_contents(vm):
    sh(vm, "cd /tmp; echo old >f; chown 7:8 f; chmod 2750 f; ln -s f l; ln -s /tmp/new dangling")
    sh(vm, "cd /tmp; seq 9999 >one; ln one two")
    for name in ("l", "dangling", "one", "a%20%24b"):
        vm.call("PUT", f"{FILES}/tmp/{name}", b"new")
    assert sh(vm, "cd /tmp; stat -c '%a %u:%g' f new; cat f new two 'a $b'; readlink l") == (
        "2750 7:8\n644 0:0\nnewnewnewnewf"
    )
    vm.call("PUT", FILES + "/tmp/f", b"")
    assert vm.request("GET", FILES + "/tmp/l").body == b""
    sh(vm, "truncate -s 100000 /tmp/one")
    assert vm.request("GET", FILES + "/tmp/one").body == b"new".ljust(100000, b"\0")


def test_the_api_says_what_is_wrong_with_a_file(vm):
    for method, path, code in [
        ("GET", "/no/such", "file_not_found"),
        ("GET", "/tmp", "guest_file_unavailable"),
        ("PUT", "/no/such", "guest_file_unavailable"),
        ("PUT", "/tmp", "guest_file_unavailable"),
        ("PUT", "/new/", "guest_file_unavailable"),
    ]:
        reply = vm.request(method, FILES + path, b"x" if method == "PUT" else None)
        status = 404 if code == "file_not_found" else 422
        assert (reply.status, reply.json["code"]) == (status, code) and path in reply.json["detail"]


@pytest.mark.parametrize("header", ["Content-Length: 99999999", "Transfer-Encoding: chunked"])
def test_a_put_that_is_cut_off_leaves_the_old_file(vm, header):
    sh(vm, "echo old >/mnt/f")
    with vm.connect() as connection:
        head = f"PUT {FILES}/mnt/f HTTP/1.1\r\nHost: localhost\r\n{header}\r\n\r\n"
        connection.sendall(
            head.encode() + (b"%x\r\n" % (len(DATA) * 4) if "chunk" in header else b"")
        )
        connection.sendall(DATA * 3)
        connection.shutdown(socket.SHUT_WR)
    await_no_copy(vm)
    assert sh(vm, "ls -A /mnt; cat /mnt/f") == "f\nold"


def record(kind, payload=b""):
    return struct.pack(">B3xI", kind, len(payload)) + payload


def entry(kind, name, target=None, number=0, mode=0o755):
    texts = b"".join(os.fsencode(text) + b"\0" for text in (name, target) if text is not None)
    return record(kind, struct.pack(">IqIqII", mode, 0, 0, 0, 0, number) + texts)


def file(name, data=b"theirs", **fields):
    return entry(FILE, name, **fields) + record(BYTES, data) + record(END)


def folder(name, *members, **fields):
    return entry(FOLDER, name, **fields) + b"".join(members) + record(END)


def test_the_stream_is_as_documented(vm):
    def copy(records):
        with vm.connect() as connection, connection.makefile("rb") as reader:
            upgrade = "Connection: Upgrade\r\nUpgrade: berth-exec"
            connection.sendall(
                f"GET /v1/vms/vm/copy HTTP/1.1\r\nHost: x\r\n{upgrade}\r\n\r\n".encode()
            )
            assert b" 101 " in reader.readline()
            while reader.readline().strip():
                pass
            connection.sendall(record(0, records))
            frames = {1: b""}
            while 3 not in frames:
                kind, size = struct.unpack(">B3xI", reader.read(8))
                frames[kind] = frames.get(kind, b"") + reader.read(size)
        assert frames[3] == bytes(12), frames
        return frames[1]

    tree = folder("t", file("a", number=1), entry(HARD_LINK, "b", number=1))
    sh(vm, "mount -t tmpfs -o noatime fresh /mnt")
    assert copy(record(2, b"/mnt") + tree) == b""
    assert copy(record(1, b"/mnt/t")) == tree


def make_hostile(berth, records):
    """An old agent runs whatever is in the place of the newer one."""
    script = "#!/bin/sh\nprintf berth-copy-1; head -c1 >/dev/null; cat /records"
    sh(berth, "mkdir -p /run; cat >/records", input=records)
    sh(berth, "cat >/run/.berth-copy-1; chmod +x /run/.berth-copy-1", input=script.encode())


@with_old_agent
def test_a_guest_cannot_make_cp_write_elsewhere(vm, tmp_path):
    outside, inside = tmp_path / "outside", tmp_path / "inside"
    outside.mkdir()
    (outside / "file").write_text("mine")
    before = describe(outside)
    escape = entry(SYMLINK, "l", "../../outside", number=1)
    for records in [
        folder("out", file("../../outside/file")),
        folder("out", file("..\\..\\outside\\file"))[:-8],
        folder("out", file(str(outside / "file"))),
        folder("out", folder("..", folder("..", folder("outside", file("file"))))),
        folder("out", folder(".", file("file"))),
        folder("out", escape, folder("l", file("file"))),
        folder("out", escape, entry(HARD_LINK, "m", number=1), folder("m", file("file"))),
        folder("out", entry(SYMLINK, "l", "../../outside/file"), file("l"))[:-8],
        folder("out", entry(HARD_LINK, "h", "../../outside/file")),
        folder("out", entry(HARD_LINK, "h", number=1)),
        folder("out", file("n", number=0xFFFFFFFF)),
        folder("out", entry(SYMLINK, "nowhere")),
        folder("out", entry(22, "device")),
        folder("out", file("x" * 2000)),
        entry(FILE, "out") + record(HOLE, b"\xff" * 8) + record(END),
        entry(FILE, "out") + struct.pack(">B3xI", BYTES, 1 << 31),
        entry(FILE, "out") + record(BYTES, b"half"),
        entry(FILE, "out") + record(LEFT_OUT, b"\x1b[2J\n"),
        record(FILE, b"short"),
        b"",
    ]:
        make_hostile(vm, records)
        assert "\x1b" not in vm.fails("cp", "vm:/out", f"{inside}/")
        assert describe(outside) == before and (outside / "file").stat().st_nlink == 1
        assert not (inside / "out").is_file()
        shutil.rmtree(inside, ignore_errors=True)
    make_hostile(vm, file("other"))
    vm("cp", "vm:/out", f"{inside}/")
    assert os.listdir(inside) == ["out"]
    assert "a folder was expected" in vm.fails("cp", "vm:/out/.", inside)


def test_a_guest_leaves_no_set_id_file_and_no_link_that_a_later_copy_follows(vm, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/file").write_text("mine")
    links = "ln -s ../outside d; ln -s ../outside/file f; ln -s /dev/null n"
    sh(vm, f"mkdir -m 6755 /t; cd /t; {links}; touch s; chmod 6755 s")
    vm("cp", "vm:/t", tmp_path)
    assert [(tmp_path / name).stat().st_mode & 0o7777 for name in ("t", "t/s")] == [0o755] * 2
    sh(vm, "cd /t; rm d f n; mkdir d; echo theirs | tee d/file f n")
    for name in "fn":
        vm("cp", f"vm:/t/{name}", tmp_path / "t" / name)
        assert not (tmp_path / "t" / name).is_symlink()
    assert "t/d: a file or link is in" in vm.fails("cp", "vm:/t", tmp_path)
    assert (tmp_path / "outside/file").read_text() == "mine"
