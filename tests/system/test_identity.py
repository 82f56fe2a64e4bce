"""Each guest has its own host name, machine id and SSH host keys, once and in time."""

import contextlib
import json
import os
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import eventually
from island import Island

MACHINE = ["--memory", "256M", "--network", "none"]
KEY_TYPES = ("ed25519", "ecdsa", "rsa")
HOOK = "/etc/berth/identity.d/hook"
FURNISH = f"""mkdir -p /etc/ssh /etc/berth/identity.d /run; cd /etc
echo 0123456789abcdef0123456789abcdef >machine-id; hostname >hostname
printf '127.0.1.1\\t%s\\n::1 localhost' $(hostname) >hosts
for type in {" ".join(KEY_TYPES)} dsa; do echo secret >ssh/ssh_host_${{type}}_key; done
echo '#!/bin/sh
echo $BERTH_NAME $BERTH_ID $private_rsa >>/hooked; [ ! -e /also ] || . /also' >{HOOK}
chmod +x {HOOK}"""


def shell(berth, name, script):
    return berth("exec", name, "--", "sh", "-ec", script)


@pytest.fixture(scope="module")
def origin(shared_berth, busybox):
    """BusyBox, with the files that a larger guest has."""
    shared_berth.add_image("busybox", busybox)
    shared_berth.boot("origin", "--image", "busybox", *MACHINE)
    shell(shared_berth, "origin", FURNISH)
    shared_berth("snapshot", "take", "origin", "s")
    return shared_berth


@pytest.fixture
def service(origin):
    yield origin
    for name in set(origin("ls", "--quiet").split()) - {"origin"}:
        origin("rm", "--force", name)
    origin("snapshot", "restore", "origin", "s")


def test_forks_get_their_own_and_the_origin_keeps_its(service, tmp_path):
    seen = set()
    for name in ("one", "two"):
        service("fork", "origin", name)
        uuid = service.show(name)["id"]
        look = "hostname; cat /etc/hostname /etc/machine-id /hooked; ls /etc/ssh | grep -c _key$"
        expected = [name, name, uuid.replace("-", ""), f"{name} {uuid}", "3"]
        assert shell(service, name, look).splitlines() == expected
        assert shell(service, name, "cat /etc/hosts") == f"::1 localhost\n127.0.1.1 {name}\n"
        for kind in KEY_TYPES:
            key = tmp_path / f"{name}-{kind}"
            key.touch(0o600)
            key.write_text(shell(service, name, f"cat /etc/ssh/ssh_host_{kind}_key"))
            public = shell(service, name, f"cat /etc/ssh/ssh_host_{kind}_key.pub").split()[:2]
            # OpenSSH is the judge of whether the two halves belong together.
            sign = ["ssh-keygen", "-q", "-Y", "sign", "-n", "test", "-f", key]
            (tmp_path / "signature").write_bytes(subprocess.check_output(sign, input=b"text"))
            (tmp_path / "signers").write_text(f"vm {' '.join(public)}\n")
            verify = [
                "ssh-keygen",
                "-Y",
                "verify",
                "-n",
                "test",
                "-I",
                "vm",
                "-f",
                "signers",
                "-s",
                "signature",
            ]
            subprocess.run(verify, input=b"text", cwd=tmp_path, check=True)
            seen.add(public[1])
    assert len(seen) == 6
    look = "hostname; cat /etc/ssh/ssh_host_rsa_key; test ! -e /hooked"
    assert shell(service, "origin", look) == "origin\nsecret\n"


def test_the_agent_alone_does_what_the_script_would(service):
    """Without keys and hooks it needs no shell, and so it works with /bin/sh gone."""
    journal = "/var/log/journal/$(cat /etc/machine-id)"
    shell(service, "origin", f"mkdir -p {journal}; echo entry >{journal}/file")
    more = r"\n127.0.1.1 origin origin\n127.0.1.1 origin"
    shell(service, "origin", f"printf '{more}' >>/etc/hosts")
    look = f"hostname; cd /etc; cat hostname hosts machine-id .berth-identity {journal}/file"
    service("fork", "origin", "scripted")
    shell(service, "origin", "rm -r /etc/ssh /etc/berth; mv /bin/sh /sbin/sh")
    service("fork", "origin", "plain")
    seen = []
    for name in ("scripted", "plain"):
        uuid, text = service.show(name)["id"], shell(service, name, look)
        seen.append(
            text.replace(name, "NAME").replace(uuid, "ID").replace(uuid.replace("-", ""), "M")
        )
    assert seen == ["NAME\nNAME\n::1 localhost\n127.0.1.1 NAME\nM\nNAME ID\nentry\n"] * 2


def test_it_happens_unasked_and_once(service, tmp_path):
    service("export", "origin", tmp_path / "archive")
    for name in ("unasked", "raced"):
        service("import", tmp_path / "archive", name)
        service("start", name)
    with ThreadPoolExecutor() as pool:
        seen = set(pool.map(lambda _: shell(service, "raced", "cat /hooked"), range(4)))
    assert seen == {f"raced {service.show('raced')['id']}\n"}
    eventually(lambda: service.shell("unasked", "cat /etc/.berth-identity").startswith("unasked "))

    look = "cat /hooked /etc/ssh/ssh_host_ed25519_key; hostname"
    service("fork", "origin", "fresh")
    before = shell(service, "fresh", f"hostname chosen; {look}")
    service("snapshot", "take", "fresh", "s")
    service.restart_daemon()
    assert shell(service, "fresh", look) == before
    service("snapshot", "restore", "fresh", "s")
    assert shell(service, "fresh", look) == before


def test_a_failure_is_told(service, tmp_path):
    shell(service, "origin", "echo 'echo no database >&2; exit 4' >/also")
    message = service.fails("fork", "origin", "copy")
    assert "no database" in message and f"{HOOK} ended with status 4" in message
    assert service("ls", "--quiet") == "origin\n"

    service("export", "origin", tmp_path / "archive")
    service("import", tmp_path / "archive", "copy")
    service("start", "copy")
    reply = service.request("POST", "/v1/vms/copy/exec", {"command": ["true"]})
    assert reply.json["code"] == "identity_failed"
    assert shell(service, "copy", "hostname") == "copy\n"


def test_a_read_only_root_is_no_obstacle(service):
    shell(service, "origin", "mount --bind /etc /etc; mount -o remount,bind,ro /etc")
    shell(service, "origin", "! touch /etc/new")
    service("fork", "origin", "copy")
    found = shell(service, "copy", "cat /etc/machine-id /etc/hosts /etc/ssh/ssh_host_ecdsa_key")
    assert found.startswith(service.show("copy")["id"].replace("-", ""))
    assert "localhost\n127.0.1.1 copy" in found and "PRIVATE KEY" in found


def test_a_full_host_disk_fails_a_fork(service):
    """A limit on the worker's file size stands in for the full disk."""
    fill = "dd if=/dev/urandom of=/dev/nvme0n1 bs=1M count=60 oflag=direct"
    shell(service, "origin", f"echo 'until [ -e /go ]; do sleep 0.1; done; {fill}' >/also")
    with ThreadPoolExecutor() as pool:
        fork = pool.submit(service.fails, "fork", "origin", "copy")
        eventually(lambda: service.request("GET", "/v1/vms/copy").json.get("state") == "running")
        pid = service.show("copy")["worker"]["pid"]
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (4 << 20, resource.RLIM_INFINITY))
        service.type("copy", "touch /go\n")
        assert "disk is full" in fork.result()


def test_warm_runs_and_rebooted_guests_have_their_vms_names(service):
    names = {service("run", "busybox", *MACHINE, "--", "hostname") for _ in range(3)}
    assert len(names) == 3 and all(name.startswith("run-") for name in names)
    assert len(list(service.state.glob("warm/*"))) == 1
    service.run("exec", "origin", "--", "reboot", "-f")
    assert shell(service, "origin", "hostname; test ! -e /etc/ssh") == "origin\n"


def test_a_real_sshd_serves_each_guests_own_keys(berth, linux_guest):
    guest = linux_guest("debian-cloud")
    look = """cat /etc/machine-id; hostname
        ssh-keyscan -T 100 localhost 2>/dev/null | grep -v '^#' | cut -d' ' -f3 | sort >/run/served
        cut -d' ' -f2 /etc/ssh/ssh_host_*.pub | sort | cmp - /run/served; cat /run/served
        sudo true 2>&1; journalctl -q -b -u ssh | grep -q listening"""
    berth.boot(
        "first", *guest.flags, "--image", guest.disk, "--memory", "512M", "--network", "none"
    )
    berth("wait", "first", "--timeout", 280)
    first = shell(berth, "first", look).split()
    berth("fork", "first", "second")
    second = shell(berth, "second", look).split()
    assert (first[1], second[1]) == ("first", "second")
    assert len(first) == len(second) == 5 and not set(first) & set(second)

    berth("rm", "--force", "first")
    shell(berth, "second", "echo mine >/etc/hostname")
    berth("stop", "second", "--timeout", 280)
    # A copy that stops within seconds is still marked as one. Make that so every time.
    berth.stop_daemon()
    record = berth.state / "vms/second/vm.json"
    record.write_text(json.dumps({**json.loads(record.read_text()), "identity": "all"}))
    berth.start_daemon()
    berth("start", "second")
    berth("wait", "second", "--timeout", 280)
    shell(berth, "second", "systemctl start ssh")
    assert shell(berth, "second", look).split() == [second[0], "mine", *second[2:]]


@pytest.mark.skipif(
    not os.environ.get("BERTH_LONG_TESTS"), reason="set BERTH_LONG_TESTS=1 to boot cloud-init twice"
)
def test_a_cloud_guests_fork_keeps_its_new_keys_from_cold(berth, linux_guest, tmp_path):
    guest = linux_guest("debian-cloud")
    look = """cloud-init status --wait >/dev/null || true; sudo true 2>&1; hostname
        ssh-keyscan -T 100 -t ed25519 localhost 2>/dev/null | grep -v '^#' | cut -d' ' -f3"""
    with contextlib.closing(Island(tmp_path)) as island:
        berth.wrapper = island.enter
        berth.restart_daemon()
        berth.boot("first", *guest.flags, "--image", guest.disk, "--cloud-init=on")
        berth("wait", "first", "--timeout", 280)
        first = shell(berth, "first", look).split()
        berth("fork", "first", "second")
        berth("rm", "--force", "first")
        second = shell(berth, "second", look).split()
        assert (first[0], second[0]) == ("first", "second") and first[1:] != second[1:]
        berth("stop", "second", "--timeout", 280)
        berth("start", "second")
        berth("wait", "second", "--timeout", 280)
        assert shell(berth, "second", look).split() == second and len(second) == 2
