"""The guest's own llama.cpp, run on the host, so that both sides of a comparison are one build."""

import os
from pathlib import Path

# For sh in the llm guest. It copies the programs and all that they load into the folder $1.
EXPORT = """set -e
loader=/lib64/ld-linux-x86-64.so.2
for file in /usr/bin/llama-bench /usr/bin/llama-completion /usr/bin/llama-server \
    /usr/lib/*/ggml/backends*/*.so; do
    echo "$file"
    $loader --list "$file" | grep -o '/[^ ]*'
done | sort -u | while read -r file; do cp -L "$file" "$1"; done
"""


def command(folder: Path, program: str, environment: dict[str, str] | None = None) -> list[str]:
    """ggml looks for its back ends beside the running program, which is the loader."""
    hosts = (environment or os.environ).get("LD_LIBRARY_PATH")
    path = ":".join(filter(None, [str(folder), hosts]))
    return [str(folder / "ld-linux-x86-64.so.2"), "--library-path", path, str(folder / program)]
