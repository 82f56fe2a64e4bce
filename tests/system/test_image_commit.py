"""What `image commit` leaves out of an image, and what it must not harm. e2fsck is the oracle."""

import json
import random
import shutil
import struct
import subprocess

import pytest
from harness import GUESTS

BOOT = ["--kernel", GUESTS / "echo.elf", "--memory", "64M"]
SECRET = b"SECRET-42"
IDENTITY = [
    "etc/ssh/ssh_host_ed25519_key",
    "etc/ssh/ssh_host_ed25519_key.pub",
    "var/lib/dbus/machine-id",
    "var/lib/systemd/random-seed",
]
KEPT = {
    "etc/ssh/sshd_config": b"Port 22\n",
    "large": random.Random(1).randbytes(3 << 20),
    "scattered": b"".join(bytes([n]) * 4096 + bytes(4096) for n in range(1, 60)) + b"end",
    "usr/lib/systemd/system/ssh.service": b"[Unit]\n",
    "etc/systemd/system/multi-user.target.wants/other": b"other",
}
MIB = 1 << 20


def run(*command, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def debugfs(disk, *commands):
    run("/sbin/debugfs", "-wf-", disk, input="\n".join(commands).encode())


def read(disk, path):
    return run("/sbin/debugfs", "-R", f"cat {path}", disk)


def names(disk, folder):
    lines = run("/sbin/debugfs", "-R", f"ls -p {folder}", disk).decode().split()
    return {line.split("/")[5] for line in lines} - {"", ".", ".."}


def make_ext(disk, files, *options, size="40M"):
    tree = disk.with_suffix(".tree")
    tree.mkdir()
    for path, contents in files.items():
        (tree / path).parent.mkdir(parents=True, exist_ok=True)
        (tree / path).write_bytes(contents)
    kind = [] if "-t" in options else ["-t", "ext4"]
    run("/sbin/mke2fs", "-q", *kind, *options, "-d", tree, disk, size)
    return disk


def make_used(disk, *options):
    """A system with an identity, and with secrets that have been deleted."""
    secrets = dict.fromkeys([*IDENTITY, "etc/machine-id", "small"], SECRET)
    make_ext(disk, KEPT | secrets | {"gone": SECRET * 99999}, *options)
    debugfs(disk, "rm gone", "rm small")
    return disk


def assert_clean(disk):
    run("/sbin/e2fsck", "-fn", disk)
    assert {path: read(disk, path)[: len(KEPT[path])] for path in KEPT} == KEPT
    assert names(disk, "etc/ssh") == {"sshd_config"} and not names(disk, "var/lib/systemd")
    assert "machine-id" in names(disk, "etc") and not read(disk, "etc/machine-id").strip(b"\0")


@pytest.fixture
def commit(shared_berth):
    """Commits a VM made from a disk file, and returns the image's disk."""

    def make(disk, *flags, warning=None):
        before = disk.read_bytes()
        shared_berth("create", "a", "--image", disk, *(flags or BOOT))
        result = shared_berth.run("image", "commit", "a", "new", "--json")
        assert result.returncode == 0, result.stderr
        told = json.loads(result.stdout).get("warnings", [])
        assert [warning in line and line.encode() in result.stderr for line in told] == (
            [True] if warning else []
        )
        assert disk.read_bytes() == before
        return shared_berth.state / "images/new/disk"

    yield make
    shared_berth.run("rm", "--force", "a")
    shared_berth.run("image", "rm", "new")


@pytest.mark.parametrize(
    "options",
    [
        "-b 4096",
        "-b 1024 -g 1024",
        "-t ext2 -I 128",
        "-t ext3 -b 2048",
        "-O ^metadata_csum,uninit_bg,^flex_bg -g 2048",
        "-O ^64bit,metadata_csum_seed,orphan_file",
        "-O meta_bg,^resize_inode -g 512 -N 1024",
        "-O sparse_super2,^flex_bg -g 2048",
        "-O inline_data",
    ],
)
def test_identity_and_deleted_files_are_left_out(commit, tmp_path, options):
    disk = make_used(tmp_path / "disk", *options.split())
    assert SECRET in disk.read_bytes()
    image = commit(disk, warning="ssh-keygen -A" if "inline" in options else None)
    assert SECRET not in image.read_bytes()
    assert_clean(image)


def test_a_guest_that_would_not_make_host_keys_gets_a_unit(commit, tmp_path):
    image = commit(make_used(tmp_path / "disk"))
    assert b"ssh-keygen -A" in read(image, "etc/systemd/system/berth-host-keys.service")
    assert "berth-host-keys.service" in names(image, "etc/systemd/system/multi-user.target.wants")


def test_shared_attributes_and_a_large_folder_survive(commit, tmp_path):
    crowd = {f"etc/ssh/known-{n:0100}": b"" for n in range(200)}
    disk = make_ext(tmp_path / "disk", crowd | dict.fromkeys(IDENTITY, SECRET))
    debugfs(disk, f"ea_set {IDENTITY[0]} user.label {'x' * 500}")
    subprocess.run(["/sbin/e2fsck", "-fyD", disk], capture_output=True)
    assert b"Root node dump" in run("/sbin/debugfs", "-R", "htree etc/ssh", disk)
    image = commit(disk)
    run("/sbin/e2fsck", "-fn", image)
    assert len(names(image, "etc/ssh")) == 200 and SECRET not in image.read_bytes()


def test_stale_blocks_of_live_files_and_swap_files_are_left_out(commit, tmp_path):
    (swap := tmp_path / "swap").write_bytes(bytes(4096) + SECRET * 9999)
    run("/sbin/mkswap", swap)
    files = {"gone": SECRET * 99999, "log": b"", "s": swap.read_bytes()}
    disk = make_ext(tmp_path / "disk", files, "-b", "4096")
    debugfs(disk, "rm gone", "fallocate log 0 2999")
    image = commit(disk)
    run("/sbin/e2fsck", "-fn", image)
    assert SECRET not in image.read_bytes() and read(image, "s")[:4096] == swap.read_bytes()[:4096]


@pytest.mark.parametrize("journal", ["jo", "jo -c -v 2", "jo -c -v 3"])
def test_only_whole_transactions_are_replayed(commit, tmp_path, journal):
    features = "^metadata_csum,^64bit" if journal == "jo" else "metadata_csum"
    files = {name: b"old ".ljust(4096) for name in ("replayed", "revoked", "unfinished")}
    disk = make_ext(tmp_path / "disk", files, "-b", "4096", "-O", features)
    at = {name: int(run("/sbin/debugfs", "-R", f"bmap {name} 0", disk)) for name in files}
    (new := tmp_path / "new").write_bytes(bytes.fromhex("c03b3998").ljust(4096, b"n"))
    (hidden := tmp_path / "hidden").write_bytes(SECRET.ljust(4096))
    writes = [
        f"jw -b {at['replayed']} {hidden}",
        f"jw -b {at['revoked']} {hidden}",
        f"jw -b {at['replayed']} {new}",
        f"jw -r {at['revoked']} /dev/null",
        f"jw -c -b {at['unfinished']} {hidden}",
    ]
    debugfs(disk, journal, *writes, "jc")
    image = commit(disk)
    run("/sbin/e2fsck", "-fn", image)
    assert {name: read(image, name) for name in files} == files | {"replayed": new.read_bytes()}
    assert SECRET not in image.read_bytes()


def test_files_outlive_bitmaps_that_a_crash_left_behind(commit, tmp_path):
    disk = make_ext(tmp_path / "disk", KEPT, "-t", "ext2")
    block = int(run("/sbin/debugfs", "-R", "bmap large 0", disk))
    debugfs(disk, f"freeb {block} 500", "freei large", "ssv state 0")
    assert read(commit(disk), "large") == KEPT["large"]


def make_fat(disk, sectors, *options):
    run("mformat", "-C", "-i", disk, "-T", sectors, "-c", 1, *options, "::")
    for name, contents in [("odd", b"1" * 512), ("gone", SECRET * 999), ("kept", b"kept" * 999)]:
        run("mcopy", "-i", disk, "-", f"::{name}", input=contents)
    run("mdel", "-i", disk, "::gone")
    return disk


@pytest.mark.parametrize("shape", [[2048], [16384], [70000, "-F"]], ids=["12", "16", "32"])
def test_a_fat_keeps_only_its_files(commit, tmp_path, shape):
    image = commit(make_fat(tmp_path / "disk", *shape))
    assert SECRET not in image.read_bytes()
    assert run("mtype", "-i", image, "::odd") == b"1" * 512
    assert run("mtype", "-i", image, "::kept") == b"kept" * 999


def place(disk, offset, contents):
    with disk.open("r+b") as file:
        file.seek(offset)
        file.write(contents)


def cut_out(image, folder, *pieces):
    contents = image.read_bytes()
    (folder / "part").write_bytes(b"".join(contents[at : at + size] for at, size in pieces))
    return folder / "part"


@pytest.mark.parametrize(
    "table", ["label: gpt\n1M,1M\n2M,1M\n5M,40M\n", "1M,1M\n2M,1M\n3M,,E\n46M,1M\n5M,40M\n"]
)
def test_each_partition_is_cleaned(commit, tmp_path, table):
    (disk := tmp_path / "disk").write_bytes(bytes(48 * MIB))
    run("/sbin/sfdisk", disk, input=table.encode())
    (swap := tmp_path / "swap").write_bytes((bytes(4096) + SECRET * MIB)[:MIB])
    run("/sbin/mkswap", swap)
    for at, part in [
        (1, make_fat(tmp_path / "fat", 2048)),
        (2, swap),
        (5, make_used(tmp_path / "e")),
    ]:
        place(disk, at * MIB, part.read_bytes())
    image = commit(disk)
    assert SECRET not in image.read_bytes()
    assert image.read_bytes()[:MIB] == disk.read_bytes()[:MIB]
    assert_clean(cut_out(image, tmp_path, (5 * MIB, 40 * MIB)))


SEGMENT = 'segment%d {start_extent = %d extent_count = %d type = "striped" stripes = ["pv0", %d]}\n'


@pytest.mark.parametrize("other", ["", 'snapshot0 {segment1 {type = "snapshot" origin = "root"}}'])
def test_linear_logical_volumes_are_cleaned(commit, tmp_path, other):
    """The label and the metadata are a stand-in for LVM's, which needs a block device."""
    text = (
        'vg {extent_size = 2048 physical_volumes {pv0 {pe_start = 2048}} # a "comment\n'
        f"logical_volumes {{root {{{SEGMENT % (1, 0, 1, 41)}{SEGMENT % (2, 1, 39, 0)}}} {other}}}}}"
    ).encode()
    part = make_used(tmp_path / "part").read_bytes()
    (disk := tmp_path / "disk").write_bytes(bytes(MIB) + part[MIB:] + bytes(2 * MIB) + part[:MIB])
    place(
        disk,
        512,
        struct.pack("<8s12xI8s40x6Q", b"LABELONE", 32, b"LVM2 001", MIB, 0, 0, 0, 4096, 8192),
    )
    header = struct.pack("<4x16sI4Q", b" LVM2 x[5A%r0N*>", 1, 4096, 8192, 8092, len(text))
    place(disk, 4096, header.ljust(512, b"\0") + text[100:])
    place(disk, 4096 + 8092, text[:100])
    image = commit(disk, warning=other and "LVM with snapshots")
    if other:
        assert image.read_bytes() == disk.read_bytes()
    else:
        assert SECRET not in image.read_bytes()
        assert_clean(cut_out(image, tmp_path, (42 * MIB, MIB), (MIB, 39 * MIB)))


@pytest.mark.parametrize("kind", ["XFS", "btrfs"])
def test_the_free_space_of_xfs_and_btrfs_is_left_out(commit, tmp_path, kind):
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/large").write_bytes(KEPT["large"])
    (tmp_path / "list").write_text("-\n0 0\nd--755 0 0\nlarge ---644 0 0 tree/large\n$\n")
    make, check = {
        "XFS": ("mkfs.xfs -p list", "xfs_repair -n"),
        "btrfs": ("mkfs.btrfs -r tree", "btrfs check --check-data-csum"),
    }[kind]
    tools = {"cwd": tmp_path, "env": {"PATH": "/usr/bin:/bin:/usr/sbin:/sbin"}}
    run("truncate", "-s", "300M", disk := tmp_path / "disk")
    run(*make.split(), disk, **tools)
    for at in (60, 130, 299):
        place(disk, at * MIB, SECRET)
    contents = (image := commit(disk, warning=f"does not edit {kind}")).read_bytes()
    assert SECRET not in contents and KEPT["large"][-4096:] in contents
    run(*check.split(), shutil.copy(image, tmp_path / "image"), **tools)


@pytest.mark.parametrize(
    ("start", "named"),
    [(b"LUKS\xba\xbe", "encrypted"), (b"\xeb\x52\x90NTFS    ", "not know"), (None, "bigalloc")],
    ids=["encrypted", "two signatures", "rare feature"],
)
def test_what_cannot_be_cleaned_is_copied_and_named(commit, tmp_path, start, named):
    disk = make_used(tmp_path / "disk", "-O", "extent" if start else "bigalloc")
    if start:
        place(disk, 0, start.ljust(2048 if b"LUKS" in start else 512, b"\0"))
    assert commit(disk, warning=named).read_bytes() == disk.read_bytes()


@pytest.mark.parametrize(
    ("damage", "named"),
    [("ssv state 3", "found errors"), ("copy_inode large scattered", "used twice")],
)
def test_a_damaged_file_system_makes_no_image(berth, tmp_path, damage, named):
    debugfs(disk := make_used(tmp_path / "disk"), damage)
    berth("create", "a", "--image", disk, *BOOT)
    assert named in berth.fails("image", "commit", "a", "new")
    assert berth("image", "ls", "-q") == "" and not list((berth.state / "scratch").iterdir())


def test_a_hostile_file_system_gets_an_answer(berth, tmp_path):
    files = dict.fromkeys([*IDENTITY, "boot/vmlinuz-1", "boot/initrd.img-1"], SECRET)
    small = {path: contents[:30000] for path, contents in KEPT.items()}
    disk = make_ext(tmp_path / "disk", files | small, "-O", "^metadata_csum", "-N", "64", size="3M")
    debugfs(disk, "jo", "jw -b 3000,3001 -r 3002 /dev/zero", "jc")
    original, chance, outcomes = disk.read_bytes(), random.Random(2), set()
    spots = [at for at in range(1024, len(original)) if original[at] not in (0, 0xFF)]
    spots = [at for at in spots if original.count(0, at & ~63, (at | 63) + 1) > 16]
    for _ in range(60):
        damaged = bytearray(original)
        for at in chance.sample(spots, 6):
            damaged[at + chance.randrange(2)] = chance.choice([0, 1, 0x7F, 0xFF])
        disk.write_bytes(damaged)
        berth("create", "a", "--image", disk, *BOOT)
        reply = berth.request("POST", "/v1/images", {"name": "new", "vm": "a"})
        outcomes.add(reply.json.get("code"))
        berth.request("DELETE", "/v1/images/new")
        berth.call("DELETE", "/v1/vms/a")
    assert outcomes == {None, "damaged_image"}


@pytest.mark.parametrize("own", [None, "kernel", "initrd"])
def test_the_image_boots_what_packages_installed_unless_the_user_chose(berth, tmp_path, own):
    boot = {"kernel": (GUESTS / "echo.elf").read_bytes(), "initrd": b"old initrd"}
    files = {"boot/vmlinuz-6.9": boot["kernel"], "boot/initrd.img-6.9": boot["initrd"]}
    disk = make_ext(tmp_path / "disk", files)
    for name in boot:
        boot[name] += b"mine" if name == own else b""
        (tmp_path / name).write_bytes(boot[name])
    berth("create", "a", "--image", disk, "--kernel", "kernel", "--initrd", "initrd", cwd=tmp_path)

    new = {"kernel": b"new kernel", "initrd": KEPT["scattered"]}
    files |= {"boot/vmlinuz-6.10": new["kernel"], "boot/initrd.img-6.10": new["initrd"]}
    upgraded = make_ext(tmp_path / "upgraded", files | {"boot/vmlinuz-7": b"without an initrd"})
    run("qemu-io", "-c", f"write -s {upgraded} 0 40M", berth.state / "vms/a/boot.qcow2")
    berth("image", "commit", "a", "new")
    stored = {name: (berth.state / "images/new" / name).read_bytes() for name in boot}
    assert stored == (boot if own else new)


def test_a_killed_guest_leaves_nothing_in_its_journal_or_open_files(berth, busybox, tmp_path):
    """Linux writes the journal, and mounts the result."""
    disk = make_ext(tmp_path / "disk", KEPT, "-b", "4096")
    berth.boot("a", *busybox.flags, "--image", disk, "--memory", "256M", "--network", "none")
    script = """mount -t ext4 -o data=journal /dev/nvme0n1 /mnt; cd /mnt
        yes SECRET-$((6 * 7)) | head -999 | tee gone open >etc/ssh/ssh_host_rsa_key
        sync; setsid sleep 9999 <open >/dev/null 2>&1 &
        while [ "$(readlink /proc/$!/fd/0)" != /mnt/open ]; do sleep 0.1; done
        rm gone open; echo late >late; sync late"""
    berth("exec", "a", "--", "sh", "-ec", script)
    berth("kill", "a")
    overlay = (berth.state / "vms/a/boot.qcow2").read_bytes()
    assert SECRET in overlay
    berth("image", "commit", "a", "new")
    assert (berth.state / "vms/a/boot.qcow2").read_bytes() == overlay
    image = shutil.copy(berth.state / "images/new/disk", tmp_path / "image")
    assert SECRET not in image.read_bytes() and read(image, "late") == b"late\n"

    look = "mount -t ext4 /dev/nvme0n1 /mnt; cat /mnt/late; ls /mnt/etc/ssh; umount /mnt; dmesg"
    flags = [*busybox.flags, "--disk", image, "--memory", "256M", "--network", "none"]
    berth.boot("b", *flags)
    told = berth("exec", "b", "--", "sh", "-ec", look)
    assert told.startswith("late\nsshd_config\n") and "EXT4-fs error" not in told
    berth("kill", "b")
    run("/sbin/e2fsck", "-fn", image)
    assert {path: read(image, path) for path in KEPT} == KEPT


def test_user_data_is_refused_where_nothing_would_read_it(berth, tmp_path):
    (tmp_path / "data").write_text("#cloud-config\n")
    (tmp_path / "key").write_text("ssh-ed25519 AAAAC3NzaC1lZDI1NTE5\n")
    plain = make_ext(tmp_path / "plain", {"usr/bin/dpkg": b""})
    cloudy = make_ext(tmp_path / "cloudy", {"usr/bin/dpkg": b"", "usr/bin/cloud-init": b""})
    (blank := tmp_path / "blank").write_bytes(bytes(MIB))
    shutil.copy(blank, tmp_path / "installer.iso")
    berth("create", "initrd", "--image", blank, *BOOT)
    berth("image", "commit", "initrd", "initrd")
    data = ["--user-data", tmp_path / "data"]
    for image in (plain, "initrd"):
        for flags in (data, ["--ssh-key", tmp_path / "key"]):
            assert "no cloud-init" in berth.fails("create", "a", "--image", image, *flags)
    berth("create", "a", "--image", cloudy, *data)
    berth("create", "b", "--image", plain, *data, "--cloud-init", "on")
    berth("create", "c", "--image", plain, *data, "--disk", tmp_path / "installer.iso")
