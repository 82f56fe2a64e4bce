"""What becomes of a container image's layers and settings, and of the image afterwards."""

import contextlib
import gzip
import io
import json
import lzma
import os
import random
import struct
import subprocess
import tarfile
from pathlib import Path

import pytest
from containers import busybox_program
from harness import eventually
from image_layers import (
    FOLDER,
    HARD_LINK,
    IS_ROOT,
    LINK,
    RandomTree,
    awkward_layers,
    parse_listing,
    write_layer,
)
from registry import make_image, skopeo_copy, tool
from remote import configure
from seed import seed

SETTINGS = {
    "entrypoint": ["/opt/bin/echo", "entry point"],
    "command": ["default"],
    "env": ["PATH=/opt/bin", "GREETING=a b=\u00e9\n", f"LONG={'x' * 50000}"],
    "user": "app",
    "directory": "/work/not there",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("layers")


@pytest.fixture(scope="module")
def image(folder):
    """It has no shell, and nothing in /bin. What the layers do to each other is under /tree."""
    source = Path(__file__).with_name("list_tree.c")
    tool("gcc", "-D_GNU_SOURCE", "-O2", "-s", "-static", source, "-o", folder / "list_tree")
    base = [
        ("etc/passwd", {"data": b"app:x:1000:2000::/home/app:/sbin/nologin\n"}),
        ("etc/group", {"data": b"staff:x:2000:\nextra:x:3000:app\n"}),
        ("tmp", {"type": FOLDER, "mode": 0o1777}),
        ("list_tree", {"data": (folder / "list_tree").read_bytes(), "mode": 0o755}),
        ("opt/busybox", {"data": busybox_program(), "mode": 0o755}),
        *(
            (f"opt/bin/{name}", {"type": LINK, "linkname": "../busybox"})
            for name in ["cat", "echo", "env", "id", "pwd", "touch"]
        ),
    ]
    chance = random.Random(seed())
    trees = [RandomTree(chance, f"tree/{number}") for number in range(8)]
    mixed = [[entry for tree in trees for entry in tree.layer(40)] for _ in range(4)]
    layers = [base, *awkward_layers("tree/awkward"), [], *mixed]
    paths = [write_layer(folder / f"{i}.tar", entries) for i, entries in enumerate(layers)]
    long_name = [(f"tree/gnu/{'l' * 255}/cafe\u0301", {"type": LINK, "linkname": "t" * 300})]
    paths += [write_layer(folder / "gnu.tar", long_name, tarfile.GNU_FORMAT), paths[0]]
    return make_image(folder / "layout", paths, **SETTINGS)


@pytest.fixture(scope="module")
def expected(image, folder):
    flags, wrapper = ([], []) if IS_ROOT else (["--rootless"], ["unshare", "--map-root-user"])
    command = ["umoci", "unpack", *flags, "--image", image, folder / "bundle"]
    subprocess.run(command, check=True, umask=0o022)
    listing = tool(*wrapper, folder / "list_tree", folder / "bundle/rootfs/tree")
    assert b" user.x=" in listing and (b" security.capability=" in listing) == IS_ROOT
    return parse_listing(listing.decode())


@pytest.fixture(scope="module")
def berth(shared_berth, registry, image):
    """With the VM "vm", made from `app:1` at its first use."""
    registry.push(image, "library/app:1")
    registry.stand_in_for_hub(shared_berth)
    shared_berth("create", "vm", "--image", "app:1")
    shared_berth("start", "vm")
    shared_berth("wait", "vm")
    return shared_berth


def compare(listing, expected):
    found = parse_listing(listing)
    assert len(expected) > 100
    assert sorted(found) == sorted(expected)
    for path, facts in expected.items():
        # A folder that umoci has emptied for a whiteout gets the present time.
        assert found[path] | ({} if facts["time"] else {"time": None}) == facts, path


def compare_run(berth, name, expected):
    words = ["--cold", "--user", "0", "--entrypoint", "/list_tree", "--", "/tree"]
    compare(berth("run", name, *words), expected)


def assert_nothing_is_left(berth, name):
    assert name not in berth("image", "ls", "--quiet").split()
    # Windows also keeps links there to files that a running VM has open.
    eventually(lambda: not any(path.is_dir() for path in berth.state.glob("scratch/*")))


def test_a_pulled_tree_is_the_one_that_umoci_makes(berth, expected):
    compare(berth("exec", "vm", "--user", "0", "--", "/list_tree", "/tree"), expected)


def test_run_treats_the_entrypoint_and_command_as_docker_does(berth):
    assert berth("run", "app:1") == "entry point default\n"
    assert berth("run", "docker.io/library/app:1", "--", "given") == "entry point given\n"
    assert berth("run", "app:1", "--entrypoint", "echo") == "\n"
    assert berth("run", "app:1", "--entrypoint", "", "--", "pwd") == "/work/not there\n"


def test_commands_get_the_images_user_folder_and_environment(berth):
    def run(*words):
        return berth("exec", "vm", *words)

    assert run("--", "id") == "uid=1000(app) gid=2000(staff) groups=3000(extra)\n"
    assert run("--user", "root", "--", "id").startswith("uid=0 gid=0")
    assert run("--user", "77", "--", "id").startswith("uid=77 gid=0")
    assert run("--user", "app:extra", "--", "id").startswith("uid=1000(app) gid=3000(extra)")
    assert run("--", "pwd") == "/work/not there\n"
    assert run("--dir", "/tmp", "--", "pwd") == "/tmp\n"
    environment = run("--env", "MORE=1", "--", "cat", "/proc/self/environ").split("\0")[:-1]
    assert set(environment) == {*SETTINGS["env"], "HOME=/home/app", "HOSTNAME=vm", "MORE=1"}
    assert "GREETING=mine\n" in run("--env", "GREETING=mine", "--", "env")
    assert berth.run("exec", "vm", "--", "sh").returncode == 127


def test_files_are_copied_without_a_shell(berth, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/file").write_text("contents")
    berth("cp", tmp_path / "in", "vm:/tmp/in")
    assert berth("exec", "vm", "--user", "0", "--", "cat", "/tmp/in/file") == "contents"
    berth("cp", "vm:/tmp/in", tmp_path / "out")
    assert (tmp_path / "out/file").read_text() == "contents"


def test_show_tells_the_source_and_the_settings(berth, registry):
    shown = json.loads(berth("image", "show", "app:1", "--json"))
    inspect = ["skopeo", "inspect", "--tls-verify=false", f"docker://{registry.host}/library/app:1"]
    assert shown["digest"] == json.loads(tool(*inspect))["Digest"]
    assert (shown["source"], shown["container"]) == ({"reference": "app:1"}, SETTINGS)
    assert berth.call("GET", f"/v1/images/{shown['name']}") == shown


def test_a_fork_is_committed_and_keeps_tree_and_settings(berth, expected):
    berth("exec", "vm", "--", "touch", "/tmp/mark")
    berth("fork", "vm", "copy")
    berth("stop", "copy")
    berth("image", "commit", "copy", "committed")
    berth("rm", "copy")
    berth.boot("again", "--image", "committed")
    berth("wait", "again")
    assert berth("exec", "again", "--", "cat", "/tmp/mark") == ""
    assert berth("exec", "again", "--", "id", "-un") == "app\n"
    compare(berth("exec", "again", "--user", "0", "--", "/list_tree", "/tree"), expected)
    berth("rm", "--force", "again")


def test_an_export_is_imported_whole(berth, expected, tmp_path):
    berth("image", "export", "app:1", tmp_path / "app.berth")
    imported = json.loads(berth("image", "import", tmp_path / "app.berth", "back", "--json"))
    assert imported["container"] == SETTINGS
    compare_run(berth, "back", expected)
    assert "`berth image import`" in berth.fails("import", tmp_path / "app.berth", "x")

    whole = (tmp_path / "app.berth").read_bytes()
    (tmp_path / "cut").write_bytes(whole[: len(whole) // 2])
    assert "cut short" in berth.fails("image", "import", tmp_path / "cut", "cut")
    assert_nothing_is_left(berth, "cut")


def test_a_disk_is_exported_for_other_programs(berth, tmp_path):
    disk = bytes(1 << 20) + random.Random(1).randbytes(70000) + bytes((8 << 20) - 70000)
    (tmp_path / "disk").write_bytes(disk)
    berth("image", "import", tmp_path / "disk", "disk")
    for name in ("out.raw", "out.QCOW2"):
        berth("image", "export", "disk", tmp_path / name)
    assert (tmp_path / "out.raw").read_bytes() == disk
    assert (tmp_path / "out.raw").stat().st_blocks * 512 < 2 << 20
    tool("qemu-img", "compare", "-F", "qcow2", tmp_path / "disk", tmp_path / "out.QCOW2")


def test_an_archive_of_docker_is_imported_from_a_pipe(berth, image, expected, tmp_path):
    skopeo_copy(f"oci:{image}", f"docker-archive:{tmp_path}/saved.tar:app:1")
    packed = gzip.compress((tmp_path / "saved.tar").read_bytes(), 1)
    shown = json.loads(berth("image", "import", "-", "saved", "--json", input=packed))
    assert shown["container"] == SETTINGS
    compare_run(berth, "saved", expected)


def test_an_oci_archive_with_zstd_layers_is_imported(berth, image, expected, tmp_path):
    zstd = ["--dest-compress", "--dest-compress-format", "zstd"]
    skopeo_copy(f"oci:{image}", f"docker-archive:{tmp_path}/plain.tar")
    skopeo_copy(f"docker-archive:{tmp_path}/plain.tar", f"oci-archive:{tmp_path}/oci.tar", *zstd)
    assert b"tar+zstd" in (tmp_path / "oci.tar").read_bytes()
    path = (tmp_path / "oci.tar").rename(tmp_path / "caf\u00e9 1.tar")
    assert json.loads(berth("image", "import", path, "oci", "--json"))["container"] == SETTINGS
    compare_run(berth, "oci", expected)


def test_a_root_tarball_of_gnu_tar_keeps_holes_and_repeated_files(berth, root_tarball, tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.write(b"start")
        file.truncate(5 << 30)
    (tmp_path / "twice").write_text("once\n")
    os.link(tmp_path / "twice", tmp_path / "other")
    tmp_path.chmod(0o751)
    archive = tmp_path / "root.tar"
    tool("tar", "-cSf", archive, "-C", tmp_path, "--no-recursion", ".", "sparse", "twice", "twice")
    tool("tar", "-Af", archive, root_tarball)
    (tmp_path / "root.txz").write_bytes(lzma.compress(archive.read_bytes(), preset=0))
    shown = json.loads(berth("image", "import", tmp_path / "root.txz", "root", "--json"))
    assert shown["size"] > (5 + 12) << 30, "the disk has grown, to keep room for jobs"
    script = "cat twice; stat -c '%s %b' sparse; stat -c %a .; id -u; pwd"
    said = berth("run", "root", "--cold", "--", "sh", "-c", script)
    assert said.split() == ["once", str(5 << 30), "8", "751", "0", "/"]


def tar_of(members):
    with io.BytesIO() as buffer:
        with tarfile.open(fileobj=buffer, mode="w") as tar:
            for name, data in members.items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
        return buffer.getvalue()


PLAIN = tar_of({"file": random.Random(1).randbytes(300000)})
STORED = gzip.compress(PLAIN, 0)
SAVED = {"Config": "c.json", "Layers": ["l.tar"]}
CONFIGURATION = json.dumps({"rootfs": {"diff_ids": [f"sha256:{'0' * 64}"]}}).encode()


@pytest.mark.parametrize(
    ("contents", "named"),
    [
        (PLAIN, "no root file system"),
        (PLAIN[:100000], "cut short"),
        (STORED[:-4], "cut short"),
        (STORED[:200000] + b"flip" + STORED[200004:], "incorrect data check"),
        (lzma.compress(PLAIN, preset=0)[:-4], "cut short"),
        (tar_of({"manifest.json": json.dumps([SAVED] * 2).encode()}), "holds 2 images"),
        (tar_of({"manifest.json": json.dumps([SAVED]).encode()}), "lacks c.json"),
        (
            tar_of({"manifest.json": json.dumps([SAVED]).encode(), "c.json": CONFIGURATION}),
            "lacks l.tar",
        ),
        (tar_of({"manifest.json": b"[{", "repositories": b"{}"}), "no usable manifest.json"),
        (tar_of({"oci-layout": b"{}", "index.json": b'{"manifests": []}'}), "no image for linux"),
        (tar_of({"oci-layout": b"{}", "index.json": b"[" + b"[]," * 1000000}), "too many values"),
        (tar_of({"vm.ovf": b"<", "disk.vmdk": b"KDMV"}), "disk.vmdk: vmdk"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_archive_is_refused(berth, tmp_path, contents, named):
    (tmp_path / "bad").write_bytes(contents)
    assert named in berth.fails("image", "import", tmp_path / "bad", "bad").rpartition("/bad")[2]
    assert_nothing_is_left(berth, "bad")


@pytest.mark.parametrize(
    ("hostile", "named"),
    [
        ([("loop", {"type": LINK, "linkname": "loop"}), ("loop/x", {})], "loop/x: Too many levels"),
        ([("..", {"type": LINK, "linkname": "/proc"})], "..: Not a directory"),
        ([("a/x", {}), ("a/.wh...", {})], "a/.wh...: Invalid argument"),
        ([("x\x1b[2J", {"type": HARD_LINK, "linkname": "../init"})], "x[2J: No such file"),
    ],
    ids=["loop", "root", "whiteout", "hard link"],
)
def test_a_hostile_layer_reaches_nothing_of_the_host(berth, tmp_path, hostile, named):
    (tmp_path / "victim").write_text("whole")
    escapes = [
        ("out", {"type": LINK, "linkname": str(tmp_path)}),
        ("out/.wh.victim", {}),
        ("out/planted", {}),
        (f"{'../' * 20}{tmp_path}/victim", {"data": b"harmed"}),
    ]
    layer = write_layer(tmp_path / "layer.tar", escapes + hostile)
    assert f"layer 1: cannot unpack {named}" in berth.fails("image", "import", layer, "bad")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["layer.tar", "victim"]
    assert (tmp_path / "victim").read_text() == "whole"
    assert_nothing_is_left(berth, "bad")


def test_bombs_stop_at_the_limit(berth, registry, tmp_path):
    header = tarfile.TarInfo("bomb")
    header.size = 1 << 40
    # Frames of zstd, each with one block that repeats a zero 128 Ki times.
    zeros = b"\x28\xb5\x2f\xfd\x00\x38" + struct.pack("<I", 128 << 13 | 3)
    start = subprocess.check_output(["zstd"], input=header.tobuf(tarfile.GNU_FORMAT))
    (tmp_path / "bomb").write_bytes(start + zeros * (1 << 20))
    half = write_layer(tmp_path / "half.tar", [("zeros", {"data": bytes(3 << 20)})])
    halves = registry.push(make_image(tmp_path / "halves", [half, half]), "halves:1")
    with contextlib.ExitStack() as stack:
        stack.callback(registry.stand_in_for_hub, berth)
        configure(berth, container_limit="4M")
        assert "over 4 MiB" in berth.fails("image", "import", tmp_path / "bomb", "bad")
        assert "layer 2: the image holds over 4 MiB" in berth.fails("image", "pull", halves, "bad")
    assert_nothing_is_left(berth, "bad")
    assert not list(berth.state.glob("downloads/*"))
