"""What a new user types out of habit works, or is answered with Berth's own word for it."""

import http.server
import json
import os
import pty
import random
import re
import select
import shlex
import socket
import subprocess
import termios
import threading

import ledger
import pytest
from harness import GUESTS, PATIENCE, Berth, eventually
from seed import seed

SMALL = ["-m", "256m"]


@pytest.fixture(scope="module")
def web(tiny):
    """`tiny`, with the running VM "web"."""
    tiny.boot("web", "--image", "tiny", *SMALL)
    return tiny


@pytest.fixture
def client(tmp_path):
    """For command lines that must be refused, or answered, without a service."""
    berth = Berth(tmp_path / "state")
    yield berth
    assert not berth.state.exists()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def column(table, title):
    titles, *rows = (line.split() for line in table.splitlines())
    return {row[0]: row[titles.index(title)] for row in rows}


def test_a_command_line_of_dockers_runs(tiny, tmp_path, monkeypatch):
    monkeypatch.setitem(tiny.environment, "PASSED", "from the host")
    (tmp_path / "variables").write_text("FILED=1\nOVERRIDDEN=by the file\n")
    port = free_port()
    line = f"run --rm -i -m 256m -v .:/src -w /src -p {port}:80 -e PASSED -e UNSET -l a=b"
    line += " -e OVERRIDDEN=by-the-flag --env-file variables --name n tiny sh -e -c"
    script = 'echo "$(hostname) $PWD $PASSED ${UNSET-unset} $FILED $OVERRIDDEN" >made; read -r line'
    with tiny.popen(*line.split(), script + "; exit $line", stdin=-1, cwd=tmp_path) as run:
        made = tmp_path / "made"
        assert eventually(lambda: made.exists() and made.read_text()) == (
            "n /src from the host unset 1 by-the-flag\n"
        )
        assert column(tiny("ps", "--label", "a=b"), "PORTS") == {"n": f"{port}:80"}
        run.communicate(b"7\n", PATIENCE)
    assert run.returncode == 7
    assert "n" not in tiny("ps", "-aq").split()


@pytest.mark.parametrize(
    ("line", "expected"),
    [("run -m 256m tiny", "root /"), ("shell -u builder -w /tmp web", "builder /tmp")],
)
def test_a_terminal_gets_a_prompt(web, line, expected):
    ours, theirs = pty.openpty()
    before = termios.tcgetattr(theirs)
    seen = b""

    def read_until(pattern):
        nonlocal seen
        while not re.search(pattern, seen):
            assert select.select([ours], [], [], PATIENCE)[0], seen
            seen += os.read(ours, 1000)

    with web.popen(*line.split(), stdin=theirs, stdout=theirs, stderr=theirs) as shell:
        read_until(rb"[#$] ")
        os.write(ours, b'echo "<$(id -un) $PWD $(tty)>"; exit 3\n')
        read_until(rb"<\w+ .*>")
        assert shell.wait(PATIENCE) == 3
    assert re.search(f"<{expected} /dev/pts/\\d+>".encode(), seen), seen
    assert termios.tcgetattr(theirs) == before
    os.close(ours)
    os.close(theirs)


def test_without_a_terminal_a_shell_reads_its_input(web):
    assert web("shell", "web", input=b"echo $((6 * 7))\n") == "42\n"


def test_short_flags_are_joined_and_the_command_keeps_its_own(web):
    words = ["-itubuilder", "-w=/tmp", "-eA=1", "web", "sh", "-c", 'echo "$(id -un)$PWD$A" "$@"']
    assert web("exec", *words, "sh", "-h", "--", "-e").split() == ["builder/tmp1", "-h", "--", "-e"]


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_an_env_file_is_read_as_docker_reads_it(web, tmp_path, monkeypatch, start, end):
    monkeypatch.setitem(web.environment, "V_OWN", "passed")
    lines = ["V_A=1", "# V_NO=1", "", '  V_B="ü" # x ', "V_C=", "V_OWN", "V_UNSET", "V_A=a=2"]
    (tmp_path / "f").write_bytes((start + end.join(lines)).encode())
    told = web("exec", "--env-file", tmp_path / "f", "web", "env").splitlines()
    assert sorted(line for line in told if "V_" in line) == [
        "V_A=a=2",
        'V_B="ü" # x ',
        "V_C=",
        "V_OWN=passed",
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"A=1\r\nexport B=2\r\n", "line 2"),
        (b"A = 1", "line 1"),
        (b"\n\n=1", "line 3"),
        ("A=1\r\n".encode("utf-16"), "UTF-16"),
        ("A=ü".encode("latin-1"), "UTF-8"),
    ],
)
def test_a_bad_env_file_is_refused_with_the_cause(client, tmp_path, content, cause):
    (tmp_path / "f").write_bytes(content)
    assert cause in client.fails("exec", "--env-file", tmp_path / "f", "vm", "env")


def test_a_reboot_is_awaited_even_if_it_is_over(web):
    def boot_id():
        return web("exec", "web", "cat", "/proc/sys/kernel/random/boot_id")

    first = boot_id()
    assert "did not reboot within 1 s" in web.fails("wait", "web", "--for=reboot", "--timeout=1")
    web.run("exec", "web", "reboot")
    web("wait", "web", "--for", "reboot", "--timeout", PATIENCE - 10)
    second = boot_id()
    web.run("exec", "web", "reboot")
    eventually(lambda: web.show("web")["worker"]["reboots"] == 2)
    web("wait", "web", "--for", "reboot", "--timeout", PATIENCE - 10)
    assert len({first, second, boot_id()}) == 3


def test_a_saved_guest_is_cloned_renamed_and_restarted(tiny):
    tiny.boot("origin", "--image", "tiny", *SMALL, "-p", 80)
    tiny("exec", "origin", "sh", "-c", "echo disk >/root/f; echo memory >/dev/shm/f")
    ports = tiny.show("origin")["ports"]
    tiny("save", "origin")
    assert json.loads(tiny("clone", "origin", "copy", "--json"))["state"] == "saved"
    tiny("rename", "copy", "named")
    tiny.restart_daemon()

    # The clone leaves the ports of its origin free, and is a machine of its own.
    tiny("start", "named", "origin")
    assert tiny.show("origin")["ports"] == ports != tiny.show("named")["ports"]
    told = tiny("exec", "named", "sh", "-c", "hostname; cat /root/f /dev/shm/f")
    assert told.split() == ["named", "disk", "memory"]

    # A restart shuts the guest down, so writes that were only in its memory reach its disk.
    tiny("exec", "origin", "sh", "-c", "echo unflushed >/root/f")
    tiny("save", "origin")
    tiny("rename", "origin", "moved")
    tiny("pause", "named")
    tiny("restart", "moved", "named")
    script = "hostname; cat /root/f; ls /dev/shm"
    assert tiny("exec", "moved", "sh", "-c", script).split() == ["moved", "unflushed"]
    assert tiny("exec", "named", "sh", "-c", script).split() == ["named", "disk"]
    tiny("rm", "-f", "moved", "named", "origin")


def test_a_rename_keeps_snapshots_forks_and_the_saved_guest(berth, tmp_path):
    disk = ledger.boot(berth, "a", tmp_path)
    kept = ledger.read(berth, "a", "a1b1")
    berth("snapshot", "take", "a", "one")
    berth("fork", "a", "fork")
    present = ledger.read(berth, "a", "a2c2!")
    assert "has to be stopped or saved" in berth.fails("rename", "a", "b")
    berth("save", "a")
    before = berth.show("a")
    assert "a VM named fork exists" in berth.fails("rename", "a", "FORK")
    assert "letter case" in berth.fails("rename", "a", "A")
    assert "name" in berth.fails("rename", "a", "../b")

    assert json.loads(berth("rename", "a", "b", "--json")) == {**before, "name": "b"}
    assert sorted(path.name for path in (berth.state / "vms").iterdir()) == ["b", "fork"]
    assert berth.request("GET", "/v1/vms/a").status == 404
    berth("verify", "b")
    berth("restore", "b")
    assert ledger.read(berth, "b") == present
    assert ledger.read(berth, "fork") == kept
    berth("snapshot", "restore", "b", "one")
    assert ledger.read(berth, "b") == kept
    last = ledger.read(berth, "b", "d3!")
    berth("rm", "-f", "fork", "b")
    assert ledger.digits_in(disk) == last.disk


def test_an_imported_vm_can_be_renamed(berth, tmp_path):
    """Its settings name files in the folder that it was imported to."""
    ledger.boot(berth, "a", tmp_path)
    kept = ledger.read(berth, "a", "a1b1")
    berth("export", "a", tmp_path / "archive")
    berth("import", tmp_path / "archive", "imported")
    berth("rename", "imported", "b")
    berth("start", "b")
    assert ledger.read(berth, "b") == kept


def test_a_clone_of_a_stopped_vm_is_stopped_and_has_disks_of_its_own(berth, tmp_path):
    ledger.boot(berth, "a", tmp_path)
    kept = ledger.read(berth, "a", "a1b1!").stopped().started()
    berth("kill", "a")
    berth("clone", "a", "b", "--label", "own=1")
    assert (berth.show("b")["state"], berth.show("b")["labels"]) == ("stopped", {"own": "1"})
    assert "a VM named b exists" in berth.fails("clone", "a", "b")
    berth("restart", "a", "b")
    assert ledger.read(berth, "b", "c2!") == kept.written("c", 2)
    assert ledger.read(berth, "a") == kept


def test_commands_take_several_names_and_ps_lists_the_live_ones(berth):
    for name in "abc":
        berth("create", name, "--kernel", GUESTS / "echo.elf", "-m", "64M", "-p", "53/udp")
    berth("set", "c", "-p", "0.0.0.0:8080:80", "-p", "8443:443", "-p", 22)
    assert column(berth("list"), "PORTS")["c"] == "0.0.0.0:8080:80,8443:443,22"
    assert "no VM named none" in berth.fails("start", "a", "none", "b")
    port = berth.show("a")["ports"][0]["host_port"]
    assert column(berth("ps"), "PORTS")["a"] == f"{port}:53/udp"
    berth("pause", "a", "b")
    assert column(berth("ps"), "STATE") == {"a": "paused", "b": "paused"}
    berth("save", "a", "b")
    assert berth("ps", "-q") == ""
    assert column(berth("ps", "-a"), "STATE") == {"a": "saved", "b": "saved", "c": "stopped"}
    assert "no VM named none" in berth.fails("rm", "none")
    berth("rm", "-f", "none", *berth("container", "ls", "-aq").split())
    assert berth("ls", "-q") == ""


def test_tail_gives_the_last_lines_of_any_log(berth):
    berth("create", "a", "--kernel", GUESTS / "echo.elf")
    assert berth("logs", "--tail", 3, "a") == ""
    berth("start", "a")
    berth("kill", "a")
    (path,) = (berth.state / "vms/a").glob("serial.log")
    choose = random.Random(seed())
    for _ in range(40):
        # The service reads backwards, 64 KiB at a time.
        lengths = choose.choices([0, 1, 80, 65534, 65535, 65536], k=choose.randrange(6))
        log = b"\n".join(b"x" * length for length in lengths) + choose.choice([b"", b"\n"])
        path.write_bytes(log)
        lines, count = log.splitlines(keepends=True), choose.randrange(7)
        told = berth.request("GET", f"/v1/vms/a/logs?tail={count}").body
        assert told == b"".join(lines[max(0, len(lines) - count) :]), (lengths, count)
    path.write_bytes(b"1\n2\n3\n")
    assert berth("logs", "--tail", 2, "a") == berth("logs", "-fn2", "a") == "2\n3\n"


def test_other_tools_names_do_what_berths_own_do(web):
    for habit, own in [
        ("list -q", "ls -q"),
        ("images", "image ls"),
        ("inspect web", "show web"),
        ("container inspect web", "show web"),
        ("image inspect tiny", "image show tiny"),
        ("pull --help", "image pull --help"),
        ("rmi --help", "image rm --help"),
        ("--version", "version"),
    ]:
        assert web(*habit.split()) == web(*own.split()) != ""
    assert web("version") == f"berth {web.call('GET', '/v1/host')['version']}\n"


@pytest.mark.parametrize(
    ("line", "answer"),
    [
        ("ssh vm", "`berth shell`"),
        ("exec -it vm", "`berth shell`"),
        ("image", "build commit pull"),
        ("image prune", "`berth prune --images`"),
        ("strat vm", "did you mean `berth start`?"),
        ("iamge ls", "did you mean `berth image ls`?"),
        ("snapshot tak vm s", "did you mean `berth snapshot take`?"),
        ("frobnicate", "see `berth --help`"),
        ("--json ls", "flags follow the command"),
        ("run --memroy 1G tiny", "did you mean --memory?"),
        ("run -user builder tiny", "did you mean --user?"),
        ("run --gpus all tiny", "that is --gpu"),
        ("run tiny -c x", "put -- before it"),
        ("stop -t 5 vm", "that is --timeout"),
        ("kill -s TERM vm", "`berth job kill --signal`"),
        ("ls -a", "every VM anyway"),
    ],
)
def test_a_habit_or_a_slip_is_answered(client, line, answer):
    assert answer in client.fails(*line.split())
    assert client.run(*line.split()).returncode == 2


def test_a_failure_that_comes_of_a_habit_says_what_to_do(web, tmp_path):
    job = web("exec", "-d", "web", "true").strip()
    for command in ["logs", "stop"]:
        assert re.search("`berth job logs`.* its VM is web$", web.fails(command, job))
    (tmp_path / "file").touch()
    assert "--copy-in" in web.fails("run", "-v", "./file:/file", "tiny", cwd=tmp_path)
    assert "team/app:latest" in web.fails("run", "team/app", cwd=tmp_path)


def test_any_one_slip_in_a_long_word_is_corrected(client):
    choose = random.Random(seed())
    flags = re.findall(r"^  (?:-\w, )*--([\w-]{9,})", client("run", "--help"), re.M)
    for flag in choose.sample(flags, 10):
        at = choose.randrange(1, len(flag) - 1)
        start, one, other, end = flag[:at], flag[at], flag[at + 1], flag[at + 2 :]
        middle = choose.choice([other, f"Q{other}", f"{one}Q{other}", f"{other}{one}"])
        if (slip := start + middle + end) != flag:
            assert f"did you mean --{flag}?" in client.fails("help", "run", f"--{slip}")


def test_a_groups_help_lists_its_commands(client):
    listed = re.findall(r"^  (\w+) (\w+)", client("image", "--help"), re.M)
    assert {group for group, _ in listed} == {"image"} and ("image", "export") in listed
    assert "--image" not in client("run", "--help")


def test_completion(berth):
    berth("create", "web", "--kernel", GUESTS / "echo.elf")
    berth("snapshot", "take", "web", "first")
    for line, offers in [
        ("snapshot restore web ''", ["first"]),
        ("snapshot take web ''", []),
        ("fork -l a=b web new --snapshot ''", ["first"]),
        ("cp file w", ["web:"]),
        ("cp file web:", []),
        ("inspect w", ["web"]),
        ("rm -f web ''", ["web"]),
        ("exec -itu ''", []),
        ("exec -itu root ''", ["web"]),
        ("exec web --de", ["--detach"]),
        ("exec web ls --de", []),
        ("wait web --for re", ["ready", "reboot"]),
        ("job l", ["ls", "logs"]),
        ("ps", ["ps"]),
    ]:
        assert berth("--complete", *shlex.split(line)).split() == offers, line


def test_completion_offers_recipes(berth):
    assert "debian-grub" in berth("--complete", "image", "build", "deb").split()


def test_a_log_gets_progress_while_the_work_stands_still(berth):
    is_reported = threading.Event()

    class Stalling(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(200)
            self.send_header("Content-Length", 2 << 20)
            self.end_headers()
            self.wfile.write(bytes(1 << 20))
            is_reported.wait(PATIENCE)
            self.wfile.write(bytes(1 << 20))

    with http.server.HTTPServer(("127.0.0.1", 0), Stalling) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/disk.img"
        with berth.popen("pull", url, stderr=subprocess.PIPE) as pull:
            line = pull.stderr.readline()
            is_reported.set()
            pull.communicate(timeout=PATIENCE)
    assert re.fullmatch(rb"Downloading[^\r\x1b]*\r?\n", line) and pull.returncode == 0
