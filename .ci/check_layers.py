"""Checks that includes and calls run one way, that only host/ knows the operating system, that only
daemon/store/ knows the VM's record, and that the daemon drops no error. Run it from the top."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each may use those after it. A file belongs to the longest of these that its path starts with.
LAYERS = [
    "cli/",
    "daemon/main.c",
    "api/",
    "api/http/",
    "daemon/",
    "daemon/snapshots/",
    "daemon/vm/",
    "daemon/appliances/",
    "daemon/images/",
    "daemon/boot/",
    "daemon/store/",
    "daemon/trial/",
    "daemon/service/",
    "vmm/",
    "devices/",
    "common/streams/",
    "host/",
    "common/",
]

PORTABLE_HEADER = re.compile(
    r"(assert|ctype|errno|float|inttypes|limits|locale|math|setjmp|signal|std\w+|strings?|time|wchar"
    r"|cpuid|\w+intrin|uv|jansson|microhttpd|zstd\w*|xxhash|zlib|lzma|expat|archive\w*|libslirp"
    r"|venus_protocol|(curl|openssl|slirp|spirv|vulkan|Zydis|Zycore)/\w+)\.h"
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
DEFINITION = re.compile(r"^(static )?\w[\w ]*[ *](\w+)\([^;{]*\)\n\{", re.MULTILINE)
NAME = re.compile(r"(?<![\w.>])(?<!enum )(?<!struct )[a-z]\w*_\w+")

RECORD_USERS = ("daemon/", "daemon/snapshots/", "daemon/vm/")
RECORD_ACCESS = re.compile(
    r"\b(json_object_(get|set|del|foreach)\w*|text_member|member_\w+)"
    r"\(\s*((vm|other|parent|child)->)?(record|draft|checkpoint|snapshot),"
)
RECORD_KEY = re.compile(
    r'"(overlays|frozen|is_owner|is_copy|restack|loose|is_unborn|is_warming|is_unused|made_by|phase)"'
)
DROPPED_ERROR = re.compile(r"&\(struct error\)\{0\}|struct error ignored\b")


def layer_of(path: str) -> str | None:
    return max((layer for layer in LAYERS if path.startswith(layer)), key=len, default=None)


def may_use(layer: str, other: str | None) -> bool:
    if layer == "cli/":  # which is a client of the API, and nothing more
        return other in ("cli/", *LAYERS[LAYERS.index("common/streams/") :])
    return other in LAYERS[LAYERS.index(layer) :]


def code_of(text: str) -> str:
    return COMMENT_OR_STRING.sub(lambda match: "\n" * match[0].count("\n"), text)


def service_functions() -> dict[str, str]:
    """The layer that defines each public function of the service. A declaration in a lower layer's
    header would hide a call upwards from the check of includes."""
    return {
        match[2]: layer
        for folder in ("api", "daemon")
        for file in Path(folder).rglob("*.c")
        if (layer := layer_of(file.as_posix()))
        for match in DEFINITION.finditer(code_of(file.read_text()))
        if not match[1]
    }


def order_faults(layer: str, line: str, code: str, functions: dict[str, str]) -> Iterator[str]:
    if (match := re.match(r'#include "(\w+/.*)"', line)) and not may_use(layer, layer_of(match[1])):
        yield f"{layer} may not include {match[1]}"
    for name in NAME.findall(code):
        if name in functions and not may_use(layer, functions[name]):
            yield f"{layer} may not call {name}() in {functions[name]}"


def platform_faults(line: str, code: str) -> Iterator[str]:
    if match := re.match(r"#include <(.+)>", line):
        if not PORTABLE_HEADER.fullmatch(match[1]):
            yield f"<{match[1]}> belongs in host/"
    elif match := PLATFORM_MACRO.search(code):
        yield f"a test of {match[1]} belongs in host/"
    elif match := POSIX_CALL.search(code):
        yield f"{match[1]}() is POSIX: use libuv or host/"


def service_faults(layer: str, line: str, code: str) -> Iterator[str]:
    if layer in RECORD_USERS and (RECORD_ACCESS.search(code) or RECORD_KEY.search(line)):
        yield "only daemon/store/ may spell the keys of a VM's record"
    if DROPPED_ERROR.search(code):
        yield "log this error with error_log(), or name it after the answer that it stands for"


def faults(layer: str, text: str, functions: dict[str, str]) -> Iterator[tuple[int, str]]:
    """Yields the line number and description of each fault in a file of the given layer."""
    bare = code_of(text)
    is_service = layer.startswith(("api/", "daemon/"))
    own = {match[2] for match in DEFINITION.finditer(bare)}
    others = {name: at for name, at in functions.items() if is_service and name not in own}
    for number, (line, code) in enumerate(zip(text.split("\n"), bare.split("\n"), strict=True), 1):
        found = [*order_faults(layer, line, code, others)]
        if layer != "host/":
            found += platform_faults(line, code)
        if is_service:
            found += service_faults(layer, line, code)
        yield from ((number, fault) for fault in found)


def main(files: list[Path]) -> int:
    functions = service_functions()
    found = [
        f"{file}:{number}: {fault}"
        for file in files
        if (layer := layer_of(file.as_posix()))
        for number, fault in faults(layer, file.read_text(), functions)
    ]
    for line in found:
        print(line)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main([Path(name) for name in sys.argv[1:]]))
