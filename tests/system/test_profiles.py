"""The windows and macos profiles, judged by Linux's drivers, GRUB and an installer."""

import hashlib
import http.server
import os
import re
import socket
import subprocess
import threading
import time

import pytest
from gpu_rig import unpack
from harness import BIN, CAN_OPEN_KVM, LinuxGuest, eventually, kernel_warnings
from screen import png_rows

SMC_KEY = "not Apple's key, " + "".join(map(chr, range(48, 48 + 47)))
INSTALLER = "usr/lib/debian-installer/images/12/amd64/text/debian-installer/amd64"
BLOB = hashlib.shake_128(b"seed").digest(3 << 20)
COMPLAINTS = "ACPI|pci|lpc|hpet|i8042|atkbd|psmouse|e1000|applesmc:|MSR|DMI|Call Trace"
LONG = pytest.mark.skipif(
    not os.environ.get("BERTH_LONG_TESTS"), reason="set BERTH_LONG_TESTS=1 for every installer"
)


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drivers")
    modules = {"BERTH_KERNEL_MODULES": "applesmc cpuid e1000 psmouse"}
    recipe = BIN.parent / "share/berth/recipes/busybox"
    subprocess.run([recipe, folder], env=os.environ | modules, check=True)
    return LinuxGuest(folder / "kernel", folder / "initrd", folder / "disk", "console=ttyS0 quiet")


class Exchange(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(BLOB)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server_port():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Exchange) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture(scope="module")
def windows_vm(shared_berth, guest, server_port):
    """Linux on that machine, with the HPET as its only clock and timer."""
    shared_berth.environment["TZ"] = "Asia/Kathmandu"
    shared_berth.restart_daemon()
    clocks = "clocksource=hpet nolapic_timer no-kvmclock tsc=unstable"
    flags = ["--profile", "windows", "--memory", "256M", "--allow-host", server_port]
    flags += ["--cpu-feature", "tsc-deadline=off"]
    flags += ["--publish", "7/udp", "--disk", f"{guest.disk},readonly"]
    shared_berth.boot(
        "win", *guest.flags[:-1], f"{guest.append} {clocks}", *flags, until="busybox# "
    )
    return lambda command: shared_berth.shell("win", command)


@pytest.fixture(scope="module")
def macos(shared_berth, guest, tmp_path_factory):
    key = tmp_path_factory.mktemp("smc") / "key"
    key.write_text(f"\ufeff{SMC_KEY}\r\n")
    flags = ["--profile", "macos", "--memory", "256M", "--cpus", 3, "--smc-key", key]
    flags += ["--smbios", "manufacturer=Apple-like", "--smbios", "product=Macmini-like"]
    shared_berth.boot("mac", *guest.flags, *flags, until="busybox# ")
    return lambda command: shared_berth.shell("mac", command)


def restart_from_disk(berth, name):
    berth("save", name)
    berth("restore", name)


def check_no_complaints(shell):
    assert not kernel_warnings(shell("dmesg -r"), COMPLAINTS)


def test_windows_has_only_devices_that_it_has_drivers_for(windows_vm):
    ids = windows_vm("cat /sys/bus/pci/devices/*/class").split()
    assert ids == ["0x060000", "0x010802", "0x020000", "0x060100"]
    assert "0x1af4" not in windows_vm("cat /sys/bus/pci/devices/*/vendor")
    assert "QEMU" not in windows_vm("ls /sys/bus/acpi/devices")
    assert {"HPET", "WAET"} <= set(windows_vm("ls -1 /sys/firmware/acpi/tables | cat").split())
    check_no_complaints(windows_vm)


def test_the_uuid_is_the_vms(shared_berth, windows_vm):
    told = windows_vm("cd /sys/class/dmi/id; cat product_uuid product_serial board_serial; cd")
    assert told.split() == [shared_berth.show("win")["id"]] * 3


def test_the_clock_shows_local_time(windows_vm):
    before = time.time()
    shown = int(windows_vm("cat /sys/class/rtc/rtc0/since_epoch")) - (5 * 60 + 45) * 60
    assert before - 2 <= shown <= time.time() + 2


def test_the_hpet_keeps_time_across_a_restore(shared_berth, windows_vm):
    assert windows_vm("cat /sys/devices/system/clocksource/*/current_clocksource") == "hpet\n"
    assert "hpet" in windows_vm("cat /sys/devices/system/clockevents/broadcast/current_device")
    restart_from_disk(shared_berth, "win")
    before = time.monotonic()
    ticks = "awk '$1 == \"0:\" { print $2 + $3 }' /proc/interrupts"
    first, last = map(int, windows_vm(f"{ticks}; sleep 0.5; {ticks}").split())
    assert last > first and time.monotonic() - before >= 0.5


def test_the_e1000_carries_data_both_ways_across_a_restore(shared_berth, windows_vm, server_port):
    eventually(lambda: "10.0.2.15" in windows_vm("ip address"))
    assert "e1000" in windows_vm("readlink /sys/class/net/eth0/device/driver")
    for _ in range(2):
        told = windows_vm(f"wget -qO /tmp/blob 10.0.2.2:{server_port} && md5sum /tmp/blob")
        assert told.split()[0] == hashlib.md5(BLOB).hexdigest()
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.settimeout(120)
            port = listener.getsockname()[1]
            shared_berth("set", "win", "--allow-host", server_port, "--allow-host", port)
            windows_vm(f"(nc 10.0.2.2 {port} </tmp/blob &)")
            with listener.accept()[0] as peer, peer.makefile("rb") as stream:
                assert stream.read(len(BLOB)) == BLOB
        restart_from_disk(shared_berth, "win")
    assert "Tx Unit Hang" not in windows_vm("dmesg")


def test_a_large_datagram_reaches_the_e1000_in_fragments(shared_berth, windows_vm):
    def reassembled():
        names, values = (
            line.split() for line in windows_vm("grep Ip: /proc/net/snmp").splitlines()
        )
        return int(values[names.index("ReasmOKs")])

    eventually(lambda: "10.0.2.15" in windows_vm("ip address"))
    port = shared_berth.show("win")["ports"][0]["host_port"]
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.sendto(BLOB[:9000], ("127.0.0.1", port))
        eventually(reassembled)


def read_from_keyboard(shell):
    """What the guest's console has been given, up to Ctrl-D."""
    shell("(cat /dev/tty1 >/tmp/typed; echo -n . >>/tmp/typed) & true")
    eventually(lambda: "/dev/tty1" in shell("ls -l /proc/$(pidof cat)/fd || true"))
    return lambda: eventually(lambda: (text := shell("cat /tmp/typed")).endswith("\n.") and text)


def test_every_character_is_typed_as_itself(shared_berth, windows_vm):
    printable = "".join(map(chr, range(32, 127)))
    typed = read_from_keyboard(windows_vm)
    shared_berth("keys", "win", "--literal", printable + "\r\n")
    shared_berth("keys", "win", "no<Ctrl-U>ax<backspace><shift-b><lt><tab><enter><ctrl+d>")
    assert typed() == f"{printable}\naB<\t\n."


def test_typing_goes_on_after_a_restore(shared_berth, windows_vm):
    typed = read_from_keyboard(windows_vm)
    with shared_berth.popen("keys", "win", "one<enter><wait 2>two<enter><ctrl-d>") as typing:
        eventually(lambda: "one" in windows_vm("cat /tmp/typed"))
        restart_from_disk(shared_berth, "win")
        typing.wait()
    assert typed() == "one\ntwo\n."


def test_the_mouse_moves_and_clicks(shared_berth, windows_vm):
    windows_vm("modprobe psmouse")
    listing = "grep -A5 'PS/2 Generic Mouse' /proc/bus/input/devices || true"
    event = eventually(lambda: re.search(r"event\d+", windows_vm(listing)))[0]
    windows_vm(f"exec 5</dev/input/{event}")
    shared_berth("keys", "win", "<move 100 -7><click><rightclick>")
    words = windows_vm("head -c 312 <&5 | od -An -v -td4 -w24; exec 5<&-").splitlines()
    events = [(int(w[4]) & 0xFFFF, int(w[4]) >> 16, int(w[5])) for w in map(str.split, words)]
    moves, buttons = ([event[1:] for event in events if event[0] == kind] for kind in (2, 1))
    assert moves == [(0, 64), (1, -7), (0, 36)]
    assert buttons == [(0x110, 1), (0x110, 0), (0x111, 1), (0x111, 0)]


def test_what_cannot_be_typed_or_run_is_refused(shared_berth, windows_vm):
    assert "no key <entr>" in shared_berth.fails("keys", "win", "a<entr>")
    assert "US keyboard" in shared_berth.fails("keys", "win", "é")
    assert "no agent" in shared_berth.fails("exec", "win", "--", "true")
    shared_berth("pause", "win")
    assert "is paused" in shared_berth.fails("keys", "win", "a")
    shared_berth("resume", "win")


def device_words(shell, device, offset, size):
    read = f"dd if=/dev/cpu/2/{device} bs={size} count=1 skip={offset} iflag=skip_bytes status=none"
    return [int(word, 16) for word in shell(f"modprobe {device}; {read} | od -An -tx4").split()]


def test_the_macos_cpu_is_one_that_xnu_accepts(shared_berth, macos):
    restart_from_disk(shared_berth, "mac")
    info = dict(re.findall(r"^(.+?)\s*: (.*)", macos("head -25 /proc/cpuinfo"), re.M))
    assert (info["vendor_id"], info["cpu family"], info["model"]) == ("GenuineIntel", "6", "158")
    assert {"x2apic", "avx2", "hypervisor"} <= set(info["flags"].split())
    assert "avx512f" not in info["flags"]
    assert "x2apic enabled" in macos("dmesg")
    assert device_words(macos, "msr", 0x35, 8) == [3 << 16 | 3, 0]
    assert device_words(macos, "cpuid", 0x40000000, 16)[0] == 0x40000010
    tsc_khz, bus_khz, _, _ = device_words(macos, "cpuid", 0x40000010, 16)
    assert tsc_khz == pytest.approx(float(info["cpu MHz"]) * 1000, rel=0.005)
    assert bus_khz == 1_000_000
    check_no_complaints(macos)


@pytest.mark.parametrize("engine", ["soft", "kvm"])
def test_what_xnu_does_first_works(berth, engine):
    if engine == "kvm" and not CAN_OPEN_KVM:
        pytest.skip("/dev/kvm is not accessible")
    berth.boot_guest("vm", "xnu_start", "--profile", "macos", "--cpus", 3, "--engine", engine)
    berth.wait_stopped("vm")
    assert berth.log("vm").strip() == "PASS"


def test_applesmc_reads_the_users_key(shared_berth, macos):
    macos("modprobe applesmc; cd /sys/devices/platform/applesmc.768")
    restart_from_disk(shared_berth, "mac")
    each = "echo $i >key_at_index; cat key_at_index_name"
    names = macos(f"for i in $(seq 0 $(($(cat key_count) - 1))); do {each}; done").splitlines()
    assert names == sorted(names) and names[0] == "#KEY"
    each = "echo $i >key_at_index; cat key_at_index_data"
    assert (
        macos(f"for i in {names.index('OSK0')} {names.index('OSK1')}; do {each}; done") == SMC_KEY
    )
    assert "APP0001" in macos("ls /sys/bus/acpi/devices")
    assert "not Apple" not in shared_berth("show", "mac", "--json")
    check_no_complaints(macos)


def test_settings_follow_the_profile(berth, guest, tmp_path):
    disk = ["--disk", f"{guest.disk},readonly"]
    berth("create", "mac", "--profile", "macos", *disk)
    shown = berth.show("mac")
    assert (shown["cpus"], shown["memory"], shown["disks"][0]["controller"]) == (2, 4 << 30, "sata")
    (tmp_path / "key").write_text("short")
    assert "64 bytes, not 5" in berth.fails("set", "mac", "--smc-key", tmp_path / "key")
    assert "uefi" in berth.fails("set", "mac", "--firmware", "bios")
    assert "scsi" in berth.fails("set", "mac", "--controller", "scsi")
    assert "shares" in berth.fails("set", "mac", "--share", f"{tmp_path}:/mnt")
    assert "manufacturer" in berth.fails("set", "mac", "--smbios", "vendor=a")
    berth("set", "mac", "--smbios", "product=a")
    berth("set", "mac", "--smbios", "serial=b")
    assert berth.show("mac")["smbios"] == {"product": "a", "serial": "b"}

    berth.boot("direct", *guest.flags, "--memory", "128M")
    assert berth.request("POST", "/v1/vms/direct/keys", {"text": "a"}).json["code"] == "no_keyboard"


@pytest.fixture(scope="module")
def installer_iso(tmp_path_factory):
    """Debian's network installer behind a graphical GRUB menu that only the keyboard can work."""
    root = tmp_path_factory.mktemp("iso")
    (root / "files/boot/grub").mkdir(parents=True)
    installer = unpack("bookworm", "installer", "debian-installer-12-netboot-amd64") / INSTALLER
    for name in ("linux", "initrd.gz"):
        (root / "files" / name).write_bytes((installer / name).read_bytes())
    (root / "files/boot/grub/grub.cfg").write_text("""
        insmod all_video; loadfont unicode; serial
        set gfxpayload=keep
        terminal_output serial; echo "the menu is next"; terminal_output gfxterm
        menuentry 'Power off' { halt }
        menuentry 'Install' { linux /linux chosen=menu
            initrd /initrd.gz
        }
    """)
    options = ["--locales=", "--themes=", "-o", root / "installer.iso", root / "files"]
    subprocess.run(["grub-mkrescue", *options], check=True, capture_output=True)
    return root / "installer.iso"


def await_screen(berth, *colours):
    """Until each colour fills a long run of the screen."""

    def shows():
        reply = berth.request("GET", "/v1/vms/vm/screenshot")
        rows = png_rows(reply.body) if reply.status == 200 else b""
        return all(bytes.fromhex(colour) * 200 in rows for colour in colours)

    eventually(lambda: time.sleep(0.3) or shows(), 280)


@pytest.mark.parametrize(
    "flags",
    [
        ["--profile", "windows"],
        pytest.param(["--profile", "macos"], marks=LONG),
        pytest.param(["--firmware", "uefi"], marks=LONG),
        pytest.param(["--firmware", "bios"], marks=LONG),
    ],
    ids=lambda flags: flags[1],
)
def test_an_installer_is_worked_from_the_keyboard(berth, installer_iso, flags):
    berth.boot("vm", "--disk", installer_iso, "--memory", "1G", *flags, until="the menu is next")
    berth("keys", "vm", "<down>e<down><end> typed=At-GRUB<f10>")
    await_screen(berth, "0000aa", "aaaaaa")
    berth("keys", "vm", "f<down><enter><alt-f2><wait><enter><wait>")
    report = "cat /proc/cmdline; until grep -m1 Language /var/log/syslog; do sleep 1; done"
    berth("keys", "vm", "--literal", f"({report}) >/dev/ttyS0\n")
    berth.wait_for("vm", "Language = 'fr'")
    assert "chosen=menu typed=At-GRUB" in berth.log("vm")
