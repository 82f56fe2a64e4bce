"""Writes what qemu-img cannot: differencing VDI, VHD and VHDX files, and a VHDX with a log.

`changes` has the new bytes of some sectors, by their numbers.
"""

import struct
import subprocess
import uuid
from pathlib import Path

SECTOR, MIB = 512, 1 << 20
Changes = dict[int, bytes]


def qemu_img(*arguments: object) -> str:
    command = ["qemu-img", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def apply(contents: bytes, changes: Changes) -> bytes:
    changed = bytearray(contents)
    for number, data in changes.items():
        changed[number * SECTOR : (number + 1) * SECTOR] = data
    return bytes(changed)


def blocks_of(changes: Changes, size: int) -> dict[int, Changes]:
    """The changes of each block that has any, numbered from the block's start."""
    blocks: dict[int, Changes] = {}
    for number, data in changes.items():
        block, inside = divmod(number, size // SECTOR)
        blocks.setdefault(block, {})[inside] = data
    return blocks


def vdi_id(path: Path) -> uuid.UUID:
    return uuid.UUID(bytes_le=path.read_bytes()[0x188:0x198])


def write_vdi(path: Path, parent: Path, before: bytes, changes: Changes) -> None:
    """A block is whole, or marked as zeros."""
    after, table, data = apply(before, changes), [0xFFFFFFFF] * (len(before) // MIB), b""
    for block in blocks_of(changes, MIB):
        contents = after[block * MIB : (block + 1) * MIB]
        table[block] = len(data) // MIB if any(contents) else 0xFFFFFFFE
        data += contents if any(contents) else b""
    header = bytearray(SECTOR)
    struct.pack_into("<4I", header, 0x40, 0xBEDA107F, 0x10001, 0x190, 4)
    struct.pack_into("<2I12xI", header, 0x154, SECTOR, 4096, SECTOR)
    struct.pack_into("<Q4I", header, 0x170, len(before), MIB, 0, len(table), len(data) // MIB)
    ids = uuid.uuid4(), uuid.uuid4(), vdi_id(parent)
    header[0x188:0x1B8] = b"".join(x.bytes_le for x in ids)
    path.write_bytes((header + struct.pack(f"<{len(table)}I", *table)).ljust(4096, b"\0") + data)


def with_vhd_sum(block: bytearray, at: int) -> bytearray:
    struct.pack_into(">I", block, at, 0)
    struct.pack_into(">I", block, at, ~sum(block) & 0xFFFFFFFF)
    return block


def write_vhd(path: Path, parent: Path, before: bytes, changes: Changes) -> None:
    footer, header = bytearray(parent.read_bytes()[-SECTOR:]), bytearray(1024)
    table, data = [0xFFFFFFFF] * (len(before) // (2 * MIB)), b""
    struct.pack_into(">8sqQ3I", header, 0, b"cxsparse", -1, 1536, 0x10000, len(table), 2 * MIB)
    header[40:56], footer[68:84] = footer[68:84], uuid.uuid4().bytes
    header[64:576] = parent.name.encode("utf-16-be").ljust(512, b"\0")
    struct.pack_into(">Q", footer, 16, SECTOR)
    struct.pack_into(">I", footer, 60, 4)
    for block, sectors in blocks_of(changes, 2 * MIB).items():
        table[block] = 4 + len(data) // SECTOR
        data += sum(1 << 4095 - number for number in sectors).to_bytes(SECTOR, "big")
        data += apply(b"?" * 2 * MIB, sectors)
    start = with_vhd_sum(footer, 64) + with_vhd_sum(header, 36)
    entries = struct.pack(f">{len(table)}I", *table).ljust(SECTOR, b"\xff")
    path.write_bytes(start + entries + data + footer)


def with_crc32c(block: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in block[:4] + bytes(4) + block[8:]:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (crc & 1) * 0x82F63B78
    return block[:4] + struct.pack("<I", crc ^ 0xFFFFFFFF) + block[8:]


class Vhdx:
    """A file of qemu-img's with blocks of 1 MiB, to change."""

    def __init__(self, path: Path) -> None:
        self.bytes = bytearray(path.read_bytes())
        self.header = max(64 << 10, 128 << 10, key=lambda at: self.number(at + 8, 8))
        self.table = self.number(self.find("2dc27766-f623-4200-9d64-115e9bfd4a08") + 16, 8)
        self.metadata = self.number(self.find("8b7ca206-4790-4b9a-b8fe-575f050f886e") + 16, 8)

    def number(self, at: int, size: int) -> int:
        return int.from_bytes(self.bytes[at : at + size], "little")

    def find(self, guid: str) -> int:
        return self.bytes.index(uuid.UUID(guid).bytes_le)

    def put(self, at: int, data: bytes) -> None:
        self.bytes[at : at + len(data)] = data

    def append(self, data: bytes) -> int:
        self.bytes += bytes(-len(self.bytes) % MIB) + data.ljust(MIB, b"\0")
        return len(self.bytes) - MIB


def write_vhdx(path: Path, parent: Path, before: bytes, changes: Changes) -> None:
    qemu_img("create", "-f", "vhdx", "-o", "block_size=1M,block_state_zero=off", path, len(before))
    image, base = Vhdx(path), Vhdx(parent)
    link = uuid.UUID(bytes_le=bytes(base.bytes[base.header + 32 : base.header + 48]))
    pairs = {"relative_path": f".\\{parent.name}", "parent_linkage": f"{{{link}}}"}
    locator = uuid.UUID("b04aefb7-d19e-4a81-b789-25b8e9445913").bytes_le + struct.pack("<2xH", 2)
    texts = b""
    for key, value in ((k.encode("utf-16-le"), v.encode("utf-16-le")) for k, v in pairs.items()):
        at = 44 + len(texts)
        locator += struct.pack("<IIHH", at, at + len(key), len(key), len(value))
        texts += key + value
    count = image.number(image.metadata + 10, 2)
    entry = uuid.UUID("a8d35f2d-b30b-454d-abf7-d3d84834ab0c").bytes_le
    entry += struct.pack("<III", 128 << 10, len(locator + texts), 4)
    image.put(image.metadata + 10, struct.pack("<H", count + 1))
    image.put(image.metadata + 32 + 32 * count, entry)
    image.put(image.metadata + (128 << 10), locator + texts)
    parameters = image.number(image.find("caa16737-fa36-4d43-b3b6-33f0aa44e76b") + 16, 4)
    image.put(image.metadata + parameters + 4, struct.pack("<I", 2))

    image.put(image.table, bytes(8 * 4096))
    for block, sectors in blocks_of(changes, MIB).items():
        contents, is_whole = apply(b"?" * MIB, sectors), len(sectors) == MIB // SECTOR
        state = image.append(contents) | (6 if is_whole else 7) if any(contents) else 2
        image.put(image.table + 8 * block, struct.pack("<Q", state))
    bitmap = sum(1 << number for number in changes).to_bytes(MIB, "little")
    image.put(image.table + 8 * 4096, struct.pack("<Q", image.append(bitmap) | 6))
    path.write_bytes(image.bytes)


def log_entry(guid: bytes, sequence: int, tail: int, size: int, sectors: Changes) -> bytes:
    """`sectors` has 4 KiB for each offset in the file."""
    descriptors = data = b""
    for offset, sector in sectors.items():
        if any(sector):
            descriptors += b"desc" + sector[-4:] + sector[:8]
            high, low = divmod(sequence, 1 << 32)
            data += b"data" + struct.pack("<I", high) + sector[8:-4] + struct.pack("<I", low)
        else:
            descriptors += struct.pack("<4s4xQ", b"zero", 4096)
        descriptors += struct.pack("<QQ", offset, sequence)
    header = struct.pack("<4s4xIIQI4x", b"loge", 4096 + len(data), tail, sequence, len(sectors))
    header += guid + struct.pack("<QQ", size, size)
    return with_crc32c((header + descriptors).ljust(4096, b"\0") + data)


def leave_table_in_log(path: Path, start: int) -> None:
    """As after a crash: the block table is only in the log, which begins at `start` and may wrap.
    A stale change comes before it, and a torn one after it."""
    image, guid = Vhdx(path), uuid.uuid4().bytes
    size, offset = image.number(image.header + 68, 4), image.number(image.header + 72, 8)
    table = bytes(image.bytes[image.table : image.table + 4096])
    versions = [bytes(4096), table, table[8:] + bytes(8)]
    entries = b"".join(
        log_entry(guid, (1 << 32) + n, start, len(image.bytes), {image.table: version})
        for n, version in enumerate(versions)
    )
    ring = (entries[:-100] + bytes(100)).ljust(size, b"\0")
    image.put(offset, ring[size - start :] + ring[: size - start])
    image.put(image.table, bytes(4096))
    image.put(image.header + 48, guid)
    image.put(image.header, with_crc32c(bytes(image.bytes[image.header : image.header + 4096])))
    path.write_bytes(image.bytes)
