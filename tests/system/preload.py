"""Libraries that tests preload into berthd and its workers, and steer through shared integers."""

import mmap
import subprocess
from pathlib import Path


def preload(name: str, environment: dict[str, str], folder: Path) -> memoryview:
    """Builds NAME.c and adds it to the environment. Returns the integers of its `shared`."""
    library, shared = folder / f"{name}.so", folder / f"{name}.shared"
    source = Path(__file__).with_name(f"{name}.c")
    subprocess.run(["gcc", "-D_GNU_SOURCE", "-shared", "-fPIC", source, "-o", library], check=True)
    shared.write_bytes(bytes(mmap.PAGESIZE))
    environment |= {"LD_PRELOAD": str(library), "BERTH_TEST_SHARED": str(shared)}
    with shared.open("r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("i")
