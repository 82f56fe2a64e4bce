"""The installer and the service, through berth.exe. The tests share one guest and run in order."""

import contextlib
import functools
import hashlib
import http.server
import json
import os
import random
import shutil
import ssl
import subprocess
import threading

import harness
import pytest
from gpu_rig import CARD, GpuRig
from harness import GUESTS, eventually
from installers import installer_of
from python_project import check_pytest_runs, python_registry
from windows import LinuxBerth, ServiceBerth
from windows_host import ENGINE, FAILED, IS_WINE, InstallerError

pytestmark = pytest.mark.skipif(not ENGINE, reason="`make test-windows` runs it")
under_wine = pytest.mark.skipif(not IS_WINE, reason="it needs Linux beside it")

DATA = random.Random(8).randbytes(1 << 20)
DIGEST = hashlib.sha256(DATA).hexdigest()
SERVED = "d%C3%A4t%C3%A4.bin"
ECHO = ["--kernel", GUESTS / "echo.elf", "--memory", "64M"]


@pytest.fixture(scope="module")
def service(windows):
    berth = ServiceBerth()
    yield berth
    for name in berth("ls", "--quiet").split():
        berth("rm", "--force", name)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its path has spaces and letters outside any one code page, and is past 260 characters."""
    root = tmp_path_factory.mktemp("odd") / ("Zoë's 虚拟机 папка " * 5 + "x") / ("long" * 50)
    root.mkdir(parents=True)
    (root / "dätä.bin").write_bytes(DATA)
    return root


@contextlib.contextmanager
def serving(folder, tls=None):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def site(folder):
    with serving(folder) as port:
        yield port


@pytest.fixture(scope="module")
def debian(service, folder, site, linux_guest):
    """The running VM "vm"; the fixture runs a shell command in it or in another."""
    guest = linux_guest("debian")
    kernel = shutil.copy(guest.kernel, folder / "kérnel")
    flags = ["--kernel", kernel, "--initrd", guest.initrd, "--append", guest.append]
    flags += ["--image", guest.disk, "--share", f"{folder}:/share", "--allow-host", site]
    service.boot("vm", *flags, "--cpus", 2, "--memory", "512M")
    service("wait", "vm", "--timeout", 280)
    return lambda script, vm="vm": service("exec", vm, "--", "sh", "-ec", script).strip()


def show(service, name):
    return json.loads(service("show", "--json", name))


def programs_of(windows):
    files = [windows.programs / name for name in ("berth.exe", "berthd.exe")]
    return [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]


def test_the_last_release_is_upgraded_under_a_running_vm(service, windows, tmp_path):
    released, current = installer_of("released", tmp_path), programs_of(windows)
    windows.uninstall()
    windows.install(released)
    assert not set(programs_of(windows)) & set(current)
    service.boot("old", *ECHO)
    worker = show(service, "old")["worker"]["pid"]
    windows.install()
    assert programs_of(windows) == current
    assert show(service, "old")["worker"]["pid"] == worker
    for command in ("save", "restore", "kill", "rm"):
        service(command, "old")


def test_the_service_has_its_own_account_and_takes_no_call_without_a_token(service, windows):
    assert windows.probe("account") == r"NT SERVICE\Berth"
    assert service.call("GET", "/v1/host")["state_folder"] == "C:/ProgramData/Berth"
    for header in ("", "Bearer ", "Bearer berth_" + "0" * 64):
        assert service.request("GET", "/v1/vms", headers={"Authorization": header}).status == 401
    search = r"HKLM\System\CurrentControlSet\Control\Session Manager\Environment"
    assert r"Berth\bin" in windows.run("reg", "query", search, "/v", "PATH")


def test_the_services_own_files_cannot_be_named(service, tmp_path):
    own = "C:/ProgramData/Berth"
    for path in (f"{own}/berthd.pid", r"C:\ProgramData\x\..\Berth\berthd.pid"):
        for flag in ("--kernel", "--disk", "--image"):
            assert "service's own" in service.fails("create", "a", *ECHO, flag, path)
        assert "service's own" in service.fails("image", "import", path, "stolen")
    assert "service's own" in service.fails("create", "a", *ECHO, "--share", f"{own}:/own")


def test_an_error_shows_a_long_path_intact(service, folder):
    missing = folder / "fehlt-ß"
    result = service.run("create", "a", "--kernel", missing)
    assert missing.as_posix() in result.stderr.decode(), result


def test_debian_runs_commands_and_moves_data(service, debian, folder, site, windows):
    vm = show(service, "vm")
    assert vm["worker"]["engine"] == ENGINE
    confinement = json.loads(windows.probe("process", vm["worker"]["pid"]))
    assert confinement == {"job": 1, "admin": 0}
    assert service("exec", "vm", "--", "sha256sum", input=DATA).startswith(DIGEST)
    assert service.run("exec", "vm", "--", "sh", "-c", "exit 7").returncode == 7
    url = f"http://10.0.2.2:{site}/{SERVED}"
    assert debian(f"curl -fsS {url} | tee /run/kept | sha256sum").startswith(DIGEST)
    debian("cmp /run/kept /share/dätä.bin; mkdir /share/ü; cp /run/kept /share/ü/副本")
    assert (folder / "ü/副本").read_bytes() == DATA


def test_trees_with_odd_names_are_copied_both_ways(service, debian, tmp_path):
    (tmp_path / "hin/ü").mkdir(parents=True)
    (tmp_path / "hin/ü/虚拟 机").write_bytes(DATA)
    service("cp", tmp_path / "hin", "vm:/root/")
    debian("cmp /run/kept '/root/hin/ü/虚拟 机'")
    service("cp", "vm:/root/hin", tmp_path / "zurück")
    assert (tmp_path / "zurück/ü/虚拟 机").read_bytes() == DATA


@under_wine
def test_a_project_is_tested_in_a_container_image(service, tmp_path):
    with python_registry(tmp_path) as registry:
        check_pytest_runs(service, f"{registry.host}/library/python:3.13", tmp_path / "mein Übung")


def test_an_attached_command_outlasts_a_restart(service, debian):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with service.popen("exec", "vm", "--", "sh", "-c", "echo; cat; exit 7", **pipes) as command:
        command.stdout.readline()
        service.control("stop")
        service.control("start")
        assert (command.communicate(DATA)[0], command.returncode) == (DATA, 7)


def test_a_vm_is_saved_and_restored_across_a_restart(service, debian):
    service("save", "vm")
    service.control("stop")
    assert "sc start Berth" in service.fails("ls")
    service.control("start")
    service("restore", "vm")
    assert debian("cmp /run/kept /share/dätä.bin; sha256sum </run/kept").startswith(DIGEST)


def test_snapshots_and_forks_keep_memory_and_disk(service, debian):
    debian("echo one | tee /run/mark >/root/mark")
    service("snapshot", "take", "--live", "vm", "one")
    debian("echo two | tee /run/mark >/root/mark; sync")
    service("fork", "vm", "twin", "--snapshot", "one")
    look = "sync; echo 3 >/proc/sys/vm/drop_caches; echo $(cat /run/mark /root/mark)"
    assert (debian(look, "twin"), debian(look)) == ("one one", "two two")
    service("rm", "--force", "twin")
    service("snapshot", "restore", "vm", "one")
    service("snapshot", "rm", "vm", "one")
    assert debian(look) == "one one"


def test_a_shutdown_saves_vms_and_the_next_start_continues_them(service, debian, folder, windows):
    if not IS_WINE:
        # Sharing has added no rule, and at the next start nobody is calling to serve it for.
        assert r"NT SERVICE\Berth" not in windows.run("icacls", rf"\\?\{folder}")
        windows.run("icacls", folder.parents[1], "/grant", r"NT SERVICE\Berth:(OI)(CI)M")
    service.boot("paused", *ECHO)
    service("pause", "paused")
    before = show(service, "vm")["worker"]["pid"]
    service.control("save")
    service.control("start")
    eventually(lambda: show(service, "vm")["state"] == "running", harness.PATIENCE)
    assert show(service, "vm")["worker"]["pid"] != before
    assert debian("sha256sum </run/kept").startswith(DIGEST)
    assert show(service, "paused")["state"] == "saved"


@under_wine
def test_the_event_log_has_the_services_lines(service, windows):
    service.control("stop")
    service.control("start")
    for line in ("berthd: listening on http://127.0.0.1", "berthd: stopped"):
        eventually(lambda: line in windows.events.read_text(errors="replace"))  # noqa: B023


@under_wine
def test_a_vm_moves_from_linux_to_windows_and_back(service, busybox, tmp_path):
    with contextlib.closing(LinuxBerth(tmp_path / "state")) as linux:
        (tmp_path / "disk.img").write_bytes(bytes(8 << 20))
        linux.boot("trip", *busybox.flags, "--image", tmp_path / "disk.img", "--memory", "256M")
        linux.wait_for("trip", "busybox# ")
        linux.shell("trip", "n=0; until [ -b /dev/nvme0n1 ]; do sleep 0.1; done")
        step = "n=$((n+1)); echo $n $(head -c1 /dev/nvme0n1); echo $n >/dev/nvme0n1"
        assert linux.shell("trip", step).split() == ["1"]
        for count, (source, target) in enumerate([(linux, service), (service, linux)], 2):
            source("save", "trip")
            source("export", "trip", tmp_path / f"{count}.berth")
            source("rm", "--force", "trip")
            target("import", tmp_path / f"{count}.berth", "trip")
            target("restore", "trip")
            engines = [ENGINE] if target is service else ["soft", "kvm"]
            assert show(target, "trip")["worker"]["engine"] in engines
            assert target.shell("trip", step).split() == [str(count), str(count - 1)]


@under_wine
def test_an_image_is_pulled_over_https_from_a_trusted_server_only(
    service, windows, folder, tmp_path
):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=site"
    request += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with serving(folder, tls) as port:
        pull = ["image", "pull", f"https://127.0.0.1:{port}/{SERVED}", "pulled"]
        assert "certificate" in service.fails(*pull)
        roots = windows.programs.parent / "ssl/cert.pem"
        assert roots.read_text().count("BEGIN CERTIFICATE") > 100
        roots.write_text(roots.read_text() + certificate.read_text())
        service(*pull, "--checksum", f"sha256:{DIGEST}")
    service("image", "rm", "pulled")


@under_wine
def test_a_vulkan_compute_job_runs_on_the_hosts_driver(linux_guest, tmp_path):
    """On a daemon of the test's own, as Wine gives services no screen and so no Vulkan."""
    rig = GpuRig(tmp_path)
    rig.add_guest_files()
    with contextlib.closing(rig.serve(tmp_path / "state")) as berth:
        rig.boot(berth, "llm", linux_guest("llm"))
        lines = berth("exec", "llm", "--dir", "/gpu", "--", "./compute").splitlines()
    assert lines == [f"device: Virtio-GPU Venus ({CARD})", "correct"]


def test_a_setup_is_built_on_an_imported_base(service, debian, windows, linux_guest):
    """With a setup of its own, as that of llm downloads packages."""
    assert "berth image pull" in service.fails("image", "build", "debian")
    setups = windows.programs.parent / "share/berth/setups"
    assert "llama.cpp" in (setups / "llm").read_text()
    guest = linux_guest("debian")
    service("image", "import", guest.disk, "debian-13")
    try:
        (setups / "marked").write_bytes(b"#!/bin/sh\necho marked >/etc/mark\n")
        service("image", "build", "marked", *guest.flags, "--memory", "512M", "--network", "none")
    finally:
        (setups / "marked").unlink()
    assert service("run", "marked", "--cold", "--", "cat", "/etc/mark") == "marked\n"


@pytest.mark.skipif(IS_WINE, reason="Wine does not roll back the removal of the old version")
def test_a_failed_upgrade_brings_the_old_version_back(service, debian, windows, tmp_path):
    before = programs_of(windows), show(service, "vm")["worker"]["pid"]
    with pytest.raises(InstallerError, match=str(FAILED)):
        windows.install(installer_of("failing", tmp_path))
    eventually(lambda: service.run("ls").returncode == 0)
    assert (programs_of(windows), show(service, "vm")["worker"]["pid"]) == before
    assert "RESTART" in windows.run("sc", "qfailure", "Berth")


def test_upgrading_and_uninstalling_leave_vms_running(service, debian, windows, tmp_path):
    worker = show(service, "vm")["worker"]["pid"]
    later = installer_of("later", tmp_path)
    windows.install(later)
    assert show(service, "vm")["worker"]["pid"] == worker
    with pytest.raises(InstallerError, match=str(FAILED)):
        windows.install()
    windows.uninstall(later)
    assert not os.path.exists(windows.programs / "berthd.exe")
    assert not windows.run(
        "reg", "query", r"HKLM\System\CurrentControlSet\Services\Berth", check=False
    ).count("ImagePath")
    windows.install()
    assert show(service, "vm")["worker"]["pid"] == worker
    assert debian("sha256sum </run/kept").startswith(DIGEST)
