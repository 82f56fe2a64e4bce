"""Vector code: ciphers, and a language model with random weights."""

import json
import shutil
from pathlib import Path

from tests.system.rig import CACHE

from ..gguf import Q8_0, Model
from ..row import Row
from ..systems import ROOT, System, output_of

GOAL = "55%"
MODEL = Model(6, 512, 1536, 8, 8, 2048, "llama", Q8_0)


def cipher(name: str, title: str, algorithm: str) -> Row:
    def measure(system: System) -> float:
        command = f"openssl speed -elapsed -mr -seconds 1 -bytes 16384 -evp {algorithm}"
        return system.shell().number(command, r"^\+F:.*:([\d.]+)$") / 1e6

    return Row(name, title, "MB/s", measure, GOAL)


def add_llama(folder: Path) -> None:
    """llama.cpp is newer than Debian 13, so it comes with its libraries and runs in a chroot."""
    output_of(ROOT / "guest/debian-apt", "forky", "unpack", CACHE / "llama", "llama.cpp-tools")
    root = folder / "llama"
    shutil.copytree(CACHE / "llama", root, symlinks=True, ignore=shutil.ignore_patterns("share"))
    for name in ("lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    MODEL.write(root / "model.gguf")


def llama(name: str, title: str, work: str) -> Row:
    def measure(system: System) -> float:
        command = f"chroot llama llama-bench -m model.gguf -t 1 -r 1 {work} -o jsonl 2>/dev/null"
        return float(json.loads(system.shell().run(command))["avg_ts"])

    return Row(name, title, "tokens/s", measure, GOAL, add_files=add_llama)


ROWS = [
    cipher("aes", "OpenSSL AES-256-GCM", "aes-256-gcm"),
    cipher("chacha", "OpenSSL ChaCha20", "chacha20"),
    llama("prompt", "llama.cpp, reading a prompt", "-p 32 -n 0"),
    llama("generate", "llama.cpp, generating", "-p 0 -n 32"),
]
