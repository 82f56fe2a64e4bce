"""Valid inputs for each fuzzer to start from. Each function yields those of the target so named."""

import io
import os
import random
import re
import struct
import subprocess
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from ipaddress import ip_address
from pathlib import Path
from struct import pack

from tests.system import disk_chains
from tests.system.appliances import OVF, VBOX

GUESTS = Path(__file__).parents[2] / "out/guests"
PC, NVME, SATA, E1000, SCSI, NET, RNG, BALLOON, VSOCK, FS, GPU, VGA = (
    bytes([n]) for n in range(12)
)
WAIT, SETTLE, ALL_FEATURES = b"\5\x19", b"\6", bytes(4)


def cpu() -> Iterator[bytes]:
    """Pieces of real programs, and each opcode of each map."""
    dice = random.Random(1)
    programs = [(GUESTS / f"{name}.elf").read_bytes()[0x1000:0x3000] for name in ("modes", "smp")]
    for _ in range(100):
        yield dice.randbytes(5) + dice.choice(programs)[dice.randrange(0x1000) :][:64]
    vex = [bytes([0xC4, 0xE0 | map, 0x79]) for map in (1, 2, 3)]
    evex = [bytes([0x62, 0xF0 | map, 0x7D, 0x48]) for map in (1, 2, 3, 5, 6)]
    for lead in [b"", b"", b"\x0f", b"\x0f", b"\x0f\x38", b"\x66\x0f\x3a", *vex, *evex]:
        for opcode in range(256):
            yield dice.randbytes(5) + lead + bytes([opcode]) + dice.randbytes(6)


def changes(dice: random.Random) -> bytes:
    return dice.randbytes(2) + b"\7\0\0\1" + dice.randbytes(1)


def state() -> Iterator[bytes]:
    dice = random.Random(1)
    yield from (changes(dice) for _ in range(60))


def ip_frame(protocol: int, source: str, to: str, rest: bytes) -> bytes:
    """The fuzzer fills in the checksums."""
    addresses = ip_address(source).packed + ip_address(to).packed
    if ":" in to:
        ip = pack(">HIHBB", 0x86DD, 6 << 28, len(rest), protocol, 255)
    else:
        ip = pack(">HHHIBBH", 0x800, 0x4500, 20 + len(rest), 0, 64, protocol, 0)
    return b"\2" * 12 + ip + addresses + rest


def fragments(frame: bytes) -> list[bytes]:
    """Cuts a frame of ip_frame() in two, after 16 bytes."""
    head = 34 if frame[12] == 8 else 54
    parts = []
    for offset, more, data in (0, 1, frame[head : head + 16]), (16, 0, frame[head + 16 :]):
        if head == 34:
            fields = pack(">HHH", 20 + len(data), 7, more << 13 | offset // 8)
            parts.append(frame[:16] + fields + frame[22:head] + data)
        else:
            fields, header = (
                pack(">HB", 8 + len(data), 44),
                pack(">BxHI", frame[20], offset | more, 7),
            )
            parts.append(frame[:18] + fields + frame[21:head] + header + data)
    return parts


def network() -> Iterator[bytes]:
    """Connections, name queries and members' traffic, each with a restore and new rules."""
    guest, link, answer, rules, restore, server = (bytes([n]) for n in range(6))

    def step(kind: bytes, data: bytes = b"") -> bytes:
        return kind + pack("<H", len(data)) + data

    def tcp(source: str, to: str, port: int, data: bytes) -> list[bytes]:
        return [
            ip_frame(6, source, to, pack(">HHIIBBHI", 999, port, at, 1, 0x50, flags, 999, 0) + part)
            for at, flags, part in [(0, 2, b""), (1, 16, data), (1 + len(data), 17, b"")]
        ]

    def udp(source: str, to: str, port: int, data: bytes) -> list[bytes]:
        return [ip_frame(17, source, to, pack(">4H", 999, port, 8 + len(data), 0) + data)]

    def query(name: bytes, kind: int) -> bytes:
        return pack(">6H", 1, 0x100, 1, 0, 0, 1) + name + pack(">BHHBHH6x", 0, kind, 1, 0, 41, 1232)

    arp = b"\2" * 12 + pack(
        ">3HBBH6s4B6x4B", 0x806, 1, 0x800, 6, 4, 1, b"\2" * 6, 10, 0, 2, 15, 10, 0, 2, 2
    )
    own, peer = "fd62:6572:ac9::2", "fd62:6572:ac9::3"
    solicitation = ip_frame(58, own, "ff02::1:ff00:3", b"\x87" + bytes(7) + ip_address(peer).packed)
    text = query(b"\1a\4test", 16)
    talks = [[solicitation], udp("0.0.0.0", "255.255.255.255", 67, b"\1" + bytes(300))]
    for source, gateway in ("10.0.2.15", "10.0.2."), ("fd00::15", "fd00::"):
        talks += [tcp(source, gateway + "2", 7000, b"data"), udp(source, gateway + "2", 7000, b"x")]
        talks.append([ip_frame(1, source, gateway + "2", b"\x08" + bytes(15))])
        talks.append(fragments(udp(source, gateway + "3", 53, text)[0]))
        for asked in text, query(b"\1a\4test", 1), query(b"\4peer", 28):
            talks.append(udp(source, gateway + "3", 53, asked))
            talks.append(tcp(source, gateway + "3", 53, pack(">H", len(asked)) + asked))
    talks += [tcp(source, "10.201.0.3", 80, b"data") for source in ("10.0.2.15", "10.201.0.2")]
    talks += [tcp(own, peer, 80, b"data"), tcp("10.0.2.15", "192.0.2.1", 80, b"data")]
    talks.append([ip_frame(58, "fd00::15", "2001:db8::1", b"\x80" + bytes(15))])
    heard = [*tcp("10.201.0.3", "10.201.0.2", 80, bytes(3000)), *tcp(peer, own, 80, b"data")]
    records = pack(">HHHIH4B", 0xC00C, 1, 1, 5, 4, 192, 0, 2, 1) * 100
    reply = step(answer, pack(">6H", 1, 0x8180, 1, 100, 0, 0) + text[12:-11] + records)
    for frames in talks:
        steps = reply + b"".join(step(guest, frame) for frame in [arp, *frames])
        yield steps + step(server, b"\0") + step(restore) + steps + step(link, b"".join(heard))
        yield (
            step(rules, b"*.test:80 10.0.0.0/8 [::1-::5]:1-2,3") + steps + step(restore, b"\0" * 8)
        )


def post(queue: int, message: bytes, room: int = 0) -> bytes:
    return pack("<BBHH", 3, queue, room, len(message)) + message


def write(window: int, offset: int, value: int, size: int = 1) -> bytes:
    head = pack("<BBH", 0, window << 2 | size.bit_length() - 1, offset)
    return head + value.to_bytes(size, "little")


def read(window: int, offset: int) -> bytes:
    return pack("<BBH", 1, window << 2, offset)


def poke(address: int, data: bytes) -> bytes:
    return b"\2" + address.to_bytes(3, "little") + bytes([len(data)]) + data


def frames() -> Iterator[bytes]:
    query = pack(">6H", 1, 0x100, 1, 0, 0, 0) + b"\1a\4test\0\0\1\0\1"
    udp = pack(">4H", 9, 53, 8 + len(query), 0) + query
    tcp = pack(">HHIIBBHHH", 9, 80, 1, 0, 0x60, 2, 999, 0, 0) + b"\2\4\5\xb4"
    ethernet = b"\2" + bytes(11)
    for protocol, payload in (17, udp), (6, tcp):
        ip = pack(">HHHHBBH", 0x4500, 20 + len(payload), 0, 0, 64, protocol, 0)
        yield ethernet + b"\x08\0" + ip + bytes([10, 0, 2, 15, 10, 0, 2, 3]) + payload
        ip = pack(">IHBB", 6 << 28, len(payload), protocol, 64) + b"\x20" + bytes(31)
        yield ethernet + b"\x86\xdd" + ip + payload
    yield ethernet + b"\x08\6" + bytes(28)


def pc_scripts() -> Iterator[bytes]:
    yield write(4, 0, 0xF4) + post(0, b"a<ctrl-del><move 9 9><click><wait>") + read(4, 0) * 9 + WAIT
    yield write(4, 4, 0xD4) + write(4, 0, 0xF4) + post(0, b"<click>") + read(4, 0) * 3
    for command in range(0x10, 0x14):
        name = b"".join(write(6, 0, letter) for letter in b"NATi\2ab")
        yield write(6, 4, command) + name + read(6, 0) * 2
    yield write(12, 0x100, 0x2C4E, 8) + write(12, 0x108, 9999, 8) + write(12, 0x10, 1) + WAIT
    yield write(3, 3, 0x34) + write(3, 0, 0) + write(3, 0, 9) + WAIT + read(3, 0)
    yield write(5, 0, 11) + write(5, 1, 0x72) + WAIT + write(5, 0, 12) + read(5, 1)
    yield write(7, 1, 15) + post(1, b"text") + read(7, 0) + write(7, 0, 65) + WAIT
    yield write(11, 0, 0x10) + write(11, 0x10, 0x8030, 4) + post(2, b"", 32) + post(3, b"", 0x30)
    yield write(10, 0, 0x8000F860, 4) + write(10, 4, 10)
    yield b"".join(write(15, 0, byte) for byte in b"\x10\x55\x20\xd0\xe8\1\7\7\xd0\xff")
    screen = poke(0x2000, pack(">Q4sIIII", 0x3000, b"42RX", 0, 8, 8, 0))
    for key in range(0x20, 0x30):
        for direction in 0x0A, 0x18:
            transfer = poke(0x1000, pack(">HHIQ", key, direction, 28, 0x2000))
            yield screen + transfer + write(8, 8, 0x100000, 4) + WAIT


def gpu_script() -> bytes:
    commands = [
        (0x100,), (0x108, 0, 0), (0x109, 4, 0), (0x101, 1, 2, 8, 8),
        (0x106, 1, 1, 0x50000, 0, 256, 0),
        (0x103, 0, 0, 8, 8, 0, 1), (0x105, 0, 0, 8, 8, 0, 0, 1, 0), (0x104, 0, 0, 8, 8, 1, 0),
        (0x200, 0, 4, *[0] * 16), (0x10C, 2, 2, 1, 0, 7, 0, 4096, 0), (0x208, 2, 0, 0, 0),
        (0x207, 4, 0, 1), (0x10C, 3, 1, 0, 1, 0, 0, 256, 0, 0x50000, 0, 256, 0),
        (0x10D, 0, 0, 2, 2, 0, 3, 2, 2, 2, 0, 8, *[0] * 7),
    ]  # fmt: skip
    return b"".join(
        post(0, pack(f"<IIQII{len(body)}I", kind, 3 * (kind == 0x207), 1, 1, 0, *body), 512) + WAIT
        for kind, *body in commands
    )


def device_scripts() -> Iterator[bytes]:
    yield from (PC + script for script in pc_scripts())
    for opcode in [*range(13), 0x7C]:
        command = pack("<BxHI32x3I12x", opcode, 1, 1, 1, 1, 0)
        yield from (NVME + post(queue, command + bytes(16), 1) for queue in (0, 1))
    for opcode in b"\x06\x25\x2f\x35\x60\x61\xc8\xea\xec\xef":
        fis = pack("<HBBIII4x", 0x8027, opcode, 1, 0x40000000, 0, 1) + bytes(24)
        yield SATA + post(2 * (opcode >> 1 == 0x30), fis, 511)
    for opcode in b"\0\3\x12\x1a\x25\x28\x2a\x35\x41\x42\x43\x46\x4a\x51\x5a\x9e\xa0":
        cdb = bytes([opcode, 0, 0, 0, 0, 0, 0, 0, 1]).ljust(16, b"\0")
        yield SATA + post(1, b"\x27\x80\xa0".ljust(20, b"\0") + cdb, 2047)
        for disk in 0, 1:
            request = bytes([1, disk, 0x40]).ljust(19, b"\0") + cdb + bytes(16)
            writes = opcode in b"\x2a\x41\x42"
            yield (
                SCSI
                + ALL_FEATURES
                + post(2, request + bytes(512 * writes), 108 + 2048 * (not writes))
            )
    yield SCSI + ALL_FEATURES + post(0, pack("<II", 0, 5) + b"\1\0\x40" + bytes(13), 1)
    for frame in frames():
        for descriptor, room in (0x0D000E << 8, 0), (0x302B100000, 0), (0x2F100000, 4000):
            yield E1000 + bytes(4) + post(0, pack("<Q", descriptor) + frame, room)
        yield NET + ALL_FEATURES + post(0, b"", 2000) + post(1, pack("<B5xHH2x", 1, 34, 6) + frame)
    yield E1000 + bytes(4) + write(0, 0x20, 0x8220000, 4) + write(0, 0x10, 7, 4) + write(2, 4, 1, 4)
    yield RNG + ALL_FEATURES + post(0, b"", 64)
    yield from (BALLOON + ALL_FEATURES + post(queue, b"\x50\0\0\0", 8192) for queue in range(4))
    packets = b"".join(
        post(1, pack("<QQIIIHHIII", 3, 2, 1, 1 << 30, 2, 1, step, 3, 999, 0) + b"hi")
        for step in (2, 5, 6, 7, 4, 1, 3)
    )
    yield VSOCK + ALL_FEATURES + post(0, b"", 999) * 4 + WAIT + packets
    yield FS + ALL_FEATURES + post(1, pack("<IIQQ16xIIII", 56, 26, 1, 0, 7, 31, 0, 0), 999)
    yield GPU + ALL_FEATURES + gpu_script()
    crtc = b"".join(write(0, 0x24, value, 2) for value in (0x0901, 0x0F09, 0x1F12, 0x0513))
    yield VGA + write(0, 0x12, 1, 1) + crtc + WAIT
    yield VGA + b"".join(post(0, bytes([n]), x) for n, x in enumerate((0, 99, 3, 16, 1, 7))) + WAIT


def devices() -> Iterator[bytes]:
    dice = random.Random(1)
    for script in device_scripts():
        yield script + SETTLE + b"\7\0" + WAIT
        yield script + b"\7\7" + changes(dice) + WAIT


def sparse(file: Path) -> bytes:
    return pack("<I", file.stat().st_size) + pieces_of(file.read_bytes())


def pieces_of(data: bytes, start: int = 0) -> bytes:
    pieces = re.finditer(rb"[^\0](?:\0{0,8}[^\0]){0,27}", re.sub(rb"\xff{64,}", thin, data))
    return b"".join(pack("<IB", start + at.start(), len(at[0])) + at[0] for at in pieces)


def thin(run: re.Match[bytes]) -> bytes:
    return run[0][:64].ljust(len(run[0]), b"\0")


def chained_disks(source: Path) -> Iterator[bytes]:
    parent, child = source.with_name("parent"), source.with_name("child")
    for options, write in [
        ("vdi", disk_chains.write_vdi),
        ("vpc -o force_size=on", disk_chains.write_vhd),
        ("vhdx -o block_size=1M", disk_chains.write_vhdx),
    ]:
        disk_chains.qemu_img("convert", "-O", *options.split(), source, parent)
        write(child, parent, source.read_bytes(), {7: b"new!" * 128})
        child.write_bytes(child.read_bytes().replace(b"?" * 512, bytes(512)))
        yield sparse(child)
    disk_chains.leave_table_in_log(parent, 0)
    yield sparse(parent)


def disk() -> Iterator[bytes]:
    formats = [
        "raw", "qcow2", "qcow2 -o cluster_size=512", "qcow2 -o compat=0.10,cluster_size=4096",
        "qcow2 -c -o cluster_size=4096", "qcow2 -c -o cluster_size=4096,compression_type=zstd",
        "qcow2 -o cluster_size=1024,refcount_bits=1", "vdi", "vmdk", "vpc",
        "vmdk -o subformat=streamOptimized", "vpc -o subformat=fixed", "vhdx -o block_size=1M",
        "qcow2 -o extended_l2=on,cluster_size=16384",
    ]  # fmt: skip
    with tempfile.TemporaryDirectory() as folder:
        source, image = Path(folder, "source"), Path(folder, "image")
        gpt = b"EFI PART".ljust(72, b"\0") + struct.pack("<QII", 2, 4, 128)
        start = b"GRUB".ljust(510, b"\0") + b"\x55\xaa" + gpt
        source.write_bytes(start.ljust(1 << 20, b"\0") + b"data".ljust(1 << 20, b"\0"))
        for options in formats:
            subprocess.run(
                ["qemu-img", "convert", "-O", *options.split(), source, image], check=True
            )
            yield sparse(image)
        yield from chained_disks(source)
        for name in "etc/ssh/ssh_host_rsa_key", "etc/machine-id", "vmlinuz-1", "initrd.img-1":
            Path(folder, "tree", name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, "tree", name).write_bytes(b"data")
        for features in "extent,has_journal", "inline_data", "^filetype":
            image.unlink()
            make = ["/sbin/mke2fs", "-q", "-N", "32", "-O", features, "-d", f"{folder}/tree"]
            subprocess.run([*make, image, "3M"], check=True, stdout=subprocess.DEVNULL)
            yield sparse(image)
        linux = bytearray(0x1000)
        linux[0x1F1], linux[0x1FE:0x208], linux[0x211] = 1, b"\x55\xaa\0\0HdrS\x0f\2", 1
        struct.pack_into("<IIBBHI", linux, 0x22C, 0x7FFFFFFF, 1 << 21, 1, 21, 3, 255)
        struct.pack_into("<II8xQI", linux, 0x248, 0, 64, 1 << 24, 1 << 16)
        multiboot = pack("<8I", 0x1BADB002, 1 << 16, 0xE4514FFE, *[1 << 20] * 2, 0, 0, 1 << 20)
        elf = (GUESTS / "power_off.elf").read_bytes()
        for kernel in linux, multiboot, elf[:0x1100].ljust(len(elf), b"\0"):
            image.write_bytes(kernel)
            yield sparse(image)


def messages() -> Iterator[bytes]:
    def request(operation: int, node: int, body: bytes) -> bytes:
        return bytes([operation, node, len(body)]) + body

    yield b"\0" + b"".join(
        pack(">B3xI", kind, 12) + bytes(11) + b"\1" for kind in (36, 1, 2, 7, 3, 4)
    )
    transfer = pack("<QQI20x", 1, 0, 4)
    start = request(26, 0, pack("<4I", 7, 31, 0, 0))
    start += request(1, 1, b"%016x\0" % 1) + request(1, 1, b"%016x\0" % 2)
    start += request(35, 2, pack("<4I", 2, 0o100644, 0, 0) + b"f\0")
    start += request(9, 2, pack("<II", 0o755, 0) + b"d\0") + request(6, 2, b"l\0../secret\0")
    start += request(1, 3, b"file\0") + request(1, 3, b"link\0")
    bodies = {
        1: b"..\0", 2: pack("<Q", 1), 3: bytes(16), 4: pack("<II3Q56x", 0x39, 0, 1, 9, 0), 5: b"",
        8: pack("<4I", 0o10644, 0, 0, 0) + b"p\0", 10: b"f\0", 11: b"d\0",
        12: pack("<Q", 5) + b"f\0g\0", 13: pack("<Q", 4) + b"h\0", 14: pack("<II", 2, 0),
        15: transfer, 16: transfer + b"data", 17: b"", 18: transfer, 20: transfer, 27: bytes(8),
        42: pack("<IIQQ", 1, 0, 4, 1), 44: pack("<QQI20x", 2, 0, 999),
        45: pack("<QII", 2, 1, 0) + b"d\0e\0",
    }  # fmt: skip
    for operation, body in bodies.items():
        for node in range(1, 9):
            once = request(operation, node, body)
            yield b"\1" + start + request(27, node, bytes(8)) + once + b"\xff\0" + once


def renderer() -> Iterator[bytes]:
    """Each command with usual values, before and after a fork, and then with a few odd ones."""
    dice, run, fork = random.Random(1), pack("<H", 1008), pack("<H", 1016)

    def command(number: int, odd_share: float) -> bytes:
        values = [dice.randrange(128, 256) if dice.random() < odd_share else 0 for _ in range(40)]
        return pack("<HB", number, len(values)) + bytes(values)

    for first in range(0, 360, 8):
        numbers = range(first, first + 8)
        usual = b"".join(command(number, 0) for number in numbers)
        yield usual + fork + usual + run
        yield fork + b"".join(command(number, 0.1) for number in [*numbers] * 4)


def venus() -> Iterator[bytes]:
    for number in [*range(360), *range(1000, 1004)]:
        for count, choices in (1, 0), (4, 0xFFFFFFFF), (2, 0x10204):
            yield pack("<BHBI", 0, number, count, choices)
    name = int.from_bytes(b"main", "little")
    reading = [
        (17, 1), (14, 0, 1), (15, 5, 1, name, 0), (16, 1, 17, 1, 1, 1),  # an entry point
        (71, 8, 34, 0), (71, 8, 33, 1), (71, 5, 3), (71, 9, 1, 0), (71, 14, 11, 25),  # decorations
        (19, 2), (33, 3, 2), (21, 4, 32, 0), (30, 5, 4), (50, 4, 9, 2), (28, 6, 5, 9),  # types
        (32, 7, 2, 6), (59, 7, 8, 2), (23, 13, 4, 3), (51, 13, 14, 9, 9, 9),
        (54, 2, 1, 0, 3), (248, 10), (57, 2, 15, 12), (253,), (56,),  # main calls a function
        (54, 2, 12, 0, 3), (248, 16), (61, 6, 11, 8), (253,), (56,),  # that reads the buffers
    ]  # fmt: skip
    storing = [
        (17, 1), (17, 11), (17, 5347), (14, 5348, 1), (15, 5, 1, name, 0), (16, 1, 17, 1, 1, 1),
        (71, 8, 34, 0), (71, 8, 33, 0), (71, 5, 6, 4), (72, 6, 0, 35, 0), (71, 6, 2),
        (19, 2), (33, 3, 2), (21, 4, 32, 0), (29, 5, 4), (30, 6, 5), (32, 7, 12, 6), (59, 7, 8, 12),
        (32, 9, 12, 4), (43, 4, 10, 0), (21, 11, 64, 0), (43, 11, 12, 0, 256), (32, 13, 5349, 4),
        (54, 2, 1, 0, 3), (248, 14), (120, 13, 15, 12), (61, 4, 16, 15, 2, 4),  # from an address
        (65, 9, 17, 8, 10, 16), (62, 17, 16), (62, 15, 16, 2, 4), (253,), (56,),  # and stores
    ]  # fmt: skip
    for shader in reading, storing:
        code = b"".join(pack(f"<HH{len(rest)}I", op, len(rest) + 1, *rest) for op, *rest in shader)
        yield b"\1" + pack("<5I", 0x07230203, 0x10300, 0, 20, 0) + code


def unpacked(export: bytes) -> bytes:
    stream = subprocess.check_output(["bsdcat"], input=export[16:])
    seed, at = bytes(3), 0
    while at < len(stream):
        offset, size = struct.unpack_from("<QQ", stream, at)
        data = stream[at + 24 : at + 24 + size]
        seed += (
            data + b"\0" if at == 0 else pieces_of(data, offset) if size else pack("<IB", offset, 0)
        )
        at += 24 + size
    return seed


def archive() -> Iterator[bytes]:
    """Real exports: of a stopped VM with two disks, and as it gains snapshots."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"BERTH_STATE": f"{folder}/state"}

        def berth(*words: str) -> bytes:
            return subprocess.check_output(
                [GUESTS.parent / "bin/berth", *words], env=environment, cwd=folder
            )

        for name in "boot.img", "data.img", "kernel":
            Path(folder, name).write_bytes(b"data".ljust(4096, b"\0"))
        disks = ["--image", "boot.img", "--disk", "data.img", "--kernel", "kernel"]
        berth("create", "vm", *disks, "--publish", "80", "--label", "a=b", "--smbios", "serial=1")
        for snapshot in "one", "two", "three":
            berth("export", "vm", snapshot)
            yield unpacked(Path(folder, snapshot).read_bytes())
            berth("snapshot", "take", "vm", snapshot)


def appliance() -> Iterator[bytes]:
    descriptor = 'CID=1\ncreateType="x"\nRW 4 FLAT "a.raw" 0\nRW 1 ZERO\nRW 2 VMFS "./a.raw" 3\n'
    uuid = "12345678-0000-0000-0000-000000000000"
    fields = {"system": "Windows", "iso": "a.raw", "port": 1, "more": "", "boot": uuid}
    ovf = OVF.format(href="a.vmdk")
    vbox = VBOX.format(registry=f'<HardDisk uuid="{uuid}" location="a.vmdk"/>', **fields)
    for text in (
        descriptor,
        descriptor.replace("./a", "../b"),
        descriptor + "parentFileNameHint=a.raw",
    ):
        yield from (f"{text}\0{description}".encode() for description in (ovf, vbox))
    box = {"metadata.json": '{"provider": "libvirt", "disks": [{"path": "a.img"}]}', "a.img": "\0"}
    for files in box, {"vm.ovf": ovf, "vm.mf": f"SHA1(a.vmdk)= {'0' * 40}", "a.vmdk": descriptor}:
        tarred, zipped = io.BytesIO(), io.BytesIO()
        with tarfile.open(fileobj=tarred, mode="w") as tar, zipfile.ZipFile(zipped, "w") as zip_:
            for name, text in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(text)
                tar.addfile(member, io.BytesIO(text.encode()))
                zip_.writestr(name, text)
        yield from (b"\0" + packed.getvalue() for packed in (tarred, zipped))
