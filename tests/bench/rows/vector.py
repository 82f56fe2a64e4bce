"""Vector code: ciphers, and a language model with random weights."""

import json
import random
import shutil
import struct
from pathlib import Path

from ..row import Row
from ..systems import CACHE, ROOT, System, output_of

GOAL = "10×, 60%"
WIDTH, FEED_FORWARD, LAYERS, HEADS, VOCABULARY = 512, 1536, 6, 8, 2048


def cipher(name: str, title: str, algorithm: str) -> Row:
    def measure(system: System) -> float:
        command = f"openssl speed -elapsed -mr -seconds 1 -bytes 16384 -evp {algorithm}"
        return system.shell().number(command, r"^\+F:.*:([\d.]+)$") / 1e6

    return Row(name, title, "MB/s", measure, GOAL)


def gguf_text(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def gguf_setting(key: str, value: str | int | float) -> bytes:
    if isinstance(value, str):
        return gguf_text(key) + struct.pack("<I", 8) + gguf_text(value)
    if isinstance(value, int):
        return gguf_text(key) + struct.pack("<II", 4, value)
    return gguf_text(key) + struct.pack("<If", 6, value)


def model() -> bytes:
    """A GGUF file: matrices in Q8_0, norms in F32. Every tensor's size is a multiple of 32."""
    settings: dict[str, str | int | float] = {
        "general.architecture": "llama",
        "tokenizer.ggml.model": "no_vocab",
        "llama.vocab_size": VOCABULARY,
        "llama.context_length": 512,
        "llama.embedding_length": WIDTH,
        "llama.feed_forward_length": FEED_FORWARD,
        "llama.block_count": LAYERS,
        "llama.attention.head_count": HEADS,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
    }
    layer = {f"attn_{name}": [WIDTH, WIDTH] for name in ("q", "k", "v", "output")}
    layer |= {f"ffn_{name}": [WIDTH, FEED_FORWARD] for name in ("gate", "up")}
    layer |= {"ffn_down": [FEED_FORWARD, WIDTH], "attn_norm": [WIDTH], "ffn_norm": [WIDTH]}
    shapes = {"token_embd": [WIDTH, VOCABULARY], "output_norm": [WIDTH]}
    shapes |= {f"blk.{n}.{name}": shape for n in range(LAYERS) for name, shape in layer.items()}

    head = b"GGUF" + struct.pack("<IQQ", 3, len(shapes), len(settings))
    head += b"".join(gguf_setting(*setting) for setting in settings.items())
    data, generator, scale = bytearray(), random.Random(1), struct.pack("<e", 1 / 2048)
    for name, shape in shapes.items():
        kind = 8 if len(shape) == 2 else 0
        head += gguf_text(f"{name}.weight")
        head += struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, len(data))
        if kind:
            for _ in range(shape[0] * shape[1] // 32):
                data += scale + generator.randbytes(32)
        else:
            data += struct.pack("<f", 1) * shape[0]
    return head + bytes(-len(head) % 32) + data


def add_llama(folder: Path) -> None:
    """llama.cpp is newer than Debian 13, so it comes with its libraries and runs in a chroot."""
    output_of(ROOT / "guest/debian-apt", "forky", "unpack", CACHE / "llama", "llama.cpp-tools")
    root = folder / "llama"
    shutil.copytree(CACHE / "llama", root, symlinks=True, ignore=shutil.ignore_patterns("share"))
    for name in ("lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    (root / "model.gguf").write_bytes(model())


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
