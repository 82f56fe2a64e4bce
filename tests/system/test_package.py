"""The .deb: unpacked and run from two network namespaces, and under systemd in a guest."""

import contextlib
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from guest_packages import fetch_packages
from harness import GUESTS, PATIENCE, Berth, eventually
from manual import ROOT, blocks_of

SERVER, CLIENT = "192.0.2.1", "192.0.2.2"


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deb")
    output_of(ROOT / "packaging/deb/build", folder)
    return next(folder.iterdir())


@pytest.fixture(scope="module")
def root(deb, tmp_path_factory):
    folder = tmp_path_factory.mktemp("root")
    output_of("dpkg-deb", "--extract", deb, folder)
    return folder


@contextlib.contextmanager
def host(*outer):
    """Namespaces in which the checkout is gone. Gives the command that enters them."""
    setup = f"mount -t tmpfs none {shlex.quote(str(ROOT))} && ip link set lo up && echo && read _"
    command = [*outer, "--net", "--mount", "sh", "-c", setup]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd="/"
    ) as keeper:
        assert keeper.stdout.readline(), "cannot make namespaces"
        yield ["nsenter", "-U", "-n", "-m", "--preserve-credentials", "-t", str(keeper.pid)]


def test_the_remote_page_from_another_host(root, small_disk, tmp_path):
    """Here the package is only unpacked, and a function stands in for systemd."""
    install, export, with_berth, with_curl = blocks_of("docs/remote.md")[:4]
    unit = (root / "lib/systemd/system/berthd.service").read_text()
    start, wait = (
        re.search(f"^{key}=(.*)", unit, re.M)[1] for key in ("ExecStart", "ExecStartPost")
    )
    stand_ins = f"""sudo() {{ case $1 in apt-get) ;; systemctl) restart ;; *) env "$@" ;; esac; }}
        restart() {{ export BERTH_STATE=/var/lib/berth; {start} >&2 & MAINPID=$! {wait}; }}\n"""
    service = Berth(root / "var/lib/berth")
    service.state.mkdir(parents=True)
    (service.state / "managed").touch()
    output_of("qemu-img", "convert", "-O", "qcow2", small_disk, tmp_path / "disk.qcow2")

    def shell(enter, script):
        script = re.sub("/(usr/bin|etc|var/lib)/berth", rf"{root}\g<0>", script)
        return subprocess.run(
            [*enter, "bash", "-eo", "pipefail", "-c", f"cd {tmp_path}; {script}"],
            env={"PATH": f"{root}/usr/bin:{os.environ['PATH']}", "BERTH_MEMORY_LIMIT": "1T"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            timeout=PATIENCE,
            check=True,
        ).stdout.decode()

    with (
        host("unshare", "--map-root-user") as server,
        host("nsenter", "-U", "--preserve-credentials", *server[-2:], "unshare") as client,
        contextlib.closing(service),
    ):
        shell(server, f"ip link add wire type veth peer wire netns {client[-1]}")
        for enter, address in (server, SERVER), (client, CLIENT):
            shell(enter, f"ip address add {address}/24 dev wire; ip link set wire up")
        token, _, pin = shell(server, stand_ins + install).split()[-3:]
        for name, value in {"SERVER": SERVER, "TOKEN": token, "PIN": pin}.items():
            export = re.sub(rf"\b{name}\b", value, export)
        assert shell(client, export + with_berth) == "/tmp/still-here\n"
        assert '"stdout": "Linux\\n"' in shell(client, export + with_curl)
        assert f'"from":"{CLIENT}","by":"laptop"' in (service.state / "changes.log").read_text()
        there_and_back = """
            berth cp disk.qcow2 web:/f; api vms/web/files?path=/f | cmp - disk.qcow2
            berth exec web -- cat <disk.qcow2 | cmp - disk.qcow2"""
        shell(client, export + with_curl.partition("\napi ")[0] + there_and_back)


def test_the_package_runs_a_container_image(root, root_tarball, tmp_path):
    program, user = root / "usr/bin/berth", Berth(tmp_path / "state")
    script = f"""cd {tmp_path}; {program} image import {root_tarball} tiny
        {program} run -v .:/src -w /src tiny -- touch made"""
    with host("unshare", "--map-root-user") as enter, contextlib.closing(user):
        output_of(*enter, "sh", "-ec", script, env=user.environment, stdin=subprocess.DEVNULL)
    assert (tmp_path / "made").exists()


def test_the_package_depends_on_the_libraries_that_are_loaded_late(deb):
    depends = output_of("dpkg-deb", "--field", deb, "Depends")
    for package in ["libcurl4", "liblzma5", "libmicrohttpd12", "libssl3"]:
        assert re.search(rf"\b{package}(t64)? \(>= ", depends), depends


def test_the_units_are_sound_and_hardened(root, tmp_path):
    for unit in (root / "lib/systemd/system").iterdir():
        (tmp_path / unit.name).write_text(unit.read_text().replace("/usr/bin", f"{root}/usr/bin"))
    assert output_of("systemd-analyze", "verify", "--man=no", *tmp_path.iterdir()) == ""
    analyze = ["systemd-analyze", "security", "--offline=true", "--threshold=25"]
    output_of(*analyze, tmp_path / "berthd.service")


def test_the_man_pages_are_well_formed_and_list_every_command_and_flag(root):
    pages = ""
    for page in (root / "usr/share/man").glob("*/*"):
        source = output_of("gzip", "-dc", page)
        assert output_of("groff", "-man", "-ww", "-z", input=source) == ""
        pages += source.replace("\\-", "-")
    for table, form in ("commands", '.SS "berth {}'), ("flags", "--{} "):
        names = re.findall(r'^    \{"([a-z -]+)"', (ROOT / f"cli/{table}.c").read_text(), re.M)
        assert names and not [
            n for n in names if form.format(n) not in re.sub(r"\[|\\fR", " ", pages)
        ]
    assert "--tls-key FILE" in pages


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("berth ima", "image"),
        ("berth image r", "rm"),
        ("berth start ", "vm"),
        ("berth logs vm --f", "--follow"),
        ("berth create new --firmware ", "bios uefi"),
        ("berth create new --kernel ", ""),
        ("berth set vm --publish ", ""),
        ("berth exec vm -- ls -", ""),
        ("berth cp file vm", "vm: vm.txt"),
    ],
)
def test_completion_in_bash(root, shared_berth, tmp_path, line, offers):
    (tmp_path / "vm.txt").touch()
    shared_berth.run("create", "vm", "--kernel", GUESTS / "echo.elf")
    script = f"""PATH={root}/usr/bin; . {root}/usr/share/bash-completion/completions/berth
        COMP_LINE=$0 COMP_POINT=${{#0}}; _berth; echo "${{COMPREPLY[*]}}" """
    told = output_of("bash", "-c", script, line, env=shared_berth.environment, cwd=tmp_path)
    assert told == offers + "\n"


@pytest.mark.skipif("BERTH_LONG_TESTS" not in os.environ, reason="takes minutes; see building.md")
def test_installing_upgrading_and_rebooting_under_systemd(
    berth, linux_guest, deb, root_tarball, tmp_path
):
    debian = linux_guest("debian")
    flags = ["--network", "none", "--share", f"{tmp_path}:/given:ro", "--on-reboot", "stop"]
    berth.boot("host", *debian.flags, "--image", debian.disk, "--memory", "2G", *flags)

    def shell(script):
        prefix = "export BERTH_STATE=/var/lib/berth DEBIAN_FRONTEND=noninteractive; cd /given; "
        return berth("exec", "host", "--", "sh", "-ec", prefix + script).strip()

    berth("wait", "host")
    fetch_packages(berth, "host", tmp_path, deb)
    for file in deb, root_tarball, GUESTS / "echo.elf":
        (tmp_path / file.name).write_bytes(Path(file).read_bytes())
    shell("apt-get install -y --no-install-recommends ./*.deb >&2; mkdir /srv/shared")
    shell("cp echo.elf /srv; truncate -s 1M /srv/disk; chown berth /srv/*")
    machine = "--kernel /srv/echo.elf --memory 64M --disk /srv/disk --share /srv/shared:/mnt"
    shell(f"berth create vm {machine}; berth start vm; echo before | berth console vm")
    shown = shell("berth show vm --json")
    assert '"landlock"' in shown and '"seccomp"' in shown
    worker = re.search(r'"pid": (\d+)', shown)[1]
    assert shell(f"stat -c %U /proc/{worker}") == "berth"
    assert shell(f"ls -l /proc/{worker}/fd | grep -c io_uring") == "1"  # the disk's; not libuv's
    assert "may not build" in shell("berth image build debian 2>&1 || true")

    shell("berth image import root.tar tiny")
    job = "berth run -m 256M -v .:/src -w /src tiny -- touch made"
    assert shell(f"cd /srv/shared; {job}; ls") == "made"

    # No NVIDIA driver was loaded when the service started. Only nvidia-uvm has no fixed number.
    shell("mknod -m 666 /dev/nvidiactl c 195 255")
    assert "may be missing" not in shell("berth doctor")
    shell("mknod -m 666 /dev/nvidia-uvm c 234 0")
    assert "device policy forbids /dev/nvidia-uvm" in shell("berth doctor")
    assert "modprobe@drm.service" in shell("systemctl show berthd -p After")
    assert "modprobe@" not in shell("systemctl --failed")

    shell("echo 'listen = 127.0.0.1' >>/etc/berth/berthd.conf; dpkg -i berth_*.deb >&2")
    assert f'"pid": {worker},' in shell("berth show vm --json")
    remote = "BERTH_TOKEN=$(berth token create t) BERTH_CA=$BERTH_STATE/certificate.pem"
    assert shell(f"env {remote} BERTH_URL=https://localhost:7443 berth ls -q") == "vm"

    berth("stop", "host", "--timeout", PATIENCE - 10)
    berth("start", "host")
    berth("wait", "host")
    eventually(lambda: shell("berth ls -q --state running || true"), PATIENCE)
    shell("echo after | berth console vm; berth wait vm --log after")
    assert "before" in shell("berth logs vm")  # a new boot would have begun a new log
    assert "refused" not in shell("journalctl -u berthd")

    shell("dpkg --purge berth >&2")
    assert '"phase": "saved"' in shell("cat $BERTH_STATE/vms/vm/vm.json")
