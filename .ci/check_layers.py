"""Checks that includes run one way and that only host/ knows the operating system."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = ["cli", "api", "daemon", "vmm", "devices", "host", "common"]

PORTABLE_HEADER = re.compile(
    r"(assert|ctype|errno|float|inttypes|limits|math|setjmp|signal|std\w+|string|time|wchar"
    r"|cpuid|\w+intrin|uv|jansson|microhttpd|zstd\w*|xxhash|zlib|archive\w*|libslirp|venus_protocol"
    r"|(curl|openssl|slirp|spirv|vulkan|Zydis|Zycore)/\w+)\.h"
)
PLATFORM_MACRO = re.compile(r"\b(_WIN32|_WIN64|__linux__|__unix__|__MINGW\w+)\b")
# uv.h declares these on Linux, so their use needs no telltale include.
POSIX_CALL = re.compile(
    r"(?<![\w.>])(open|openat|close|p?readv?|p?writev?|lseek|[fl]?stat|f(data)?sync|ftruncate"
    r"|fcntl|ioctl|mmap|munmap|madvise|fork|exec[lv]\w?|kill|waitpid|pipe|dup2?|unlink|mkdir|rmdir"
    r"|access|realpath|opendir|socket|getpid|getuid|u?sleep|nanosleep|clock_gettime|sigaction"
    r"|poll|syscall|setenv|(pthread|epoll|posix)_\w+)\("
)
COMMENT_OR_STRING = re.compile(r"/\*.*?\*/|//[^\n]*|'(\\.|[^'\\])'|\"(\\.|[^\"\\])*\"", re.DOTALL)


def faults(layer: str, text: str) -> Iterator[tuple[int, str]]:
    """Yields the line number and description of each fault in a file of the given layer."""
    code = COMMENT_OR_STRING.sub(lambda match: "\n" * match[0].count("\n"), text)
    lines = zip(text.split("\n"), code.split("\n"), strict=True)
    for number, (line, bare) in enumerate(lines, 1):
        if match := re.match(r'#include "(\w+)/', line):
            if layer not in ("common", "daemon") and match[1] not in LAYERS[LAYERS.index(layer) :]:
                yield number, f"{layer}/ may not include from {match[1]}/"
        elif layer == "host":
            continue
        elif match := re.match(r"#include <(.+)>", line):
            if not PORTABLE_HEADER.fullmatch(match[1]):
                yield number, f"<{match[1]}> belongs in host/"
        elif match := PLATFORM_MACRO.search(bare):
            yield number, f"a test of {match[1]} belongs in host/"
        elif match := POSIX_CALL.search(bare):
            yield number, f"{match[1]}() is POSIX: use libuv or host/"


def main(files: list[Path]) -> int:
    found = [
        f"{file}:{number}: {fault}"
        for file in files
        if file.parts[0] in LAYERS
        for number, fault in faults(file.parts[0], file.read_text())
    ]
    for line in found:
        print(line)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main([Path(name) for name in sys.argv[1:]]))
