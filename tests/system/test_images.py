"""Users' disk files and the image store, as the service handles them. qemu-img is the oracle."""

import json
import os
import random
import shutil
import subprocess

import pytest
from harness import BIN, GUESTS, Berth, eventually, is_alive

BOOT = ["--kernel", GUESTS / "echo.elf", "--memory", "64M"]


def qemu_img(*arguments):
    return subprocess.check_output(["qemu-img", *map(str, arguments)])


@pytest.fixture
def disk(tmp_path):
    path = tmp_path / "disk.raw"
    path.write_bytes(random.Random(1).randbytes(1 << 20) + bytes(3 << 20))
    return path


@pytest.mark.parametrize("form", ["raw", "qcow2", "vdi", "vmdk", "vhdx"])
def test_an_imported_image_has_the_same_contents(berth, disk, tmp_path, form):
    qemu_img("convert", "-O", form, disk, tmp_path / "given")
    image = json.loads(berth("image", "import", "given", "mine", "--json", cwd=tmp_path))
    assert berth.call("GET", "/v1/images") == {"images": [image]}
    assert image["size"] == 4 << 20 and image["used"] < 2 << 20
    qemu_img("compare", disk, berth.state / "images/mine/disk")
    assert "exists" in berth.fails("image", "import", disk, "mine")


def test_a_checksum_that_would_not_be_checked_is_refused(berth, disk):
    request = {"name": "mine", "file": str(disk), "checksum": "0" * 64}
    assert berth.request("POST", "/v1/images", request).json["code"] == "invalid_field"


def test_a_vm_keeps_working_when_its_image_is_removed(berth, disk):
    berth("image", "import", disk, "mine")
    berth("create", "a", "--image", "mine", "--disk-size", "8M", *BOOT)
    berth("image", "rm", "mine")
    assert berth("image", "ls", "-q") == ""
    berth("start", "a")
    berth("kill", "a")
    overlay = berth.state / "vms/a/boot.qcow2"
    qemu_img("compare", disk, overlay)
    assert "only grow" in berth.fails("set", "a", "--disk-size", "6M")
    berth("set", "a", "--disk-size", "1G")
    assert json.loads(qemu_img("info", "--output=json", overlay))["virtual-size"] == 1 << 30
    assert "cannot be changed" in berth.fails("set", "a", "--image", disk)


def test_a_vm_does_not_start_over_an_image_file_that_changed(berth, disk):
    berth("create", "a", "--image", disk, *BOOT)
    with disk.open("r+b") as file:
        file.write(b"changed")
    reply = berth.request("POST", "/v1/vms/a/start")
    assert reply.json["code"] == "image_changed" and str(disk) in reply.json["detail"]


def test_a_written_disk_is_not_shared(berth, disk):
    berth.boot("writer", "--disk", disk, *BOOT)
    berth("create", "reader", "--disk", f"{disk},readonly", *BOOT)
    berth("create", "layered", "--image", disk, *BOOT)
    berth.restart_daemon()
    for name in ("reader", "layered"):
        assert "in use" in berth.fails("start", name)
    berth("kill", "writer")
    for name in ("reader", "layered"):
        berth("start", name)
    assert "VM layered" in berth.fails("start", "writer")


def test_a_format_is_detected_once(berth, disk, tmp_path):
    berth("create", "a", "--disk", disk, *BOOT)
    qemu_img("create", "-f", "qcow2", tmp_path / "header", "1G")
    with disk.open("r+b") as file:
        file.write((tmp_path / "header").read_bytes())
    berth("set", "a", "--disk", f"{disk},controller=scsi")
    assert berth.show("a")["disks"][0]["format"] == "raw"


def test_backing_files_are_followed_only_inside_the_allowed_folder(berth, disk, tmp_path):
    inside = tmp_path / "dis"  # a prefix of the backing file's name, but not its folder
    inside.mkdir()
    (inside / "link").symlink_to(disk)
    for backing in (disk, "../disk.raw", "link"):
        qemu_img("create", "-f", "qcow2", "-F", "raw", "-b", backing, inside / "top")
        for allowance in ([], ["--allow-backing", inside]):
            for use in (["--image", inside / "top"], ["--disk", inside / "top"]):
                assert "--allow-backing" in berth.fails("create", "a", *use, *allowance, *BOOT)
            assert "--allow-backing" in berth.fails("image", "import", inside / "top", "i")
    berth.boot("a", "--image", inside / "top", "--allow-backing", tmp_path, *BOOT)
    berth("image", "import", inside / "top", "flat", "--allow-backing", tmp_path)
    qemu_img("compare", disk, berth.state / "images/flat/disk")


def test_a_loop_of_backing_files_is_refused(berth, tmp_path):
    qemu_img("create", "-f", "qcow2", "-u", "-F", "qcow2", "-b", "./b", tmp_path / "a", "1M")
    shutil.copy(tmp_path / "a", tmp_path / "b")
    assert "loop" in berth.fails(
        "image", "import", tmp_path / "a", "i", "--allow-backing", tmp_path
    )


def test_a_stopped_vm_becomes_an_image_that_boots(berth, disk):
    berth.boot("a", "--image", disk, "--append", "kept", *BOOT)
    assert "has to be stopped" in berth.fails("image", "commit", "a", "mine")
    berth("kill", "a")
    overlay = berth.state / "vms/a/boot.qcow2"
    subprocess.run(["qemu-io", "-c", "write -P 7 2M 4k", overlay], check=True)
    assert berth.call("POST", "/v1/images", {"name": "mine", "vm": "a"})["append"] == "kept"
    qemu_img("compare", overlay, berth.state / "images/mine/disk")
    berth("rm", "a")
    berth.boot("b", "--image", "mine", "--memory", "64M", until="ready")


def test_a_script_and_packages_are_applied_inside_a_vm(berth, tmp_path):
    """Real apt, with no sources but one package in a shared folder."""
    (tmp_path / "package/DEBIAN").mkdir(parents=True)
    control = "Package: extra\nVersion: 1\nArchitecture: all\nMaintainer: -\nDescription: -\n"
    (tmp_path / "package/DEBIAN/control").write_text(control)
    (tmp_path / "package/from-package").write_text("installed\n")
    subprocess.run(["dpkg-deb", "-b", tmp_path / "package", tmp_path / "extra.deb"], check=True)
    script = """#!/bin/sh
        cat /from-package >/from-script
        mkdir -p /etc/ssh; echo key >/etc/ssh/ssh_host_rsa_key
        printf '\\0\\0\\0\\0' >>/initrd.img\n"""
    (tmp_path / "script").write_text(script, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "lists").mkdir()
    flags = ["--package", "/given/extra.deb", "--script", "script", "--network", "none"]
    shares = ["--share", ".:/given:ro", "--share", "lists:/etc/apt/sources.list.d:ro"]
    image = berth("image", "build", "debian", "mine", "--json", *flags, *shares, cwd=tmp_path)
    assert json.loads(image)["has_kernel"] and berth("ls", "-q") == ""

    def ask(request):
        return subprocess.check_output(["/sbin/debugfs", "-R", request, stored / "mine/disk"])

    stored = berth.state / "images"
    assert ask("cat /from-script") == b"installed\n"
    assert ask("cat /etc/machine-id") == b"" and b"ssh_host" not in ask("ls /etc/ssh")
    initrds = [(stored / name / "initrd").read_bytes() for name in ("debian", "mine")]
    assert initrds[0] + bytes(4) == initrds[1]


def test_a_build_that_fails_leaves_nothing(berth, tmp_path):
    (tmp_path / "script").write_text("echo no luck; (exit 3); echo carried on")
    build = ["image", "build", "busybox", "mine", "--memory", "256M", "--script", "script"]
    result = berth.run(*build, cwd=tmp_path)
    assert (
        result.returncode == 1 and b"no luck\nberth: the build ended with status 3" in result.stderr
    )
    assert (berth("image", "ls", "-q"), berth("ls", "-q")) == ("busybox\n", "")
    (tmp_path / "script").write_text("true", encoding="utf-16")
    assert "UTF-8" in berth.fails(*build, cwd=tmp_path)


@pytest.fixture
def with_recipe(tmp_path):
    """An installation of its own, whose one recipe the test writes."""
    recipe = tmp_path / "share/berth/recipes/own"
    recipe.parent.mkdir(parents=True)
    (tmp_path / "bin").mkdir()
    berth = Berth(tmp_path / "state")
    berth.start_daemon(executable=shutil.copy(BIN / "berthd", tmp_path / "bin"))

    def write(script):
        recipe.write_text(f"#!/bin/sh\n{script}\n")
        recipe.chmod(0o755)
        return berth

    yield write
    berth.close()


def test_a_recipe_reports_progress_and_makes_a_bootable_image(with_recipe):
    berth = with_recipe(f"""cd "$1"; echo one; printf 'two \\377\\n' >&2
        truncate -s 1M disk; cp '{GUESTS}/echo.elf' kernel; echo quiet >append""")
    request = {"name": "own", "recipe": "own"}
    reply = berth.request("POST", "/v1/images", request, {"Accept": "application/x-ndjson"})
    *progress, last = map(json.loads, reply.body.splitlines())
    assert [line["progress"]["message"] for line in progress] == ["one", "two \ufffd"]
    assert last["result"]["append"] == "quiet"
    berth.boot("a", "--image", "own", "--memory", "64M", until="ready")
    assert berth.request("POST", "/v1/images", request).status == 201

    with_recipe("echo the mirror is down; exit 7")
    assert "the mirror is down" in berth.fails("image", "build", "own")
    assert "choose from own" in berth.fails("image", "build", "other")
    assert berth("image", "ls", "-q") == "own\n"
    assert not os.listdir(berth.state / "scratch")


def test_a_recipe_ends_when_its_caller_leaves(with_recipe):
    berth = with_recipe("while echo $$; do sleep 0.05; done")
    request = {"name": "own", "recipe": "own"}
    with berth.stream("POST", "/v1/images", request, {"Accept": "application/x-ndjson"}) as reply:
        pid = int(json.loads(reply.readline())["progress"]["message"])
    eventually(lambda: not is_alive(pid) and not os.listdir(berth.state / "scratch"))


def test_a_built_image_boots_linux_to_a_shell(berth):
    berth("image", "build", "busybox")
    berth.boot("a", "--image", "busybox", "--memory", "256M", until="busybox# ")
    berth.shell("a", "kept=$RANDOM$RANDOM")
    before = berth.shell("a", "echo $kept")
    berth("save", "a")
    berth.restart_daemon()
    berth("restore", "a")
    assert berth.shell("a", "echo $kept") == before != "\n"
    berth("stop", "a")
