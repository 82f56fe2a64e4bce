"""The NoCloud seed: what libarchive finds in it, and what real cloud-init and ssh make of it."""

import base64
import contextlib
import gzip
import json
import os
import subprocess

import pytest
import yaml
from harness import BIN
from island import Island

SCRIPT = "#!/bin/sh\necho 'grüß dich'\n"
KEY = 'ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 me: "x" #y\\ {z} 😀'


def seed_of(berth, *flags):
    berth.boot_guest("Vm-1", "power_off", *flags)
    berth.wait_stopped("Vm-1")
    seed = berth.state / "vms/Vm-1/seed.iso"
    assert seed.exists()
    return lambda name: subprocess.check_output(["bsdtar", "-xOf", seed, name.upper()])


@pytest.mark.parametrize(
    "saved",
    [SCRIPT.encode(), SCRIPT.replace("\n", "\r\n").encode(), SCRIPT.encode("utf-8-sig")],
    ids=["LF", "CRLF", "byte-order mark"],
)
def test_user_data_is_normalised(berth, tmp_path, saved):
    (tmp_path / "data").write_bytes(saved)
    assert seed_of(berth, "--user-data", tmp_path / "data")("user-data") == SCRIPT.encode()
    assert base64.b64encode(saved).decode() not in berth("show", "Vm-1", "--json")


@pytest.mark.parametrize("extra", [0, 1, 2])
def test_binary_user_data_is_untouched(berth, tmp_path, extra):
    packed = gzip.compress(b"#!/bin/sh\r\n" + b"#" * extra, compresslevel=0)
    (tmp_path / "data").write_bytes(packed)
    assert seed_of(berth, "--user-data", tmp_path / "data")("user-data") == packed


def test_keys_stay_text_and_each_vm_is_its_own_instance(berth, tmp_path):
    (tmp_path / "keys").write_text(f"\ufeff# mine\r\n{KEY}\r\n\r\n{KEY}2")
    meta = yaml.safe_load(seed_of(berth, "--ssh-key", tmp_path / "keys")("meta-data"))
    assert meta == {
        "instance-id": berth.show("Vm-1")["id"],
        "local-hostname": "Vm-1",
        "public-keys": [KEY, KEY + "2"],
    }


@pytest.mark.parametrize(
    ("flag", "saved", "named"),
    [
        ("--user-data", SCRIPT.encode("utf-16"), "UTF-16"),
        ("--user-data", SCRIPT.encode("utf-16-be"), "UTF-16"),
        ("--user-data", b"packages: [make]\n", "#cloud-config"),
        ("--user-data", b"#!" + b"#" * (256 << 10), "256 KiB"),
        ("--ssh-key", KEY.encode("utf-16"), "UTF-16"),
        ("--ssh-key", b"-----BEGIN OPENSSH PRIVATE KEY-----\nb3Bl\n", "private key"),
        ("--ssh-key", b"hello\n", "not an OpenSSH public key"),
        ("--ssh-key", b"\n", "without a key"),
    ],
    ids=lambda value: "-" if isinstance(value, bytes) else value,
)
def test_what_cloud_init_would_ignore_is_refused(shared_berth, tmp_path, flag, saved, named):
    (tmp_path / "file").write_bytes(saved)
    flags = ["--kernel", tmp_path / "file", flag, tmp_path / "file"]
    assert named in shared_berth.fails("create", "a", *flags)
    assert shared_berth("ls", "--quiet") == ""


@pytest.fixture
def island(berth, tmp_path):
    """Moves the daemon to a network of its own, as cloud-init looks up names on the Internet."""
    with contextlib.closing(Island(tmp_path)) as made:
        berth.wrapper = made.enter
        berth.restart_daemon()
        yield made


def test_cloud_init_provisions_a_guest_that_has_no_agent(berth, island, linux_guest, tmp_path):
    guest, disk, key = linux_guest("debian-cloud"), tmp_path / "disk", tmp_path / "key"
    subprocess.run(["cp", "--sparse=always", guest.disk, disk], check=True)
    agent = (
        "rm /usr/local/sbin/berth-agent\nrm /etc/systemd/system/berth-agent.service\n"
        "rm /etc/systemd/system/multi-user.target.wants/berth-agent.service\n"
    )
    layer = [
        "usr/local/lib/berth-layer.so",
        "usr/local/share/vulkan/implicit_layer.d/berth-layer.json",
    ]
    agent += "".join(f"rm /{file}\n" for file in layer)
    subprocess.run(["/sbin/debugfs", "-wf-", disk], input=agent, text=True, check=True)
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", key], check=True)
    (tmp_path / "data").write_bytes(b"#!/bin/sh\r\necho provisioned >/note\r\nexit 3\r\n")
    flags = ["--user-data", tmp_path / "data", "--ssh-key", f"{key}.pub", "--publish", "22"]
    berth.boot("cloudy", *guest.flags, "--image", disk, "--cpus", 2, "--gpu", *flags)
    berth("wait", "cloudy", "--timeout", 280)

    assert berth("exec", "cloudy", "--", "cat", "/note") == "provisioned\n"
    unit = berth("exec", "cloudy", "--", "systemctl", "cat", "berth-agent")
    assert unit.startswith("# /run/systemd/system/")
    assert "Failed to run module scripts" in berth.log("cloudy")
    sums = berth("exec", "cloudy", "--dir", "/", "--", "sha256sum", *layer)
    shipped = BIN.parent / "share/berth/debian"
    assert sums == subprocess.check_output(["sha256sum", *layer], cwd=shipped, text=True)

    berth("save", "cloudy")
    berth("restore", "cloudy")
    (port,) = json.loads(berth("show", "cloudy", "--json"))["ports"]
    ssh = [
        *island.enter,
        "ssh",
        "-F/dev/null",
        "-oStrictHostKeyChecking=no",
        "-oUserKnownHostsFile=/dev/null",
    ]
    ssh += ["-oIdentityAgent=none", "-oBatchMode=yes", "-i", key, "-p", str(port["host_port"])]
    assert subprocess.check_output([*ssh, "debian@127.0.0.1", "hostname"]) == b"cloudy\n"


@pytest.mark.skipif(
    not os.environ.get("BERTH_LONG_TESTS"), reason="set BERTH_LONG_TESTS=1 to boot thrice"
)
@pytest.mark.usefixtures("island")
def test_cold_clones_of_a_cloud_image_share_no_identity(berth, linux_guest):
    guest = linux_guest("debian-cloud")
    look = (
        "cat /sys/class/net/e*/address /sys/class/dmi/id/product_uuid /etc/machine-id "
        "/var/lib/cloud/data/instance-id; hostname; cut -d' ' -f2 /etc/ssh/*ed25519_key.pub"
    )

    def identity(name):
        berth("wait", name, "--timeout", 280)
        script = f"cloud-init status --wait >/dev/null; {look}; sync"
        found = berth("exec", name, "--", "sh", "-c", script).split()
        return [*found, berth.show(name)["ports"][0]["host_port"]]

    berth.boot("origin", *guest.flags, "--image", guest.disk, "--cloud-init=on", "--publish", 22)
    seen = [identity("origin")]
    berth("kill", "origin")
    for name in ("one", "two"):
        berth("fork", "origin", name)
        seen.append(identity(name))
    assert [len(set(values)) for values in zip(*seen, strict=True)] == [3] * 7, seen
