"""Khronos's vk.xml and our additions, cut down to Vulkan 1.3 and the offered extensions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, parse

VERSIONS = ["VK_VERSION_1_0", "VK_VERSION_1_1", "VK_VERSION_1_2", "VK_VERSION_1_3"]


@dataclass
class Member:
    """Of a struct, or a command's parameter."""

    name: str
    type: str
    declaration: str
    pointers: int
    const: bool
    fixed: str | None  # the size of an embedded array
    length: str | None  # what holds the size of an array that is pointed to
    optional: list[bool]  # the member itself, then what it points to
    unchecked: bool  # its validity depends on other members


@dataclass
class Struct:
    name: str
    stype: str | None
    members: list[Member]  # without sType and pNext
    extends: list[str]


@dataclass
class Command:
    name: str
    result: str
    members: list[Member]


def find(parent: Element, path: str) -> Iterator[Element]:
    """Leaves out what only Vulkan SC has."""
    return (e for e in parent.findall(path) if "vulkan" in e.get("api", "vulkan").split(","))


def name_of(element: Element) -> str:
    return element.get("name") or element.findtext("name") or element.findtext("proto/name", "")


def read_member(element: Element) -> Member:
    for comment in element.findall("comment"):
        element.remove(comment)
    declaration = " ".join("".join(element.itertext()).split())
    fixed = re.search(r"\[(\w+)\]", declaration)
    length = (element.get("altlen") or element.get("len", "")).split(",")[0]
    return Member(
        name=name_of(element),
        type=element.findtext("type", ""),
        declaration=declaration,
        pointers=declaration.count("*"),
        const=declaration.startswith("const"),
        fixed=fixed[1] if fixed else None,
        length=length if length not in ("", "null-terminated") and not fixed else None,
        optional=[word == "true" for word in element.get("optional", "false").split(",")],
        unchecked=element.get("noautovalidity") == "true",
    )


class Registry:
    def __init__(
        self, vulkan: Path, additions: list[Path], extensions: list[str], refused: list[str]
    ) -> None:
        self.root, self.refused = parse(vulkan).getroot(), refused
        ours = [parse(path).getroot() for path in additions]
        self.roots = [self.root, *ours]
        self.own_types = [name_of(e) for root in ours for e in find(root, "types/type")]
        self.types = self.by_name("types/type")
        self.commands = self.by_name("commands/command")
        known = self.by_name("extensions/extension")
        self.extensions = [known[name] for name in extensions]
        self.offered = {*VERSIONS, *extensions}
        sources = [e for e in find(self.root, "feature") if name_of(e) in VERSIONS]
        self.blocks = [b for source in sources + self.extensions for b in self.required(source)]
        self.structs = {
            name: self.read_struct(name)
            for name in self.type_names(self.blocks) + self.own_types
            if self.category(name) == "struct"
        }

    def by_name(self, path: str) -> dict[str, Element]:
        return {name_of(e): e for root in self.roots for e in find(root, path)}

    def required(self, source: Element) -> list[Element]:
        """The blocks of a version or extension, but for those that need something unoffered."""
        return [b for b in find(source, "require") if self.holds(b.get("depends"))]

    def holds(self, condition: str | None) -> bool:
        if condition is None:
            return True
        text = re.sub(r"[\w:]+", lambda word: "1" if word[0] in self.offered else "0", condition)
        step = r"\((\d)\)|(\d)([+,])(\d)"
        while match := re.search(step, text):
            value = match[1] or (min if match[3] == "+" else max)(match[2], match[4])
            text = text[: match.start()] + value + text[match.end() :]
        return text == "1"

    def resolve(self, name: str) -> str:
        alias = self.types[name].get("alias")
        return self.resolve(alias) if alias else name

    def category(self, name: str) -> str:
        return self.types[self.resolve(name)].get("category", "")

    def type_names(self, blocks: list[Element]) -> list[str]:
        return [self.resolve(name_of(e)) for block in blocks for e in find(block, "type")]

    def read_struct(self, name: str) -> Struct:
        elements = list(find(self.types[name], "member"))
        stype = elements[0].get("values")
        members = [read_member(e) for e in elements[2 if stype else 0 :]]
        return Struct(name, stype, members, self.types[name].get("structextends", "").split(","))

    def struct(self, name: str) -> Struct:
        name = self.resolve(name)
        return self.structs.get(name) or self.read_struct(name)

    def command(self, name: str) -> Command:
        element = self.commands[name]
        members = [read_member(e) for e in find(element, "param")]
        return Command(name, element.findtext("proto/type", ""), members)

    def values(self, name: str) -> list[str]:
        """The names of an enum's values, or of the bits in a set of flags."""
        element = self.types[self.resolve(name)]
        enum = element.get("requires", "") if self.category(name) == "bitmask" else name_of(element)
        own = find(self.root, f"enums[@name='{enum}']/enum")
        added = [e for b in self.blocks for e in find(b, f"enum[@extends='{enum}']")]
        return [name_of(e) for e in (*own, *added) if name_of(e) not in self.refused]

    def extender(self, extension: Element, base: str) -> Struct | None:
        """An extension's struct for a chain, unless Vulkan 1.2's own structs hold its members."""
        if extension.get("promotedto") in VERSIONS[:-1]:
            return None
        structs = (self.structs.get(name) for name in self.type_names(self.required(extension)))
        return next((s for s in structs if s and base in s.extends), None)
