"""Real workers are confined, and the daemon does not rely on their good will. What confinement
refuses is tried in tests/unit/confine_test.c."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import GUESTS, eventually, is_alive


def lenders(folder):
    def lends(process):
        try:
            return (process / "fd/1").readlink() == folder
        except OSError:
            return False

    return [process for process in Path("/proc").glob("[0-9]*") if lends(process)]


def test_every_thread_of_a_worker_is_confined_and_is_refused_nothing(berth, tmp_path):
    disk, share = tmp_path / "disk", tmp_path / "share"
    disk.write_bytes(bytes(1 << 20))
    share.mkdir()
    berth.stop_daemon()
    berth.boot_guest("vm", "echo", "--disk", disk, "--share", f"{share}:/mnt", "--publish", 22)
    berth("save", "vm")
    berth("restore", "vm")
    worker = berth.show("vm")["worker"]
    for thread in Path(f"/proc/{worker['pid']}/task").iterdir():
        status = dict(re.findall(r"(\w+):\s+(.*)", (thread / "status").read_text()))
        assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")
        assert int(status["CapPrm"], 16) in (0, 1 << 10)  # CAP_NET_BIND_SERVICE
    eventually(lambda: len(lenders(share)) == 2)  # the proxy and its confined child
    berth("kill", "vm")
    eventually(lambda: not lenders(share))
    assert "refused" not in (berth.state / "berthd.log").read_text()
    if "landlock" not in worker["confinement"]:
        pytest.skip("this kernel has no Landlock")


# Claims another's process id, and then hangs up and stays.
FALSE_WORKER = """import json, os, socket, struct, sys
listener = socket.socket(socket.AF_UNIX)
listener.bind("worker.sock")
listener.listen()
print(flush=True)
while not (connection := listener.accept()[0]).recv(4096):
    pass
status = {"state": "running", "pid": int(sys.argv[1]), "engine": "soft", "reboots": 0}
reply = json.dumps({"result": status}).encode()
connection.sendall(struct.pack("<I", len(reply)) + reply)
sys.stdin.readline()
connection.sendall(b"[" * 100000 + b'\\n{"state": 5, "ports": {}}\\n')
connection.close()
listener.close()
sys.stdin.readline()"""


def test_a_worker_cannot_have_another_process_killed_or_hide(berth):
    berth("create", "vm", "--kernel", GUESTS / "echo.elf")
    berth.stop_daemon()
    folder = berth.state / "vms/vm"
    record = json.loads((folder / "vm.json").read_text())
    (folder / "vm.json").write_text(json.dumps(record | {"phase": "started"}))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with (
        subprocess.Popen(["cat"], **pipes) as bystander,
        subprocess.Popen(
            [sys.executable, "-c", FALSE_WORKER, str(bystander.pid)], cwd=folder, **pipes
        ) as worker,
    ):
        worker.stdout.readline()
        berth.start_daemon()
        eventually(lambda: "worker" in berth.show("vm"))
        worker.stdin.write(b"\n")
        eventually(lambda: worker.poll() is not None)
        assert worker.returncode == -9 and is_alive(bystander.pid)
        assert berth.wait_stopped("vm")["code"] == "worker_lost"
