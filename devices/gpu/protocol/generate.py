"""Writes the tables that drive the Venus codec: generate.py VK_XML FOLDER."""

import re
import sys
import tomllib
from collections import defaultdict
from pathlib import Path

from registry import Command, Member, Registry, Struct, find, name_of

HERE = Path(__file__).parent
NOTICE = "/* Written by devices/gpu/protocol/generate.py. */"

# Programs ask about formats that we do not know, and leave garbage in unused layouts.
CHECKED_BY_HANDLERS = {"VkFormat", "VkImageLayout"}
RESULT_SIZES = {"void": 0, "VkResult": 4, "VkDeviceAddress": 8}
TAKE_HOLLOW = ("vkBind", "vkFree", "vkGetDeviceMemoryCommitment")
FEATURES = "VkPhysicalDeviceFeatures2"
SPECIAL_KINDS = {"VkAllocationCallbacks": "WIRE_ABSENT", "VkClearColorValue": "WIRE_COLOR"}


def snake(command: str) -> str:
    name = re.sub(r"^vk|(KHR|MESA|BERTH)$", "", command)
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


def destroys(command: Command) -> bool:
    return bool(re.fullmatch(r"vkDestroy\w+(?<!MESA)|vkFreeMemory", command.name))


class Tables:
    """Describes each type once, after those that it refers to."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self.lines: list[str] = []
        self.described: set[str] = set()

    def first_time(self, name: str) -> bool:
        new = name not in self.described
        self.described.add(name)
        return new

    def enum(self, name: str) -> str:
        if self.first_time(name):
            values = ", ".join(self.registry.values(name))
            self.lines.append(f"static const int32_t values_{name}[] = {{{values}}};")
        return f"values_{name}"

    def struct(self, struct: Struct) -> str:
        name = struct.name
        if self.first_time(name):
            chain = [self.struct(s) for s in self.registry.structs.values() if name in s.extends]
            fields = self.fields(name, name, struct.members, False)
            self.lines.append(
                f"static const struct wire_struct *const chain_{name}[] = "
                f"{{{', '.join([*chain, 'NULL'])}}};"
                if struct.stype
                else ""
            )
            fields += f", .type = {struct.stype}, .chain = chain_{name}" if struct.stype else ""
            self.lines.append(f"static const struct wire_struct struct_{name} = {{{fields}}};")
        return f"&struct_{name}"

    def kind(self, member: Member) -> str:
        name = self.registry.resolve(member.type)
        category = self.registry.category(name)
        checked = not member.unchecked and name not in CHECKED_BY_HANDLERS
        if name in SPECIAL_KINDS:
            return SPECIAL_KINDS[name]
        if name == "char" and member.pointers:
            return "WIRE_STRING"
        if category == "struct":
            return f"WIRE_STRUCT, .members = {self.struct(self.registry.struct(name))}"
        if category == "handle":
            return f"WIRE_HANDLE, .object_type = {self.registry.types[name].get('objtypeenum')}"
        if category == "enum" and checked:
            values = self.enum(name)
            return f"WIRE_ENUM, .values = {values}, .value_count = sizeof {values} / 4"
        if category == "bitmask" and checked and not name.endswith("2"):  # those have 64 bits
            return f"WIRE_FLAGS, .mask = {' | '.join(['0', *self.registry.values(name)])}"
        if category == "union":
            raise ValueError(f"the codec does not know the union {name}")
        return "WIRE_PLAIN"

    def length(self, owner: str, length: str, earlier: list[Member]) -> str:
        match = re.fullmatch(r"(\w+)(?:->(\w+))?( / 4)?", length)
        if not match:
            raise ValueError(f"the codec cannot follow the length {length} in {owner}")
        holder = next(m for m in earlier if m.name == match[1])
        text = f".length_at = offsetof({owner}, {holder.name})"
        text += f", .length_in_bytes = {int(bool(match[3]))}"
        if match[2]:
            inner = f"offsetof({holder.type}, {match[2]})"
            return f"{text}, .length_size = 4, .length_indirect = 1, .length_inner = {inner}"
        return f"{text}, .length_size = sizeof({holder.type}), .length_indirect = {holder.pointers}"

    def field(self, owner: str, member: Member, siblings: list[Member], parameter: bool) -> str:
        string = member.type == "char" and member.pointers > 0
        size = "sizeof(char *)" if string else f"sizeof({member.type})".replace("(void)", "(char)")
        if member.fixed:
            shape = f"WIRE_FIXED, .count = {member.fixed}"
        elif member.length:
            earlier = siblings[: siblings.index(member)]
            shape = f"WIRE_ARRAY, {self.length(owner, member.length, earlier)}"
        else:
            shape = "WIRE_POINTER" if member.pointers > string else "WIRE_VALUE"
        output = parameter and member.pointers > 0 and not member.const
        counts = any(m.length == member.name for m in siblings)
        inner_optional = member.optional[1:2] if member.pointers else member.optional[:1]
        nullable = any(inner_optional) or member.unchecked
        return (
            f'{{.name = "{member.name}", .offset = offsetof({owner}, {member.name}), '
            f".size = {size}, .kind = {self.kind(member)}, .shape = {shape}, "
            f".optional = {int(member.optional[0] or member.unchecked)}, "
            f".nullable = {int(nullable)}, .replied = {int(output)}, "
            f".output = {int(output and not counts)}}}"
        )

    def fields(self, name: str, owner: str, members: list[Member], parameters: bool) -> str:
        rows = ",\n    ".join([self.field(owner, m, members, parameters) for m in members])
        self.lines.append(f"static const struct wire_field fields_{name}[] = {{\n    {rows}}};")
        return (
            f'.name = "{name}", .size = sizeof({owner}), .fields = fields_{name}, '
            f".field_count = {len(members)}"
        )

    def command(self, command: Command, number: int, place: str) -> None:
        name = snake(command.name)
        owner = f"struct venus_{name}"
        fields = self.fields(command.name, owner, command.members, True)
        takes_hollow = destroys(command) or command.name.startswith(TAKE_HOLLOW)
        if destroys(command):
            victim = command.members[-2].name
            body = f"venus_call_destroy(call, (({owner} *)args)->{victim})"
        else:
            body = f"venus_{name}(call, args)"
        self.lines += [
            f"static bool run_{name}(struct venus_call *call, void *args) {{ return {body}; }}",
            f"static const struct wire_command command_{name} = {{.number = {number}, "
            f".args = {{{fields}}}, .run = run_{name}, .place = WIRE_{place.upper()}, "
            f".result_size = {RESULT_SIZES[command.result]}, "
            f".recorded = {int(command.name.startswith('vkCmd'))}, "
            f".takes_hollow = {int(takes_hollow)}}};",
        ]


def declarations(registry: Registry, commands: list[tuple[Command, int, str]]) -> list[str]:
    lines = ["#pragma once", "#include <stdbool.h>", "#define VK_NO_PROTOTYPES"]
    lines += ["#include <vulkan/vulkan_core.h>", "struct venus_call;"]
    for struct in map(registry.struct, registry.own_types):
        header = "VkStructureType sType; const void *pNext; " if struct.stype else ""
        members = " ".join(f"{m.declaration};" for m in struct.members)
        lines.append(f"typedef struct {{ {header}{members} }} {struct.name};")
        if struct.stype:
            constant = f"VENUS_TYPE_{snake(struct.name[2:]).upper()}"
            lines.append(f"#define {constant} ((VkStructureType){struct.stype})")
    for command, number, _ in commands:
        name = snake(command.name)
        result = f"{command.result} result; " if command.result != "void" else ""
        members = " ".join(f"{m.declaration};" for m in command.members)
        lines.append(f"enum {{ venus_{name}_number = {number} }};")
        lines.append(f"struct venus_{name} {{ {result}{members} }};")
        if not destroys(command):
            lines.append(f"bool venus_{name}(struct venus_call *call, struct venus_{name} *args);")
    lines.append(f"enum {{ VENUS_COMMAND_LIMIT = {max(c[1] for c in commands) + 1} }};")
    lines.append(f"enum {{ VENUS_EXTENSION_COUNT = {len(registry.extensions)} }};")
    return lines


def extension_table(registry: Registry, for_layer: list[str]) -> list[str]:
    lines = ["const struct venus_extension venus_extensions[] = {"]
    for extension in registry.extensions:
        row = [f'"{name_of(extension)}"', extension.get("number", "")]
        for base in FEATURES, "VkPhysicalDeviceProperties2":
            struct = registry.extender(extension, base)
            row.append(f"{struct.stype}, sizeof({struct.name})" if struct else "0, 0")
        row.append(str(int(extension.get("promotedto") == "VK_VERSION_1_3")))
        row.append(str(int(name_of(extension) in for_layer)))
        lines.append(f"    {{{', '.join(row)}}},")
    return [*lines, "};"]


def capability_table(registry: Registry) -> list[str]:
    """Each way in which a SPIR-V capability can come to be allowed."""
    structs = [registry.struct(f"VkPhysicalDeviceVulkan{v}Features") for v in (11, 12, 13)]
    structs += filter(None, (registry.extender(e, FEATURES) for e in registry.extensions))
    places = defaultdict(list, {"": ["0, 0"]})
    for struct in structs:
        for member in struct.members:
            places[member.name].append(f"{struct.stype}, offsetof({struct.name}, {member.name})")
    for member in registry.struct("VkPhysicalDeviceFeatures").members:
        offset = f"offsetof(VkPhysicalDeviceFeatures2, features.{member.name})"
        places[member.name].append(f"VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, {offset}")
    lines = ["const struct venus_capability venus_capabilities[] = {"]
    for name, capability in registry.by_name("spirvcapabilities/spirvcapability").items():
        number = capability.get("number") or f"SpvCapability{name}"
        for way in capability:
            if registry.holds(way.get("version") or way.get("extension") or way.get("requires")):
                lines += [f"    {{{number}, {place}}}," for place in places[way.get("feature", "")]]
    return [*lines, "    {UINT32_MAX, 0, 0}};"]


def texel_table(registry: Registry) -> list[str]:
    lines = ["const uint8_t venus_texel_sizes[VENUS_FORMAT_LIMIT] = {"]
    core = {name_of(e) for e in find(registry.root, "enums[@name='VkFormat']/enum")}
    for form in find(registry.root, "formats/format"):
        colour = all(name_of(part) in "RGBA" for part in form.findall("component"))
        if name_of(form) in core and colour and not form.get("compressed"):
            lines.append(f"    [{name_of(form)}] = {form.get('blockSize')},")
    return [*lines, "};"]


def main(vulkan: Path, folder: Path) -> None:
    offer = tomllib.loads((HERE / "offer.toml").read_text(encoding="utf-8"))
    additions = [HERE / "transport.xml", HERE / "newer.xml"]
    for_layer = offer.pop("layer_extensions")
    registry = Registry(
        vulkan, additions, offer.pop("extensions") + for_layer, offer.pop("refused")
    )
    commands = [
        (registry.command(name), number, place)
        for place, numbers in offer.items()
        for name, number in numbers.items()
    ]
    tables = Tables(registry)
    for row in commands:
        tables.command(*row)
    source = ["#include <spirv/spirv.h>", '#include "devices/gpu/call.h"', *tables.lines]
    source.append("const struct wire_command *const venus_commands[VENUS_COMMAND_LIMIT] = {")
    source += [f"    [{number}] = &command_{snake(c.name)}," for c, number, _ in commands]
    source += ["};", *extension_table(registry, for_layer), *capability_table(registry)]
    source += texel_table(registry)
    folder.mkdir(parents=True, exist_ok=True)
    for name, lines in ("c", source), ("h", declarations(registry, commands)):
        (folder / f"venus_protocol.{name}").write_text("\n".join([NOTICE, *lines, ""]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
