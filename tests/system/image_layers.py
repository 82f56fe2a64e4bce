"""Layers of container images, awkward and random, and the trees that they make."""

import os
import random
import struct
import tarfile
import time
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from containers import add_file

# Without root, umoci cannot make other users' files, devices or capabilities.
IS_ROOT = os.geteuid() == 0
START = time.time() - 3600
FOLDER, LINK, HARD_LINK = tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE
OPAQUE = ".wh..wh..opq"
NAMES = ["a", "b", "c", "caf\u00e9", "cafe\u0301", "\u65e5\u672c", "bad\udcff", "x y\n", "n" * 200]
PING_CAPABILITY = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)
ACL = struct.pack("<I", 2) + b"".join(
    struct.pack("<HHi", *rule)
    for rule in [(1, 7, -1), (2, 6, 1234), (4, 5, -1), (16, 7, -1), (32, 5, -1)]
)

Entry = tuple[str, dict[str, Any]]  # a name, and the arguments of add_file()


def attributes(values: dict[str, bytes]) -> dict[str, str]:
    """As `pax_headers`."""
    return {f"SCHILY.xattr.{name}": os.fsdecode(value) for name, value in values.items()}


def write_layer(path: Path, entries: Iterable[Entry], form: int = tarfile.PAX_FORMAT) -> Path:
    with tarfile.open(path, "w", format=form) as tar:
        for name, fields in entries:
            mode = {"mode": 0o755} if fields.get("type") == FOLDER else {}
            add_file(tar, name, **mode | fields)
    return path


def parse_listing(text: str) -> dict[str, dict[str, Any]]:
    """What list_tree.c prints. A time that no layer gave is None."""
    rows = [line.split() for line in text.splitlines()]
    names: dict[str, list[str]] = {}
    for row in rows:
        row[0] = os.fsdecode(bytes.fromhex(row[0][1:]))
        names.setdefault(row[1], []).append(row[0])
    return {
        path: {
            "names": sorted(names[inode]),
            "time": modified if float(modified) < START else None,
            "status": rest[:5],
            "contents": sorted(rest[5:]),
        }
        for path, inode, modified, *rest in rows
    }


class RandomTree:
    """Makes layers that apply to each other. It knows only which paths are folders."""

    def __init__(self, chance: random.Random, top: str) -> None:
        self.chance = chance
        self.top = PurePosixPath(top)
        self.is_folder = {self.top: True}
        self.new: set[PurePosixPath] = set()

    def layer(self, size: int) -> list[Entry]:
        self.new = set()
        entries = [(str(self.top), self._metadata(FOLDER))]
        for _ in range(size):
            folders = [path for path, is_folder in self.is_folder.items() if is_folder]
            path = self.chance.choice([x for x in folders if len(x.parts) < 6])
            path /= self.chance.choice(NAMES)
            entries.append(self._whiteout(path) if self.chance.random() < 0.2 else self._add(path))
        return entries

    def _forget(self, paths: Iterable[PurePosixPath]) -> None:
        for path in list(paths):
            del self.is_folder[path]

    def _whiteout(self, path: PurePosixPath) -> Entry:
        is_opaque = self.chance.random() < 0.3
        hidden = (x for x in self.is_folder if x not in self.new)
        if is_opaque:
            self._forget(x for x in hidden if path.parent in x.parents)
        else:
            self._forget(x for x in hidden if x.is_relative_to(path))
        return str(path.with_name(OPAQUE if is_opaque else f".wh.{path.name}")), {}

    def _add(self, path: PurePosixPath) -> Entry:
        kinds = [FOLDER] * 4 + [tarfile.REGTYPE] * 4 + [LINK, HARD_LINK, HARD_LINK]
        special = [tarfile.FIFOTYPE, *[tarfile.CHRTYPE, tarfile.BLKTYPE] * IS_ROOT]
        kind = self.chance.choice([*kinds, self.chance.choice(special)])
        files = [x for x, y in self.is_folder.items() if not y and not x.is_relative_to(path)]
        kind = tarfile.REGTYPE if kind == HARD_LINK and not files else kind
        fields = self._metadata(kind)
        if kind == HARD_LINK:
            fields["linkname"] = str(self.chance.choice(files))
        elif kind == LINK:
            fields["linkname"] = "/".join(["nowhere", *self.chance.choices(NAMES, k=2)])
        elif kind == tarfile.REGTYPE:
            fields["data"] = self.chance.randbytes(self.chance.choice([0, 1, 512, 5000]))
        if kind != FOLDER:
            self._forget(x for x in self.is_folder if path in x.parents)
        self.is_folder[path] = kind == FOLDER
        self.new |= {path, *path.parents}
        return self.chance.choice(["", "./", "/"]) + str(path), fields

    def _metadata(self, kind: bytes) -> dict[str, Any]:
        chance, values = self.chance, {}
        if kind in (FOLDER, tarfile.REGTYPE) and chance.random() < 0.4:
            values[f"user.{chance.choice('xyz')}"] = chance.randbytes(chance.randint(1, 40))
        if kind == tarfile.REGTYPE and IS_ROOT and chance.random() < 0.2:
            values["security.capability"] = PING_CAPABILITY
        owners = [0, 1, 1000, 3_000_000] if IS_ROOT else [0]
        return {
            "type": kind,
            "mode": chance.getrandbits(12) if IS_ROOT else chance.getrandbits(9) | 0o700,
            "uid": chance.choice(owners),
            "gid": chance.choice(owners),
            "uname": chance.choice(["", "root", "j\u00fcrgen"]),
            "mtime": chance.randint(1, 1 << 30) + chance.choice([0, 0.25]),
            "devmajor": 240,  # for local use, so that it has no driver
            "devminor": chance.randint(0, 300),
            "pax_headers": attributes(values),
        }


def awkward_layers(top: str) -> list[list[Entry]]:
    """What chance would seldom or never make."""
    folder, file = {"type": FOLDER, "mtime": 1000}, {"data": b"old", "mtime": 2000}
    newer = {"data": b"new", "mtime": 3000}

    def link(target: str, kind: bytes = LINK) -> dict[str, Any]:
        return {"type": kind, "linkname": target, "mtime": 4000}

    acl = attributes({"system.posix_acl_default": ACL} if IS_ROOT else {})
    first = [
        *((name, folder) for name in ["", "usr", "usr/lib", "early", "late", "late/sub", "kept"]),
        *((name, file) for name in ["early/x", "late/x", "late/sub/x", "kept/x", "usr/lib/gone"]),
        ("lib", link("usr/lib")),
        ("absolute", link(f"/{top}/usr")),
        ("up", link(f"../../../../{top}/usr")),
        ("dangling", link("made/on/demand")),
        ("to-kept", link("kept")),
        ("replaced", link("kept")),
        ("one", file),
        ("two", link(f"{top}/one", HARD_LINK)),
        ("shared", folder | {"pax_headers": acl}),
        ("shared/plain", file),
        ("no/parents/given", file),
        ("far-future", {"mtime": 1 << 30, "mode": 0o4755}),
    ]
    second = [
        (f"early/{OPAQUE}", {}),
        ("early/y", newer),
        ("late/sub", folder),
        ("late/sub/y", newer),
        (f"late/{OPAQUE}", {}),
        ("lib/through-link", newer),
        ("lib/.wh.gone", {}),
        ("absolute/by-absolute", newer),
        ("up/by-dots", newer),
        ("dangling/file", newer),
        (".wh.to-kept", {}),
        ("replaced", folder),
        ("one", newer),
        ("same-layer", newer),
        (".wh.same-layer", {}),
        (".wh.never-there", {}),
        ("kept/../by-name", newer),
        (f"../../../{top}/climbed", newer),
        ("hard-by-dots", link(f"../../{top}/kept/x", HARD_LINK)),
    ]
    return [[(f"{top}/{name}", fields) for name, fields in layer] for layer in (first, second)]
