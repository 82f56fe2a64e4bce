"""What is no disk is refused by name, at every door through which a disk comes."""

import random
import subprocess

import pytest
from harness import GUESTS
from test_pull import no_proxies, site  # noqa: F401

BOOT = ["--kernel", GUESTS / "echo.elf", "--memory", "64M"]
NOISE = random.Random(1).randbytes(1 << 20)
VMDK = "qemu-img create -q -f vmdk"
PAGE = "\n <!DOCTYPE html><html><body>Sign in</body></html>"


def patched(path, old, new):
    assert old in (contents := path.read_bytes()) and len(old) == len(new)
    path.write_bytes(contents.replace(old, new))


def make(folder, how):
    """From bytes, or by a command that may read `noise`."""
    (folder / "noise").write_bytes(NOISE)
    if isinstance(how, bytes):
        (folder / "given").write_bytes(how)
    else:
        subprocess.run(how, shell=True, cwd=folder, check=True, capture_output=True)
    return folder / "given"


OTHERS = {
    "lzma": ("xz -F lzma <noise >given", "lzma"),
    "lz4": ("bsdtar --lz4 -cf given noise", "lz4"),
    "7z": ("bsdtar --format 7zip -cf given noise", "7z"),
    "cpio": ("echo noise | cpio -o -H newc >given", "cpio"),
    "parallels": ("qemu-img convert -O parallels noise given", "Parallels"),
    "page": (PAGE.encode("utf-8-sig").ljust(1024), "web page"),
    "wide page": (PAGE.encode("utf-16"), "web page"),
    "xml": (b'<?xml version="1.0"?><Error>AccessDenied</Error>', "XML"),
    "json": (b'{"message": "Not Found"}', "JSON"),
    "text": ("Zugriff für Sie verweigert\r\n".encode("latin-1") * 512, "text file"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS"),
    "program": ((GUESTS / "echo.elf").read_bytes(), "--kernel"),
    "cut mbr": ("truncate -s 9M given; echo , | /sbin/sfdisk given; truncate -s 4M given", "short"),
    "cut gpt": (
        "truncate -s 9M given; echo , | /sbin/sfdisk -X gpt given; truncate -s 4M given",
        "cut short",
    ),
    "unknown": (NOISE[:-3], "unknown kind"),
}


def refusals(berth, server, given):
    server.files["/disk.img"] = given.read_bytes()
    yield berth.fails("image", "import", given, "new")
    yield berth.request("PUT", "/v1/images/new", given.read_bytes()).json["detail"]
    yield berth.fails("image", "pull", f"{server.url}/disk.img", "new")
    yield berth.fails("create", "new", "--image", given, *BOOT)
    yield berth.fails("create", "new", "--disk", f"{given},readonly", *BOOT)


@pytest.mark.parametrize(("how", "named"), OTHERS.values(), ids=OTHERS)
def test_what_is_no_disk_is_named(shared_berth, site, tmp_path, how, named):  # noqa: F811
    for message in refusals(shared_berth, site, make(tmp_path, how)):
        assert named in message.partition("Berth cannot use")[2]
        assert str(shared_berth.state) not in message
    assert shared_berth("image", "ls", "-q") == shared_berth("ls", "-q") == ""


ONLY_IMPORTED = {
    "ova": ("mv noise vm.ovf; tar --format=ustar -cf given vm.ovf", "OVA"),
    "old tar": ("mv noise disk.raw; tar --format=v7 -cf given disk.raw", "tar archive"),
    "packed box": ("mv noise box.img; tar -czf given ./box.img", "gzip"),
    "parallel zstd": ("pzstd -o given noise", "zstd"),
    "zip": ("bsdtar --format zip -cf given noise", "zip"),
    "split": (f"{VMDK} -o subformat=twoGbMaxExtentFlat given 3G", "VMDK descriptor"),
    "spelling": (b'#Disk Descriptor File\nRW 8 SPARSE "a.vmdk"\n'.ljust(1024, b"\0"), "VMDK"),
}


@pytest.mark.parametrize(("how", "named"), ONLY_IMPORTED.values(), ids=ONLY_IMPORTED)
def test_what_has_to_be_imported_is_not_used_in_place(shared_berth, tmp_path, how, named):
    given = make(tmp_path, how)
    for flags in ["--image", given], ["--disk", f"{given},readonly"]:
        message = shared_berth.fails("create", "new", *flags, *BOOT)
        assert named in message.partition("Berth cannot use")[2] and " import`" in message


@pytest.mark.parametrize(
    "line", [b"parentCID=1234abcd", b'ddb.uuid.parent="00000000-0000-0000-0000-0000000000a0"']
)
def test_a_vmdk_without_its_parent_is_refused(berth, tmp_path, line):
    given = make(tmp_path, f"{VMDK} given 1M")
    end = b'ddb.toolsVersion = "2147483647"\n'
    whole = (
        b'ddb.uuid.parent="00000000-0000-0000-0000-000000000000"\nddb.uuid.parentmodification="1"'
    )
    patched(given, end + bytes(200), (end + whole).ljust(len(end) + 200, b"\0"))
    berth("image", "import", given, "whole")
    old = b"parentCID=ffffffff" if line.startswith(b"parentCID") else whole[: len(line)]
    patched(given, old, line)
    assert "differencing" in berth.fails("image", "import", given, "child")


def test_a_parent_id_of_zero_is_no_parent(berth, tmp_path):
    patched(
        given := make(tmp_path, f"{VMDK} given 1M"), b"parentCID=ffffffff", b"parentCID=00000000"
    )
    berth("create", "vm", "--image", given, *BOOT)


def test_a_piece_of_a_split_flat_vmdk_is_refused(berth, tmp_path):
    make(tmp_path, f"{VMDK} -o subformat=twoGbMaxExtentFlat disk.vmdk 3G")
    for piece in ("disk-f001.vmdk", "disk-f002.vmdk"):
        assert "split VMDK" in berth.fails("image", "import", tmp_path / piece, "new")


def test_an_exported_vm_is_sent_to_import(berth, tmp_path):
    berth("create", "a", *BOOT)
    berth("export", "a", tmp_path / "given")
    assert "`berth import`" in berth.fails("image", "import", tmp_path / "given", "new")


DISKS = {
    "blank": "truncate -s 1000000 given",
    "noise": NOISE,
    "filled": b"\xff" * 8192,
    "written by echo": b"hello\n".ljust(8192, b"\0"),
    "boot sector and kernel": NOISE[:510] + b"\x55\xaa" + NOISE[:99],
    "ext4": "/sbin/mke2fs -t ext4 given 4M",
    "fat": "mformat -C -i given -T 4096 ::",
    "mbr": "truncate -s 9M given; echo , | /sbin/sfdisk given",
    "mbr with a tar's checksum": (
        "truncate -s 9M given; printf 'label-id: 0xaf8ae989\\n,\\n' | /sbin/sfdisk given"
    ),
    "gpt": "truncate -s 9M given; echo , | /sbin/sfdisk -X gpt given",
    "iso": "xorriso -as mkisofs -o given noise",
    "vhd of a tar": "tar -cf t noise; qemu-img convert -O vpc -o subformat=fixed t given",
}


@pytest.mark.parametrize("how", DISKS.values(), ids=DISKS)
def test_real_disks_pass(shared_berth, tmp_path, how):
    shared_berth("image", "import", make(tmp_path, how), "new")
    shared_berth("image", "rm", "new")


def test_a_named_format_is_believed(berth, site, tmp_path):  # noqa: F811
    given = make(tmp_path, "tar -cf given noise")
    site.files["/disk.img"] = given.read_bytes()
    berth("image", "import", given, "a", "--format", "raw")
    berth.call("PUT", "/v1/images/b?format=raw", given.read_bytes())
    berth.call("POST", "/v1/images", {"name": "c", "url": f"{site.url}/disk.img", "format": "raw"})
    for name in "abc":
        assert (berth.state / "images" / name / "disk").read_bytes() == given.read_bytes()
        berth.boot(name, "--image", name, "--disk", f"{given},format=raw,readonly", *BOOT)
