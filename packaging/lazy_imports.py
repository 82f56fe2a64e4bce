#!/usr/bin/env python3
"""Usage: lazy_imports.py FOLDER "LIBRARY..." ARCHIVE...

Writes two files for the functions that the archives call in the shared libraries:
  imports.o   a stub for each, which has its library loaded at the first call; see
              host/linux/libraries.c
  imports.so  never run or installed: it links to them as usual, for dpkg-shlibdeps to read
"""

import re
import subprocess
import sys
from pathlib import Path


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def stubs_of(library: str, soname: str, versions: dict[str, str]) -> list[str]:
    """The data is a `struct library`, its `struct import`s, and its slots in pages of their own."""
    lines = [
        '.section berth_libraries, "aw"',
        ".balign 8",
        f"{library}.library: .quad 1f, {len(versions)}, {library}.imports, {library}.slots, 0",
        f'.section .rodata; 1: .asciz "{soname}"',
        f'.section .data.rel.ro, "aw"; .balign 8; {library}.imports:',
        f'.section .data.slots, "aw"; .balign 4096; {library}.slots:',
        f".text; {library}.load: lea {library}.library(%rip), %r10; jmp library_load_and_call",
    ]
    for name, version in versions.items():
        lines += [
            f'.section .rodata; 1: .asciz "{name}"; 2: .asciz "{version}"',
            ".section .data.rel.ro; .quad 1b, 2b",
            f".section .data.slots; 3: .quad {library}.load",
            f".text; .globl {name}; .hidden {name}; .type {name}, @function",
            f"{name}: lea 3b(%rip), %r11; jmp *(%r11)",
        ]
    return [*lines, ".section .data.slots; .balign 4096"]


def assemble(lines: list[str], *arguments: str | Path) -> None:
    text = "\n".join([*lines, '.section .note.GNU-stack, ""', ""])
    subprocess.run(["gcc", "-x", "assembler", "-", *arguments], check=True, input=text, text=True)


def main() -> None:
    folder, libraries, archives = Path(sys.argv[1]), sys.argv[2].split(), sys.argv[3:]
    called = set(output_of("nm", "--quiet", "--undefined-only", *archives).split())
    stubs, references = [], [".data"]
    for library in libraries:
        path = output_of("gcc", f"-print-file-name=lib{library}.so").strip()
        soname = re.findall(r"SONAME\s+(\S+)", output_of("objdump", "-p", path))[0]
        exported = re.findall(r" T (\w+)(?:@@(\S+))?$", output_of("nm", "-D", path), re.M)
        versions = {name: version for name, version in exported if name in called}
        stubs += stubs_of(library, soname, versions)
        references += [f".quad {name}" for name in versions]
    flags = [f"-l{library}" for library in libraries]
    assemble(references, "-shared", "-o", folder / "imports.so", *flags)
    assemble(stubs, "-c", "-o", folder / "imports.o")


if __name__ == "__main__":
    main()
