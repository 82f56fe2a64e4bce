"""Jobs: commands that outlive their connection, the service, and a save."""

import contextlib
import json
import random
import signal
import subprocess
import threading
import time

import pytest
from harness import eventually
from release import initrd_with_released_agent
from remote import Remote
from seed import seed

MIB = 1 << 20
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
UNTIL_GO = "until rm /tmp/go 2>/dev/null; do sleep 0.05; done"


@pytest.fixture(scope="module")
def vm(tiny):
    tiny.boot("vm", "--image", "tiny", "--memory", "256M")
    return tiny


def detach(berth, script, *flags, name="vm"):
    return berth("exec", name, "--detach", *flags, "--", "sh", "-c", script).strip()


def go(berth, name="vm"):
    berth("exec", name, "--", "touch", "/tmp/go")


def jobs_of(berth, name="vm"):
    return {f"{name}/{job['id']}": job for job in json.loads(berth("job", "ls", name, "--json"))}


def outcome(result):
    return result.returncode, result.stdout, result.stderr


def test_a_job_keeps_its_streams_and_exit_code(vm):
    script = f'echo "$WORD"; cat; echo bad >&2; {UNTIL_GO}; echo last; exit 7'
    job = detach(vm, script, "--env", "WORD=a b")
    eventually(lambda: outcome(vm.run("job", "logs", job)) == (0, b"a b\n", b"bad\n"))
    assert jobs_of(vm)[job]["state"] == "running"
    assert job in vm("job", "ls", "--quiet").split()
    assert "has not ended" in vm.fails("job", "wait", job, "--timeout", "1s")
    with vm.popen("job", "logs", "--follow", job, **PIPES) as follower:
        assert follower.stdout.readline() == b"a b\n"
        go(vm)
        assert (follower.stdout.read(), follower.wait()) == (b"last\n", 0)
    assert vm.run("job", "wait", job).returncode == 7
    assert outcome(vm.run("job", "attach", "vm")) == (7, b"a b\nlast\n", b"bad\n")
    assert jobs_of(vm)[job]["exit_code"] == 7


def test_plain_http_serves_jobs(vm):
    script = "trap 'echo caught >&2' USR1; echo ready; while :; do sleep 0.05; done"
    reply = vm.request("POST", "/v1/vms/vm/jobs", {"command": ["sh", "-c", script]})
    assert (reply.status, reply.json["command"]) == (201, ["sh", "-c", script])
    path = f"/v1/vms/vm/jobs/{reply.json['id']}"
    eventually(lambda: vm.request("GET", f"{path}/logs").body == b"ready\n")
    assert vm.call("POST", f"{path}/kill", {"signal": 10})["state"] == "running"
    eventually(lambda: b"caught\n" in vm.request("GET", f"{path}/logs?stream=stderr").body)
    assert vm.request("GET", f"{path}/logs?stream=stdout").body == b"ready\n"
    killed = vm.call("POST", f"{path}/kill")
    assert (killed["exit_code"], killed["signal"]) == (137, 9)
    assert vm.call("GET", f"{path}/wait") == vm.call("GET", path) == killed
    for missing in ["0123456789ab", "no-id"]:
        assert vm.request("GET", f"/v1/vms/vm/jobs/{missing}").status == 404


def test_a_job_that_cannot_start_says_so_at_once(vm):
    before = jobs_of(vm).keys()
    assert "'no-such-program'" in vm.fails("exec", "vm", "--detach", "--", "no-such-program")
    assert jobs_of(vm).keys() == before
    assert "has no job" in vm.fails("job", "logs", "vm/0123456789ab")


def test_visitors_take_turns_at_a_jobs_input(vm):
    job = detach(vm, 'while read line; do echo "got $line"; done; exit 3', "--interactive")
    with vm.popen("job", "attach", job, **PIPES) as first:
        first.stdin.write(b"one\n")
        first.stdin.flush()
        assert first.stdout.readline() == b"got one\n"
        first.kill()
    assert outcome(vm.run("job", "attach", job, input=b"two\n")) == (3, b"got one\ngot two\n", b"")


def test_only_the_latest_output_is_kept(vm):
    job = detach(vm, f"head -c {12 * MIB} /dev/zero; echo end")
    vm("job", "wait", job)
    logs = vm.run("job", "logs", job)
    assert 7 * MIB < len(logs.stdout) <= 8 * MIB and logs.stdout.endswith(b"\0end\n")
    assert b"last 8 MiB" in logs.stderr


def test_only_the_latest_ended_jobs_are_kept(vm):
    running = detach(vm, "sleep 1000")
    body = {"command": ["true"]}
    ids = [vm.call("POST", "/v1/vms/vm/jobs", body)["id"] for _ in range(70)]
    eventually(lambda: sum(job["state"] == "running" for job in jobs_of(vm).values()) == 1)
    last = detach(vm, "true")
    assert list(jobs_of(vm)) == [running, *(f"vm/{id}" for id in ids[-64:]), last]
    vm("job", "kill", running, "--signal", "TERM")
    assert vm.run("job", "wait", running).returncode == 143


def test_a_command_that_runs_out_of_time_may_clean_up(vm):
    script = "trap 'echo cleaned; exit' TERM; sleep 1000 & wait"
    job = detach(vm, script, "--timeout", "2s")
    result = vm.run("exec", "vm", "--timeout", "2s", "--", "sh", "-c", script)
    assert (result.returncode, result.stdout) == (124, b"cleaned\n")
    assert (vm.run("job", "wait", job).returncode, vm("job", "logs", job)) == (124, "cleaned\n")


def test_exec_can_leave_its_input_to_the_caller(vm, tmp_path):
    (tmp_path / "lines").write_text("one\ntwo\n")
    with (tmp_path / "lines").open("rb", buffering=0) as lines:
        assert vm("exec", "-n", "vm", "--", "cat", stdin=lines) == ""
        assert lines.read() == b"one\ntwo\n"


def test_a_background_process_outlives_its_late_output(vm):
    vm("exec", "vm", "--", "sh", "-c", f"({UNTIL_GO}; echo late; touch /tmp/alive) &")
    go(vm)
    eventually(lambda: vm.run("exec", "vm", "--", "rm", "/tmp/alive").returncode == 0)


def test_a_command_ends_with_its_client(vm):
    before = jobs_of(vm).keys()
    with vm.popen("exec", "vm", "--", "sh", "-c", "echo $$; sleep 1000", **PIPES) as client:
        pid = int(client.stdout.readline())
        client.kill()
    eventually(lambda: vm.run("exec", "vm", "--", "kill", "-0", pid).returncode)
    eventually(lambda: jobs_of(vm).keys() == before)


def test_a_remote_command_leaves_no_job_behind(vm):
    def ids():
        """Unlike jobs_of(), it starts no program, which would give the service time to tidy up."""
        return {job["id"] for job in vm.call("GET", "/v1/vms/vm/jobs")["jobs"]}

    client, before = Remote(vm).client(), ids()
    for _ in range(30):
        client("exec", "vm", "--", "true")
        assert not ids() - before


def test_jobs_survive_a_fork_and_a_save(vm):
    script = f"echo before; {UNTIL_GO}; hostname; exit 5"
    job = detach(vm, script)
    vm("fork", "vm", "copy")
    vm("save", "vm")
    vm("restore", "vm")
    for name in ["vm", "copy"]:
        go(vm, name)
        result = vm.run("job", "attach", job.replace("vm", name))
        assert (result.returncode, result.stdout) == (5, f"before\n{name}\n".encode())
    vm("rm", "--force", "copy")


def test_an_attached_command_goes_on_as_a_job_after_a_save(vm):
    script = f"echo before; {UNTIL_GO}; head -c {9 * MIB} /dev/zero; echo after; exit 5"
    with vm.popen("exec", "vm", "--", "sh", "-c", script, **PIPES) as client:
        assert client.stdout.readline() == b"before\n"
        vm("save", "vm")
        job = client.stderr.read().decode().split()[-1]
    assert client.returncode == 125
    vm("restore", "vm")
    go(vm)
    assert vm.run("job", "wait", job).returncode == 5
    assert vm("job", "logs", job).endswith("\0after\n")


def feed(pipe, data):
    with contextlib.suppress(BrokenPipeError), pipe:  # the test then fails for what is missing
        pipe.write(data)


@pytest.mark.parametrize("command", [["exec", "vm"], ["run", "tiny", "--memory", "256M"]])
def test_no_byte_is_lost_with_the_service(vm, command):
    generator = random.Random(seed())
    data = generator.randbytes(20 * MIB)
    with vm.popen(*command, "--", "sh", "-c", "cat; echo done >&2; exit 9", **PIPES) as client:
        threading.Thread(target=feed, args=(client.stdin, data), daemon=True).start()
        output = bytearray()
        for _ in range(5):
            output += client.stdout.read(generator.randrange(1, 4 * MIB))
            vm.restart_daemon(generator.choice([signal.SIGKILL, signal.SIGTERM]))
        output += client.stdout.read()
        assert (client.stderr.read(), client.wait()) == (b"done\n", 9)
    assert output == data
    assert vm("ls", "--quiet") == "vm\n"


def test_a_command_may_end_while_the_service_is_away(vm, tmp_path):
    # It writes more than a job keeps, so it has to wait for its client.
    script = f"""echo begun; until [ -e /host/go ]; do sleep 0.05; done
        touch /host/writing; head -c {12 * MIB} /dev/zero; exit 4"""
    flags = ["--memory", "256M", "--volume", ".:/host"]
    with vm.popen("run", "tiny", *flags, "--", "sh", "-c", script, cwd=tmp_path, **PIPES) as client:
        assert client.stdout.readline() == b"begun\n"
        vm.stop_daemon(signal.SIGKILL)
        (tmp_path / "go").touch()
        eventually((tmp_path / "writing").exists)
        vm.start_daemon()
        assert (client.stdout.read(), client.wait()) == (bytes(12 * MIB), 4)


def test_a_detached_run_keeps_its_vm(vm):
    job = vm("run", "--detach", "--name", "build", "tiny", "--", "sh", "-c", "echo hi; exit 6")
    assert job.startswith("build/")
    vm.restart_daemon(signal.SIGKILL)
    assert outcome(vm.run("job", "attach", job.strip())) == (6, b"hi\n", b"")
    assert "ttl" not in vm.show("build")
    vm("rm", "--force", "build")


def test_the_last_releases_agent_runs_commands_but_keeps_no_job(berth, busybox, tmp_path):
    initrd = initrd_with_released_agent(busybox.initrd, tmp_path)
    berth.boot("old", *busybox.flags, "--initrd", initrd, "--memory", "192M")
    assert berth("exec", "old", "--", "cat", input=b"text") == "text"
    assert "too old" in berth.fails("exec", "old", "--detach", "--", "touch", "/ran")
    assert berth.run("exec", "old", "--", "ls", "/ran").returncode == 1
    with berth.popen("exec", "old", "--", "sh", "-c", "echo; sleep 1000", **PIPES) as client:
        client.stdout.readline()
        berth.restart_daemon()
        assert b"service was stopped or restarted" in client.stderr.read()
    assert client.returncode == 125


def test_a_run_survives_the_services_death_at_any_moment(vm, tmp_path):
    generator = random.Random(seed())
    script = "echo once >>/host/log; cat; exit 9"
    flags = ["tiny", "--memory", "256M", "--volume", f"{tmp_path}:/host", "--", "sh", "-c", script]
    for turn, start in enumerate([["--cold"], [], []]):
        with vm.popen("run", *start, *flags, **PIPES) as client:
            client.stdin.write(b"text")
            client.stdin.close()
            eventually(lambda: len(vm("ls", "--quiet").split()) > 1 or client.poll() is not None)
            for _ in range(5):
                time.sleep(generator.uniform(0, 0.3))
                vm.restart_daemon(signal.SIGKILL)
            assert (client.stdout.read(), client.stderr.read(), client.wait()) == (b"text", b"", 9)
        assert (tmp_path / "log").read_text() == "once\n" * (turn + 1)
        assert vm("ls", "--quiet") == "vm\n"
