"""Other programs' VMs on the way in, and OVAs on the way out."""

import gzip
import hashlib
import io
import json
import re
import shutil
import struct
import subprocess
import tarfile
import time
import uuid
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
from appliances import OVF, VBOX
from boot_disks import make_boot_sector, make_efi_disk
from disk_chains import MIB, SECTOR, qemu_img, vdi_id, write_vdi
from harness import GUESTS, eventually
from test_disk_chains import read_by
from test_pull import no_proxies, site  # noqa: F401

PARTS = ["cpus", "memory", "firmware", "mac", "rtc", "nic", "publish"]


@pytest.fixture(autouse=True)
def nothing_is_left(shared_berth):
    yield
    for name in shared_berth("ls", "-q").split():
        shared_berth("rm", "--force", name)
    assert not list((shared_berth.state / "scratch").iterdir())


def take(berth, *arguments):
    return json.loads(berth("import", *arguments, "--json"))


def tar_of(files, mode="w"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as archive:
        for name, contents in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            archive.addfile(member, io.BytesIO(contents))
    return packed.getvalue()


def files_in(folder):
    return {str(x.relative_to(folder)): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


def write_vbox(folder, disk, **fields):
    """As it was left on Windows. The first sector is only in a snapshot's disk."""
    (folder / "Snapshots").mkdir(parents=True)
    base, top, contents = folder / "base.vdi", folder / "Snapshots/{1}.vdi", disk.read_bytes()
    (folder / "raw").write_bytes(bytes(SECTOR) + contents[SECTOR:])
    qemu_img("convert", "-O", "vdi", folder / "raw", base)
    write_vdi(top, base, (folder / "raw").read_bytes(), {0: contents[:SECTOR]})
    (folder / "raw").unlink()
    registry = f"""<HardDisk uuid="{{{vdi_id(base)}}}" location="C:\\VMs\\Old\\Base.VDI">
        <HardDisk uuid="{{{vdi_id(top)}}}" location="Snapshots/{{1}}.vdi"/></HardDisk>"""
    usual = {"system": "Debian_64", "iso": "D:\\gone.iso", "port": 0, "more": ""}
    text = VBOX.format(registry=registry, boot=vdi_id(top), **usual | fields)
    (folder / "Old.vbox").write_text(text, encoding="utf-8-sig", newline="\r\n")
    return folder / "Old.vbox"


@pytest.fixture
def vbox(tmp_path):
    return write_vbox(tmp_path / "vm ü", make_boot_sector(tmp_path))


def edit(path, old, new):
    assert old in (text := path.read_text())
    path.write_text(text.replace(old, new))


def serial_text(berth, name):
    berth("start", name)
    berth.wait_stopped(name)
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|[\b ]", "", berth.log(name))


def test_a_vbox_vm_boots_with_its_own_machine(shared_berth, small_disk, tmp_path):
    shared_berth.environment["TZ"] = "Asia/Kathmandu"
    shared_berth.restart_daemon()
    (tmp_path / "vm").mkdir()
    qemu_img("create", "-f", "vdi", tmp_path / "vm/data.vdi", "3M")
    (tmp_path / "vm/cd.iso").write_bytes(b"disc".ljust(MIB, b"\0"))
    image = f'<Image uuid="{{{vdi_id(tmp_path / "vm/data.vdi")}}}"/>'  # not in its registry
    more = f'<AttachedDevice type="HardDisk" port="0">{image}</AttachedDevice>'
    vbox = write_vbox(tmp_path / "vm", small_disk, more=more, iso="cd.iso")
    edit(vbox, 'RAMSize="160"', 'RAMSize="256"')
    before = files_in(vbox.parent)

    done = shared_berth.run("import", vbox)
    assert done.stdout == b"Old-VM-2\n"
    for part in "IDE", "adapter 2", "sound", "snapshots", "shared folder /", "127.0.0.1 only":
        assert part in done.stderr.decode()
    shared_berth("start", "Old-VM-2")
    shared_berth("wait", "Old-VM-2", "--log", "busybox# ")
    vm = shared_berth.show("Old-VM-2")
    assert (vm["memory"], vm["controller"], vm["mac"]) == (256 * MIB, "sata", "08:00:27:cf:c2:bc")
    assert [(x["controller"], x["cdrom"]) for x in vm["disks"]] == [("nvme", False), ("sata", True)]
    assert [(x["host_address"], x["guest_port"]) for x in vm["ports"]] == [("127.0.0.1", 80)]
    assert vm["shares"] == []
    facts = "bus/pci/devices/0000:00:03.0/vendor block/nvme0n1/size class/dmi/id/product_uuid"
    script = f"nproc; cd /sys; cat {facts} class/rtc/rtc0/since_epoch"
    *seen, clock = shared_berth.shell("Old-VM-2", script).split()
    assert seen == ["2", "0x8086", "6144", "9ac6776d-0000-4150-bbda-5dd4352c29ef"]
    assert abs(int(clock) - (5 * 60 + 45) * 60 - time.time()) < 600
    assert files_in(vbox.parent) == before


def test_a_card_has_the_given_address_and_slot(tiny):
    script = "cd /sys/class/net/eth0; cat address; readlink -f device"
    flags = ["--mac", "08:00:27:AB:cd:01", "--nic-slot", 2, "--memory", "128M", "--cold"]
    address, device = tiny("run", "tiny", *flags, "--", "sh", "-c", script).split()
    assert address == "08:00:27:ab:cd:01" and "0000:00:02.0" in device
    for bad in "09:00:27:ab:cd:01", "08:00:27:ab:cd", "080027abcd01", "00:00:00:00:00:00":
        assert "mac must be" in tiny.fails("create", "vm", "--image", "tiny", "--mac", bad)


def test_a_vbox_folder_comes_by_every_door(shared_berth, vbox, site, tmp_path):  # noqa: F811
    edit(vbox, "C:\\VMs\\Old\\Base.VDI", "base.vdi")
    site.files |= {f"/a/{name}": data for name, data in files_in(vbox.parent).items()}
    site.files["/a/Snapshots/%7B1%7D.vdi"] = site.files["/a/Snapshots/{1}.vdi"]
    site.files["/vm.tgz"] = tar_of(files_in(tmp_path), "w:gz")
    zipped = shutil.make_archive(tmp_path.with_suffix(".out"), "zip", tmp_path)
    checksum = ["--checksum", hashlib.sha256(site.files["/vm.tgz"]).hexdigest()]
    for n, source in enumerate(
        [[zipped], [f"{site.url}/a/Old.vbox?x"], [f"{site.url}/vm.tgz", *checksum]]
    ):
        shared_berth("import", source[0], f"vm{n}", *source[1:])
    assert shared_berth.call("POST", "/v1/import?name=vm3", site.files["/vm.tgz"])["warnings"]
    for n in range(4):
        qemu_img("compare", tmp_path / "bios", shared_berth.state / f"vms/vm{n}/disk")
    assert len({shared_berth.show(f"vm{n}")["id"] for n in range(4)}) == 4
    assert (
        "tar or zip" in shared_berth.request("POST", "/v1/import", vbox.read_bytes()).json["detail"]
    )


@pytest.mark.parametrize(
    ("old", "new", "wanted"),
    [
        ("Debian_64", "Windows10_64", {"profile": "windows", "firmware": "bios"}),
        ("<CPU count", '<RTC localOrUTC="UTC"/><CPU count', {"rtc": "utc"}),
        ('<CPU count="2"/>', '<Platform><CPU count="999"/></Platform>', {"cpus": 64}),
        ('BC" type="82540EM"', 'BC" type="virtio"', {"nic": "virtio", "nic_slot": 3}),
        ('slot="0" enabled="true"', 'slot="0" enabled="false"', {"network": "none"}),
        ("InternalNetwork", "BridgedInterface", {"mac": "08:00:27:cf:c2:bc"}),
        ('type="PIIX4"', 'type="VirtioSCSI"', {"controller": "scsi"}),
    ],
)
def test_each_part_of_a_vbox_finds_its_counterpart(shared_berth, vbox, old, new, wanted):
    edit(vbox, old, new)
    assert wanted.items() <= take(shared_berth, vbox).items()


def test_no_path_leads_out_of_the_folder(shared_berth, vbox, tmp_path):
    outside = (vbox.parent / "base.vdi").rename(tmp_path / "outside.vdi")
    (vbox.parent / "link.vdi").symlink_to(outside)
    original = vbox.read_text()
    for name in outside, "../outside.vdi", "link.vdi":
        vbox.write_text(original.replace("C:\\VMs\\Old\\Base.VDI", str(name)))
        assert "--allow-backing" in shared_berth.fails("import", vbox)
    shared_berth("import", vbox, "--allow-backing", tmp_path)

    (vbox.parent / "link.vdi").unlink()
    vbox.write_text(original.replace("C:\\VMs\\Old\\Base.VDI", str(outside)))
    for files, words in (
        (files_in(vbox.parent), "did not come with it"),
        ({"a/../../x": b"1"}, "leads out"),
    ):
        assert words in shared_berth.request("POST", "/v1/import", tar_of(files)).json["detail"]


def test_an_upload_learns_nothing_about_the_hosts_files(shared_berth, tmp_path):
    (tmp_path / "secret").touch()
    (tmp_path / "link").symlink_to(tmp_path / "secret")
    for path in tmp_path / "link", tmp_path / "missing":
        packed = tar_of({"a.ovf": OVF.format(href=path).encode()})
        detail = shared_berth.request("POST", "/v1/import", packed).json["detail"]
        assert detail.endswith(f"a.ovf names the file {path}, which did not come with it")


def test_a_disk_is_not_taken_for_another_of_the_same_name(shared_berth, vbox, tmp_path):
    qemu_img("create", "-f", "vdi", tmp_path / "base.vdi", "3M")
    own = vdi_id(tmp_path / "base.vdi")
    device = f'<AttachedDevice type="HardDisk"><Image uuid="{own}"/></AttachedDevice>'
    edit(vbox, 'type="NVMe">', f'type="AHCI" Bootable="false">{device}')
    edit(vbox, 'type="PIIX4"', 'type="LsiLogic"')
    edit(vbox, "<HardDisks>", f'<HardDisks><HardDisk uuid="{own}" location="D:/base.vdi"/>')
    assert "is not the disk with the id" in shared_berth.fails("import", vbox)
    (disk,) = take(shared_berth, vbox, "--allow-backing", tmp_path)["disks"]
    assert Path(disk["file"]).stat().st_size == 3 * MIB


def test_an_archive_is_held_to_its_limits(shared_berth, ova_files):
    def refusal(packed):
        return shared_berth.request("POST", "/v1/import", packed).json["detail"]

    assert "folders inside each other" in refusal(tar_of({"a/" * 500 + "f": b""}))
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("a.ovf", "text")
    assert "rare compression" in refusal(packed.getvalue())
    shared_berth.call("POST", "/v1/import", tar_of({"shot 10:20.png": b""} | ova_files))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("<VirtualBox ", '<!DOCTYPE a [<!ENTITY b SYSTEM "base.vdi">]><VirtualBox ', "DOCTYPE"),
        ("</VirtualBox>", "", "cannot be read in line"),
        ("<Network>", "<a>" * 2000, "inside each other"),
        ('type="NVMe">', 'type="NVMe">' + "<AttachedDevice/>" * 999, "hundreds of drives"),
        ("<CPU ", '<Platform architecture="ARM"/><CPU ', "ARM"),
        ("</HardDisk>", '<Property name="CRYPT/KeyStore"/></HardDisk>', "encrypted"),
        ('guestport="80"', 'guestport="99999"', "guest_port"),
        ('type="HardDisk"', 'type="Floppy"', "no disk"),
    ],
    ids=lambda text: text[:12],
)
def test_a_bad_description_is_refused(shared_berth, vbox, old, new, words):
    edit(vbox, old, new)
    assert words in shared_berth.fails("import", vbox)


@pytest.fixture(scope="module")
def ova_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("efi")
    options = ["-O", "vmdk", "-o", "subformat=streamOptimized"]
    qemu_img("convert", *options, make_efi_disk(folder), folder / "vmdk")
    files = {
        "router.ovf": OVF.format(href="disks/root%201.vmdk.gz").encode(),
        "disks/root 1.vmdk.gz": gzip.compress((folder / "vmdk").read_bytes()),
    }
    lines = (
        f"SHA1 ({name}) = {hashlib.sha1(data).hexdigest()}\r\n" for name, data in files.items()
    )
    return files | {"router.mf": "".join(lines).encode()}


def test_another_makers_ova_boots(shared_berth, ova_files, tmp_path):
    (tmp_path / "a.ova").write_bytes(tar_of(ova_files))
    vm = take(shared_berth, tmp_path / "a.ova")
    wanted = [2, 192 * MIB, "uefi", "00:50:56:aa:bb:cc", None, "e1000", []]
    assert [vm.get(part) for part in PARTS] == wanted
    assert [Path(disk["file"]).stat().st_size for disk in vm["disks"]] == [3 << 30]
    for part in "SCSI", "USB", "VmxNet3", "boot entries", '"small"':
        assert part in " ".join(vm["warnings"])
    assert "EFIloaderpassed" in serial_text(shared_berth, "router")


@pytest.mark.parametrize("name", ["router.ovf", "disks/root 1.vmdk.gz"])
def test_a_file_that_fails_its_checksum_is_named(shared_berth, ova_files, name):
    changed = tar_of(ova_files | {name: ova_files[name] + b" "})
    detail = shared_berth.request("POST", "/v1/import", changed).json["detail"]
    assert f"{name}: its checksum is" in detail


def test_an_ovf_is_fetched_with_its_files_and_checked(shared_berth, ova_files, site):  # noqa: F811
    site.files |= {f"/{name}".replace(" ", "%20"): data for name, data in ova_files.items()}
    site.files["/router.ovf"] += b" "
    assert "its checksum is" in shared_berth.fails("import", f"{site.url}/router.ovf")
    del site.files["/router.mf"]
    assert take(shared_berth, f"{site.url}/router.ovf")["cpus"] == 2


def test_vagrant_boxes_get_a_port_for_ssh(shared_berth, ova_files, tmp_path):
    qemu_img("convert", "-O", "qcow2", make_boot_sector(tmp_path), tmp_path / "qcow2")
    boxes = {"virtualbox": ova_files, "libvirt": {"./box.img": (tmp_path / "qcow2").read_bytes()}}
    for provider, files in boxes.items():
        metadata = {
            "metadata.json": json.dumps({"provider": provider}).encode(),
            "Vagrantfile": b"",
        }
        (tmp_path / f"{provider}.box").write_bytes(tar_of(files | metadata, "w:gz"))
        assert take(shared_berth, tmp_path / f"{provider}.box")["publish"][0]["guest_port"] == 22
    assert "INT13passed" in serial_text(shared_berth, "libvirt")


def variables_that_boot(path):
    """OVMF's empty flash, with one boot entry for that file."""
    name = f"{path}\0".encode("utf-16-le")
    device = struct.pack("<BBH", 4, 4, 4 + len(name)) + name + b"\x7f\xff\4\0"
    entry = struct.pack("<IH", 1, len(device)) + "own\0".encode("utf-16-le") + device
    flash, added = Path("/usr/share/OVMF/OVMF_VARS_4M.fd").read_bytes(), b""
    for key, value in ("Boot0007\0", entry), ("BootOrder\0", b"\7\0"):
        added += struct.pack("<HBxI28xII", 0x55AA, 0x3F, 7, 2 * len(key), len(value))
        added += uuid.UUID("8be4df61-93ca-11d2-aa0d-00e098032b8c").bytes_le
        added += key.encode("utf-16-le") + value + b"\xff" * (-(2 * len(key) + len(value)) % 4)
    return flash[:100] + added + flash[100 + len(added) :]


def test_uefis_boot_entries_come_along_and_go_back(shared_berth, tmp_path):
    disk = make_efi_disk(tmp_path)
    subprocess.run(["mren", "-i", disk, "::EFI/BOOT", "::EFI/debian"], check=True)
    vbox = write_vbox(tmp_path / "vm", disk)
    edit(vbox, "<CPU ", '<Firmware type="EFI"/><CPU ')
    flash = variables_that_boot("\\EFI\\debian\\BOOTX64.EFI")
    vbox.with_suffix(".nvram").write_bytes(tar_of({"efi/nvram": flash, "tpm-emu/permall": b"1"}))
    shared_berth("import", vbox, "there")
    shared_berth("export", "there", tmp_path / "back.OVA")
    vm = take(shared_berth, tmp_path / "back.OVA", "back")
    assert "warnings" not in vm
    shared_berth("start", "back")
    eventually(lambda: re.search("EFI loader passed|Shell|No bootable", shared_berth.log("back")))
    assert "EFI loader passed" in shared_berth.log("back")


def test_an_ova_has_what_the_guest_wrote_and_other_programs_read_it(shared_berth, tmp_path):
    data = tmp_path / "data.raw"
    with data.open("wb") as file:
        file.seek(40 * MIB + 1024)
        file.write(b"end!" * 128)
    boot = make_boot_sector(tmp_path)
    flags = ["--image", boot, "--disk", data, "--memory", "64M", "--cpus", 2]
    shared_berth("create", "vm", *flags, "--rtc", "local")
    assert "INT13passed" in serial_text(shared_berth, "vm")
    shared_berth("set", "vm", "-p", "8053:53/udp")
    shared_berth("export", "vm", tmp_path / "vm.ova")

    subprocess.run(["tar", "-xf", "vm.ova"], cwd=tmp_path, check=True)
    with tarfile.open(tmp_path / "vm.ova") as archive:
        assert archive.getnames() == ["vm.ovf", "vm.mf", "vm-disk1.vmdk", "vm-disk2.vmdk"]
    subprocess.run(["sha256sum", "--strict", "-c", "vm.mf"], cwd=tmp_path, check=True)
    for file in ElementTree.parse(tmp_path / "vm.ovf").findall(".//{*}File"):
        facts = {key.rpartition("}")[2]: value for key, value in file.attrib.items()}
        assert (tmp_path / facts["href"]).stat().st_size == int(facts["size"])
    (overlay,) = (shared_berth.state / "vms/vm").glob("*.qcow2")
    # QEMU could not follow the backing file's name from Windows.
    chain = {"file.filename": str(overlay), "backing.file.filename": str(boot)}
    qemu_img("compare", f"json:{json.dumps(chain)}", tmp_path / "vm-disk1.vmdk")
    qemu_img("compare", data, tmp_path / "vm-disk2.vmdk")
    (tmp_path / "vm-disk2.vmdk").rename(tmp_path / "disk.vmdk")
    assert read_by("pyvmdk", tmp_path / "disk.vmdk") == data.read_bytes()

    before, after = shared_berth.show("vm"), take(shared_berth, tmp_path / "vm.ova", "again")
    before |= {"firmware": "bios", "nic": "virtio", "mac": after["mac"]}
    assert [after[part] for part in PARTS] == [before[part] for part in PARTS]


def test_what_an_ova_cannot_hold_is_refused(shared_berth, tmp_path):
    flags = ["--kernel", GUESTS / "echo.elf", "--image", make_boot_sector(tmp_path)]
    shared_berth.boot("vm", *flags, "--memory", "64M")
    assert "running" in shared_berth.fails("export", "vm", tmp_path / "vm.ova")
    shared_berth("kill", "vm")
    assert "kernel directly" in shared_berth.fails("export", "vm", tmp_path / "vm.ova")
    assert not list(tmp_path.glob("vm.ova*"))
