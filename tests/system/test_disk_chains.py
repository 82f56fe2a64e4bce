"""Disks of several files, and packed ones. qemu-img, libvhdi and libvmdk say what they hold."""

import os
import random
import shutil
import subprocess

import pytest
from disk_chains import (
    MIB,
    SECTOR,
    apply,
    leave_table_in_log,
    qemu_img,
    write_vdi,
    write_vhd,
    write_vhdx,
)
from harness import GUESTS
from seed import seed
from test_pull import no_proxies, site  # noqa: F401

SIZE = 8 * MIB
BOOT = ["--kernel", GUESTS / "power_off.elf", "--memory", "64M"]
READ_CHAIN = """
import importlib, sys
library, handles = importlib.import_module(sys.argv[1]), []
for path in sys.argv[2:]:
    handles.append(library.file() if sys.argv[1] == "pyvhdi" else library.handle())
    handles[-1].open(path)
    if sys.argv[1] == "pyvmdk":
        handles[-1].open_extent_data_files()
    if len(handles) > 1:
        handles[-1].set_parent(handles[-2])
sys.stdout.buffer.write(handles[-1].read(handles[-1].get_media_size()))
"""


def read_by(library, *chain):
    """Oldest first. Only Debian's own Python has the library."""
    return subprocess.check_output(["/usr/bin/python3", "-c", READ_CHAIN, library, *chain])


@pytest.fixture
def dice(request):
    return random.Random(f"{seed()} {request.node.name}")


@pytest.fixture
def source(tmp_path, dice):
    (tmp_path / "source.raw").write_bytes(
        dice.randbytes(3 * MIB).ljust(SIZE - MIB, b"\0") + b"e" * MIB
    )
    return tmp_path / "source.raw"


@pytest.fixture
def imported(shared_berth):
    """Gives the bytes of the image that `image import`, or another verb, makes."""

    def take(given, *flags, verb="import"):
        shared_berth("image", verb, given, "new", *flags)
        contents = (shared_berth.state / "images/new/disk").read_bytes()
        assert sorted(os.listdir(shared_berth.state / "images/new")) == ["disk", "image.json"]
        shared_berth("image", "rm", "new")
        return contents

    return take


def random_changes(dice, zeroed_block):
    """Runs end on a byte of the bitmap, as libvhdi reads a VHD's to there in any case."""
    changes = {}
    for _ in range(12):
        end = dice.randrange(40, SIZE // SECTOR, 8)
        changes |= {n: dice.randbytes(SECTOR) for n in range(end - dice.randrange(1, 40), end)}
    return changes | {zeroed_block * 2048 + n: bytes(SECTOR) for n in range(2048)}


def in_place(berth, path, *flags):
    """What a VM on top of the file sees, by way of a copy of its disk."""
    berth("create", "vm", "--image", path, *flags, *BOOT)
    berth("image", "commit", "vm", "seen")
    contents = (berth.state / "images/seen/disk").read_bytes()
    berth("image", "rm", "seen")
    berth("rm", "vm")
    return contents


CHAINS = {
    "vdi": (["vdi"], write_vdi),
    "vhd": (["vpc", "-o", "force_size=on"], write_vhd),
    "vhdx": (["vhdx", "-o", "block_size=1M"], write_vhdx),
}


@pytest.mark.parametrize("kind", CHAINS)
def test_a_differencing_chain_is_found_by_its_ids(shared_berth, imported, source, dice, kind):
    (options, write), folder = CHAINS[kind], source.parent
    (folder / "Snapshots").mkdir()
    chain = [folder / f"base ü.{kind.upper()}", *(folder / f"Snapshots/{n}.{kind}" for n in (1, 2))]
    qemu_img("convert", "-O", *options, source, chain[0])
    wanted = source.read_bytes()
    for n in 1, 2:
        changes = random_changes(dice, n)
        write(chain[n], chain[n - 1], wanted, changes)
        wanted = apply(wanted, changes)
    if kind == "vhd":
        assert read_by("pyvhdi", *chain) == wanted
    if kind == "vhdx":  # libvhdi takes a block that is marked as zeros from the parent
        assert read_by("pyvhdi", *chain)[3 * MIB :] == wanted[3 * MIB :]
    assert imported(chain[2], "--allow-backing", folder) == wanted
    assert in_place(shared_berth, chain[2], "--allow-backing", folder) == wanted

    for flags in [], ["--allow-backing", folder / "Snapshots"]:
        assert "--allow-backing" in shared_berth.fails("image", "import", chain[2], "x", *flags)
    shutil.copy(chain[0], folder / f"backup.{kind}")
    refusal = shared_berth.fails("image", "import", chain[2], "x", "--allow-backing", folder)
    assert "have the same id" in refusal


def write_with_qemu(path, dice):
    starts = [dice.randrange(SIZE // SECTOR - 300) * SECTOR for _ in range(12)]
    commands = [
        f"write -P {n + 1} {at} {dice.randrange(1, 300) * SECTOR}" for n, at in enumerate(starts)
    ]
    commands += [f"write -z {MIB + 6144} {MIB}"]
    subprocess.run(
        ["qemu-io", *(f"-c{x}" for x in commands), path], check=True, capture_output=True
    )
    qemu_img("convert", path, path.with_name("wanted"))
    return path.with_name("wanted").read_bytes()


@pytest.mark.parametrize("base", ["monolithicFlat", "twoGbMaxExtentSparse", "monolithicSparse"])
@pytest.mark.parametrize("top", ["twoGbMaxExtentSparse", "monolithicSparse,zeroed_grain=on"])
def test_a_vmdk_chain_is_found_by_its_names(shared_berth, imported, source, dice, base, top):
    parent, child = source.with_name("my base.vmdk"), source.with_name("top.vmdk")
    qemu_img("convert", "-O", "vmdk", "-o", f"subformat={base}", source, parent)
    qemu_img("create", "-f", "vmdk", "-o", f"subformat={top}", "-b", parent, "-F", "vmdk", child)
    wanted = write_with_qemu(child, dice)
    moved = source.parent.with_name(f"{source.parent.name} moved")
    source.parent.rename(moved)
    assert imported(moved / child.name, "--allow-backing", moved) == wanted
    assert "--allow-backing" in shared_berth.fails("image", "import", moved / child.name, "x")
    write_with_qemu(moved / parent.name, dice)
    refusal = shared_berth.fails(
        "image", "import", moved / child.name, "x", "--allow-backing", moved
    )
    assert "has changed since" in refusal


@pytest.mark.parametrize("layout", ["twoGbMaxExtentFlat", "twoGbMaxExtentSparse"])
def test_a_write_across_two_extents_arrives(shared_berth, tmp_path, layout):
    disk = tmp_path / "disk.vmdk"
    qemu_img("create", "-f", "vmdk", "-o", f"subformat={layout}", disk, "4100M")
    subprocess.run(["qemu-io", "-cwrite -P7 2046M 3M", "-cwrite -P8 4099M 1M", disk], check=True)
    assert "berth image import" in shared_berth.fails("create", "x", "--image", disk, *BOOT)
    shared_berth("image", "import", disk, layout, "--allow-backing", tmp_path)
    qemu_img("compare", disk, shared_berth.state / "images" / layout / "disk")
    if "Sparse" in layout:
        disk.write_text(disk.read_text().replace("s002", "s001"))
        assert "twice" in shared_berth.fails(
            "image", "import", disk, "x", "--allow-backing", tmp_path
        )


DESCRIPTOR = """# Disk DescriptorFile
version=1
CID=12345678
parentCID=ffffffff
createType="monolithicFlat"

# Extent description
RW 8 FLAT "{}" 2048
RW 2048 ZERO
RDONLY 16 VMFS "source.raw"
"""


def test_a_descriptor_joins_parts_of_files_in_its_allowed_folder(shared_berth, imported, source):
    data, disk = source.read_bytes(), source.with_name("disk.vmdk")
    wanted = data[MIB : MIB + 4096] + bytes(MIB) + data[:8192]
    for name in "source.raw", "SOURCE.RAW", "C:\\VMs\\old\\source.raw":
        disk.write_text(DESCRIPTOR.format(name), encoding="utf-8-sig", newline="\r\n")
        assert imported(disk, "--allow-backing", source.parent) == wanted
    inner = source.parent / "inner"
    inner.mkdir()
    (inner / "link").symlink_to(source)
    for name in source, "../source.raw", "link":
        (inner / "disk.vmdk").write_text(DESCRIPTOR.format(name))
        command = "image", "import", inner / "disk.vmdk", "x", "--allow-backing", inner
        assert "--allow-backing" in shared_berth.fails(*command)
    os.truncate(source, MIB)
    assert "cut short" in shared_berth.fails(
        "image", "import", disk, "x", "--allow-backing", source.parent
    )


@pytest.mark.parametrize("cluster", ["16K", "128K"])
def test_extended_l2_entries_are_read(shared_berth, imported, source, dice, cluster):
    base, top = source.with_name("base.qcow2"), source.with_name("top.qcow2")
    options = f"extended_l2=on,cluster_size={cluster}"
    qemu_img("convert", "-c", "-O", "qcow2", "-o", options, source, base)
    qemu_img("create", "-f", "qcow2", "-o", options, "-b", base, "-F", "qcow2", top)
    wanted, flags = write_with_qemu(top, dice), ["--allow-backing", source.parent]
    assert imported(top, *flags) == in_place(shared_berth, top, *flags) == wanted
    assert "readonly" in shared_berth.fails("create", "x", "--disk", base, *BOOT)


@pytest.mark.parametrize("start", [0, MIB - 8192])
def test_the_log_of_a_vhdx_is_replayed_without_a_write(shared_berth, imported, source, start):
    disk = source.with_name("disk.vhdx")
    qemu_img("convert", "-O", "vhdx", "-o", "block_size=1M", source, disk)
    leave_table_in_log(disk, start)
    before = disk.read_bytes()
    assert imported(disk) == in_place(shared_berth, disk) == source.read_bytes()
    assert disk.read_bytes() == before
    qemu_img("check", "-r", "all", disk)
    qemu_img("compare", source, disk)


PACKINGS = {
    "xz": "xz -0 <source.raw >given",
    "gzip": "qemu-img convert -O qcow2 source.raw d; gzip -1 <d >given",
    "zstd": "pzstd -o given source.raw",
    "zip": "mv source.raw 'dïsk 1.IMG'; echo >README; bsdtar --format zip -cf given README *.IMG",
    "sparse tar": "mv source.raw d.raw; fallocate -d d.raw; tar -SI 'gzip -1' -cf given d.raw",
    "folder": "mkdir d; qemu-img convert -O vdi source.raw d/a.vdi; tar -I zstd -cf given d",
    "split in a zip": (
        "mkdir d; qemu-img convert -O vmdk -o subformat=twoGbMaxExtentFlat source.raw d/a.vmdk;"
        "bsdtar --format zip -cf given d"
    ),
}


@pytest.mark.parametrize("how", PACKINGS.values(), ids=PACKINGS)
def test_a_packed_disk_comes_in_by_every_door(shared_berth, imported, site, source, how):  # noqa: F811
    wanted, given = source.read_bytes(), source.with_name("given")
    environment = os.environ | {"LC_ALL": "C.UTF-8"}
    subprocess.run(how, shell=True, cwd=source.parent, env=environment, check=True)
    site.files["/disk"] = packed = given.read_bytes()
    assert imported(given) == imported(f"{site.url}/disk", verb="pull") == wanted
    shared_berth.call("PUT", "/v1/images/sent", packed)
    assert (shared_berth.state / "images/sent/disk").read_bytes() == wanted
    shared_berth("image", "rm", "sent")
    for damaged in packed[: 2 * MIB], packed[: 2 * MIB] + bytes(100) + packed[2 * MIB + 100 :]:
        given.write_bytes(damaged)
        refusal = shared_berth.fails("image", "import", given, "x")
        assert "cannot be decompressed" in refusal or "damaged" in refusal
        assert str(shared_berth.state) not in refusal
