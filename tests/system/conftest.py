"""Fixtures of the system tests. BERTH_BIN names the folder with the programs under test."""

import contextlib
import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("contract", "harness")

from containers import write_busybox_root  # noqa: E402
from harness import BIN, Berth, LinuxGuest  # noqa: E402
from registry import Registry  # noqa: E402
from seed import seed  # noqa: E402
from windows_host import ENGINE  # noqa: E402


def pytest_report_header():
    seed()  # which prints it


@pytest.fixture(scope="session")
def shared_verdict(tmp_path_factory):
    """Where `auto` is a hypervisor, each new state folder would put it on trial again. That takes
    time, and a test's faults and limits would strike the trial instead of its own VM."""
    has_kvm = not ENGINE and re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text())
    if not has_kvm and ENGINE != "whp":
        return None
    with contextlib.closing(Berth(tmp_path_factory.mktemp("verdict"))) as service:
        service.start_daemon()
        service.boot_guest("first", "echo")
    verdict = service.state / "verdict.json"
    return verdict.read_bytes() if verdict.exists() else None


def serve(request, tmp_path_factory):
    service = Berth(tmp_path_factory.mktemp("state"))
    is_about_trials = request.path.name.startswith("test_trial")
    if not is_about_trials and (verdict := request.getfixturevalue("shared_verdict")):
        (service.state / "verdict.json").write_bytes(verdict)
    service.start_daemon()
    yield service
    service.close()
    shutil.rmtree(service.state)


@pytest.fixture
def berth(request, tmp_path_factory):
    """A running daemon with an empty state folder. Its VMs end with the test."""
    yield from serve(request, tmp_path_factory)


@pytest.fixture(scope="module")
def shared_berth(request, tmp_path_factory):
    """The same for a whole file, for booted guests that its tests share."""
    yield from serve(request, tmp_path_factory)


@pytest.fixture(scope="session")
def linux_guest(tmp_path_factory):
    """Gives what a recipe builds, such as linux_guest("debian"). Recipes need Linux, so elsewhere
    BERTH_TEST_GUESTS names a folder with what each has built."""
    root = tmp_path_factory.mktemp("guests")

    @functools.cache
    def build(recipe):
        folder = Path(os.environ.get("BERTH_TEST_GUESTS", root)) / recipe
        if not folder.exists():
            folder.mkdir()
            subprocess.run([BIN.parent / "share/berth/recipes" / recipe, folder], check=True)
        line = folder / "append"  # a guest with a boot loader has only its disk
        append = line.read_text().strip() if line.exists() else ""
        return LinuxGuest(folder / "kernel", folder / "initrd", folder / "disk", append)

    yield build
    shutil.rmtree(root)


@pytest.fixture(scope="session")
def busybox(linux_guest):
    """Debian's kernel with a BusyBox shell, whose prompt is "busybox# "."""
    return linux_guest("busybox")


@pytest.fixture(scope="session")
def small_disk(busybox, tmp_path_factory):
    """That guest on a raw disk that a BIOS boots."""
    folder = tmp_path_factory.mktemp("small")
    menu = f"default berth\nlabel berth\nlinux kernel\ninitrd initrd\nappend {busybox.append}\n"
    (folder / "syslinux.cfg").write_text(menu)
    for command in [
        ["mformat", "-C", "-i", "disk", "-T", "65536", "::"],
        ["mcopy", "-i", "disk", busybox.kernel, busybox.initrd, "syslinux.cfg", "::"],
        ["syslinux", "--install", "disk"],
    ]:
        subprocess.run(command, cwd=folder, check=True)
    return folder / "disk"


@pytest.fixture(scope="session")
def root_tarball(tmp_path_factory):
    """BusyBox as a container's root file system, for `image import`."""
    return write_busybox_root(tmp_path_factory.mktemp("root") / "root.tar")


@pytest.fixture(scope="session")
def echo(tmp_path_factory):
    """echo.c as a program to copy into a guest."""
    program = tmp_path_factory.mktemp("echo") / "echo"
    source = Path(__file__).with_name("echo.c")
    subprocess.run(["gcc", "-static", "-s", "-o", program, source], check=True)
    return program


@pytest.fixture(scope="module")
def tiny(shared_berth, root_tarball):
    """`shared_berth`, with that as the container image "tiny"."""
    shared_berth("image", "import", root_tarball, "tiny")
    return shared_berth


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    """An empty container registry on the loopback."""
    with contextlib.closing(Registry(tmp_path_factory.mktemp("registry"))) as server:
        yield server
    shutil.rmtree(server.folder)
