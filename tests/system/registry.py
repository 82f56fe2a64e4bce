"""A container registry on the loopback, and images for it.

registry = Registry(folder)
registry.push(make_image(folder / "app", [root_tarball], command=["sh"]), "library/app:1")
registry.stand_in_for_hub(berth)
berth("run", "app:1", "--", "true")
"""

import json
import re
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path

from harness import Berth, eventually
from remote import configure


def tool(*words: object) -> bytes:
    result = subprocess.run([*map(str, words)], capture_output=True)
    assert result.returncode == 0, result.stderr.decode(errors="replace")
    return result.stdout


def skopeo_copy(source: str, target: str, *flags: object) -> None:
    tool("skopeo", "--insecure-policy", "copy", "--quiet", *flags, source, target)


def make_image(
    layout: Path,
    layers: Sequence[Path],
    *,
    entrypoint: Sequence[str] = (),
    command: Sequence[str] = (),
    env: Sequence[str] = (),
    user: str = "",
    directory: str = "",
    architecture: str = "amd64",
) -> str:
    """Makes an OCI layout of tar archives. Returns the image as umoci names it, FOLDER:TAG."""
    image = f"{layout}:image"
    tool("umoci", "init", "--layout", layout)
    tool("umoci", "new", "--image", image)
    for layer in layers:
        tool("umoci", "raw", "add-layer", "--image", image, layer)
    flags = [
        *(f"--config.entrypoint={word}" for word in entrypoint),
        *(f"--config.cmd={word}" for word in command),
        *(f"--config.env={variable}" for variable in env),
        f"--config.user={user}",
        f"--config.workingdir={directory}",
        f"--architecture={architecture}",
    ]
    tool("umoci", "config", "--image", image, *flags)
    return image


class Registry:
    """Debian's docker-registry, over plain HTTP. `settings` are added to its configuration."""

    def __init__(self, folder: Path, **settings: object) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        configuration = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(folder / "storage")}},
            "http": {"addr": "127.0.0.1:0", "secret": "of no importance"},
        } | settings
        (folder / "config.yml").write_text(json.dumps(configuration))
        self.log = folder / "log"
        with self.log.open("wb") as log:
            command = ["docker-registry", "serve", str(folder / "config.yml")]
            self.process = subprocess.Popen(command, env={}, stdout=log, stderr=log)
        # It never listens, so it refuses every connection.
        self.dead_end = socket.socket()
        self.dead_end.bind(("127.0.0.1", 0))
        self.host = eventually(self._address)  # 127.0.0.1:PORT
        self.url = f"http://{self.host}"

    def _address(self) -> str:
        assert self.process.poll() is None, self.log.read_text()
        found = re.search(r"listening on (127\.0\.0\.1:\d+)\D", self.log.read_text())
        return found[1] if found else ""

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.dead_end.close()

    def push(self, image: str, name: str, *flags: object) -> str:
        """Stores what make_image() made as REPOSITORY:TAG, and returns the whole reference.
        Docker Hub's `app:1` is `library/app:1`. `flags` are for `skopeo copy`."""
        reference = f"{self.host}/{name}"
        skopeo_copy(f"oci:{image}", f"docker://{reference}", "--dest-tls-verify=false", *flags)
        return reference

    def isolate(self, berth: Berth) -> None:
        """Sends whatever is not for the loopback to a proxy that refuses it, and hides the user's
        own credentials. A daemon takes this when it next starts."""
        for name in [name for name in berth.environment if name.lower().endswith("_proxy")]:
            del berth.environment[name]
        proxy = f"http://127.0.0.1:{self.dead_end.getsockname()[1]}"
        berth.environment |= {
            "https_proxy": proxy,
            "http_proxy": proxy,
            "DOCKER_CONFIG": str(self.folder / "no-credentials"),
        }

    def stand_in_for_hub(self, berth: Berth, **settings: object) -> None:
        """Restarts the daemon with this as Docker Hub's mirror, and no way to the real one. With
        `Remote`, call isolate() and pass it `registry_mirrors=registry.url` instead."""
        self.isolate(berth)
        configure(berth, registry_mirrors=self.url, **settings)
